"""diffusers' denoisers and autoencoders, with two stages of one block."""

from functools import partial

import torch
from diffusers import AutoencoderKL, DiTTransformer2DModel, UNet2DConditionModel, UNet2DModel

from torch2trtkit import Axis

from .entry import BATCH, Entry, Input


def _latents(channels: int) -> Input:
	return Input((BATCH, channels, Axis(8, 16, 32, "height", 2), Axis(8, 24, 32, "width", 2)))


_STAGES = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}
_TIMESTEP = Input((BATCH,), partial(torch.randint, 1000))

MODELS = {
	"unet": Entry(
		partial(
			UNet2DModel,
			down_block_types=("DownBlock2D", "AttnDownBlock2D"),
			up_block_types=("AttnUpBlock2D", "UpBlock2D"),
			**_STAGES,
		),
		{"sample": _latents(3), "timestep": _TIMESTEP},
	),
	"unet-conditional": Entry(
		partial(
			UNet2DConditionModel,
			down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
			up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
			cross_attention_dim=16,
			attention_head_dim=2,
			**_STAGES,
		),
		{
			"sample": _latents(4),
			"timestep": _TIMESTEP,
			"encoder_hidden_states": Input((BATCH, Axis(4, 12, 20, "length"), 16)),
		},
	),
	"vae": Entry(
		partial(
			AutoencoderKL,
			down_block_types=("DownEncoderBlock2D",) * 2,
			up_block_types=("UpDecoderBlock2D",) * 2,
			**_STAGES,
		),
		{"sample": _latents(3)},
	),
	"dit": Entry(
		partial(DiTTransformer2DModel, num_attention_heads=2, attention_head_dim=16, num_layers=1, sample_size=16),
		{"hidden_states": Input((BATCH, 4, 16, 16)), "timestep": _TIMESTEP, "class_labels": _TIMESTEP},
	),
}
