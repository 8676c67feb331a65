"""timm's classifiers, with one block a stage where their constructors allow it."""

from dataclasses import replace
from functools import partial
from typing import Any

import timm
from timm import models

from .entry import Entry, Input, image, square

_ONE_EACH = (1, 1, 1, 1)
_WIDTHS = (16, 32, 48, 64)


def _named(name: str, x: Input, **options: Any) -> dict[str, Entry]:
	return {name: Entry(partial(timm.create_model, name, num_classes=20, **options), {"x": x})}


def _mobilevit() -> models.ByobNet:
	def shallow(block: models.ByoBlockCfg) -> models.ByoBlockCfg:
		fewer = {"transformer_depth": 1} if block.type == "mobilevit" else {}
		return replace(block, d=1, block_kwargs={**(block.block_kwargs or {}), **fewer})

	config = models.mobilevit.model_cfgs["mobilevit_xxs"]
	stages = [tuple(map(shallow, stage)) if isinstance(stage, tuple) else shallow(stage) for stage in config.blocks]
	return models.ByobNet(replace(config, blocks=tuple(stages)), num_classes=20)


def _nf_regnet() -> models.NormFreeNet:
	return models.NormFreeNet(replace(models.nfnet.model_cfgs["nf_regnet_b0"], depths=(1, 1, 1, 2)), num_classes=20)


def _poolformer() -> models.MetaFormer:
	norm = timm.layers.GroupNorm1
	return models.MetaFormer(depths=_ONE_EACH, dims=_WIDTHS, norm_layers=norm, layer_scale_init_values=1e-5)


MODELS = {
	**_named("coatnet_nano_rw_224", square(64), img_size=64, depths=_ONE_EACH, embed_dim=(32, 32, 64, 64)),
	**_named("convnextv2_atto", image(), depths=_ONE_EACH, dims=_WIDTHS),
	**_named("edgenext_xx_small", image(), depths=_ONE_EACH),
	**_named("efficientvit_b0", image(), depths=(1, 1, 1, 1, 1), head_widths=(64, 64)),
	**_named("eva02_tiny_patch14_224", square(56), img_size=56, depth=1),
	**_named("fastvit_t8", image(), layers=_ONE_EACH, embed_dims=(16, 32, 64, 128)),
	**_named("ghostnet_050", image()),
	**_named("levit_128s", square(96), img_size=96, depth=(1, 1, 1)),
	**_named("mobilenetv4_conv_small", image()),
	**_named("pvt_v2_b0", image(), depths=_ONE_EACH),
	**_named("resnest14d", image(), channels=_WIDTHS),
	**_named("tf_efficientnet_lite0", image()),
	**_named("vit_tiny_patch16_224", image(multiple_of=16), depth=1, dynamic_img_size=True),
	**_named("xcit_nano_12_p16_224", image(), depth=1, cls_attn_layers=1),
	"mixer_s32_224": Entry(
		partial(models.MlpMixer, img_size=96, patch_size=32, num_blocks=1, embed_dim=64), {"x": square(96)}
	),
	"mobilevit_xxs": Entry(_mobilevit, {"x": image(multiple_of=32)}),
	"nf_regnet_b0": Entry(_nf_regnet, {"x": image()}),
	"poolformer_s12": Entry(_poolformer, {"x": image()}),
}
