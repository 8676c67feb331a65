"""torchvision's models, with one block a stage where their constructors allow it."""

from functools import partial
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models import segmentation
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.efficientnet import MBConvConfig
from torchvision.models.mobilenetv3 import InvertedResidualConfig
from torchvision.models.regnet import BlockParams
from torchvision.models.video import resnet as video

from torch2trtkit import Axis

from .entry import BATCH, Entry, Input, image, square

_ONE_EACH = [1, 1, 1, 1]
_WIDTHS = [16, 32, 48, 64]


def _entry(build: Any, *args: Any, x: Input | None = None, **options: Any) -> Entry:
	return Entry(partial(build, *args, **options), {"x": x or image()})


def _mobilenet_v3() -> models.MobileNetV3:
	rows = [(16, 3, 16, 16, True, "RE"), (16, 3, 72, 24, False, "RE"), (24, 5, 96, 40, True, "HS")]
	blocks = [InvertedResidualConfig(*row, stride=2, dilation=1, width_mult=1) for row in rows]
	return models.MobileNetV3([*blocks, InvertedResidualConfig(40, 5, 120, 40, True, "HS", 1, 1, 1)], 64)


def _deeplabv3() -> nn.Module:
	backbone = IntermediateLayerGetter(_mobilenet_v3().features, {"4": "out"})
	return segmentation.DeepLabV3(backbone, segmentation.deeplabv3.DeepLabHead(40, 5))


def _lraspp() -> nn.Module:
	backbone = IntermediateLayerGetter(_mobilenet_v3().features, {"2": "low", "5": "high"})
	return segmentation.LRASPP(backbone, 24, 240, 5)


def _fcn() -> nn.Module:
	resnet = models.ResNet(models.resnet.Bottleneck, _ONE_EACH, replace_stride_with_dilation=[False, True, True])
	return segmentation.FCN(IntermediateLayerGetter(resnet, {"layer2": "out"}), segmentation.fcn.FCNHead(512, 5))


_CONVNEXT = [CNBlockConfig(width, after, 1) for width, after in zip(_WIDTHS, [*_WIDTHS[1:], None])]
_EFFICIENTNET = [
	MBConvConfig(*row, num_layers=1)
	for row in [(1, 3, 1, 32, 16), (6, 3, 2, 16, 24), (6, 5, 2, 24, 40), (6, 3, 1, 40, 40)]
]
_MOBILENET_V2 = [[1, 16, 1, 1], [6, 24, 1, 2], [6, 32, 1, 2], [6, 64, 2, 2]]
_REGNET = BlockParams(_ONE_EACH, _WIDTHS, [8] * 4, [1.0] * 4, [2] * 4, se_ratio=0.25)
_CLIP = Input((BATCH, 3, Axis(2, 4, 6, "frames"), Axis(16, 24, 32, "height"), Axis(16, 32, 40, "width")))
_FRAME = Input((Axis(1, 2, 3, "batch"), 3, Axis(128, 136, 160, "height", 8), Axis(128, 144, 160, "width", 8)))

MODELS = {
	"alexnet": _entry(models.alexnet, num_classes=20),
	"convnext": _entry(models.ConvNeXt, _CONVNEXT),
	"deeplabv3": _entry(_deeplabv3),
	"densenet": _entry(models.DenseNet, 8, (2, 1, 1, 1), 16),
	"efficientnet": _entry(models.EfficientNet, _EFFICIENTNET, 0.2),
	"fcn": _entry(_fcn),
	"googlenet": _entry(models.googlenet, init_weights=False, aux_logits=False),
	"inception_v3": _entry(models.inception_v3, x=image(75), init_weights=False, aux_logits=False),
	"lraspp": Entry(_lraspp, {"input": image()}),
	"mnasnet0_5": _entry(models.mnasnet0_5),
	"mobilenet_v2": _entry(models.MobileNetV2, inverted_residual_setting=_MOBILENET_V2),
	"mobilenet_v3": _entry(_mobilenet_v3),
	"r2plus1d": _entry(
		video.VideoResNet, video.BasicBlock, [video.Conv2Plus1D] * 4, _ONE_EACH, video.R2Plus1dStem, x=_CLIP
	),
	"raft_small": Entry(models.optical_flow.raft_small, {"image1": _FRAME, "image2": _FRAME}, {"num_flow_updates": 2}),
	"regnet_y": _entry(models.RegNet, _REGNET),
	"resnext": _entry(models.ResNet, models.resnet.Bottleneck, _ONE_EACH, groups=4, width_per_group=4),
	"s3d": _entry(models.video.s3d, x=Input((Axis(1, 1, 2, "batch"), 3, 13, 224, 224))),
	"shufflenet_v2": _entry(models.ShuffleNetV2, [2, 1, 1], [24, 48, 96, 192, 256]),
	"squeezenet1_1": _entry(models.squeezenet1_1, num_classes=20),
	"swin": _entry(models.SwinTransformer, [4, 4], 16, [2, 1], [2, 2], [7, 7]),
	"vit": _entry(models.VisionTransformer, 64, 16, 1, 2, 32, 64, x=square(64)),
}
