"""The decoders of segmentation_models_pytorch, on a ResNet with one block a stage."""

from functools import partial
from typing import Any

import segmentation_models_pytorch as smp

from .entry import Entry, image


def _segmenter(kind: type, multiple_of: int, **options: Any) -> Entry:
	build = partial(kind, "tu-test_resnet", encoder_weights=None, classes=5, **options)
	return Entry(build, {"x": image(multiple_of=multiple_of)})


MODELS = {
	"unet": _segmenter(smp.Unet, 32, decoder_channels=(32, 32, 16, 16, 16), decoder_attention_type="scse"),
	"unet++": _segmenter(smp.UnetPlusPlus, 8, encoder_depth=3, decoder_channels=(16, 16, 8)),
	"fpn": _segmenter(smp.FPN, 32, decoder_pyramid_channels=32, decoder_segmentation_channels=64),
	"deeplabv3+": _segmenter(smp.DeepLabV3Plus, 16, decoder_channels=32),
	"pspnet": _segmenter(smp.PSPNet, 8, psp_out_channels=32),
	"linknet": _segmenter(smp.Linknet, 32),
}
