"""transformers' vision, text and speech models, built from their configurations with one narrow block a stage."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from torch2trtkit import Axis

from .entry import BATCH, Entry, Input, image, square

_WORDS = 200


def _entry(name: str, inputs: Mapping[str, Input], call: Mapping[str, Any] | None = None, **config: Any) -> Entry:
	def build() -> nn.Module:
		kind = getattr(transformers, name)
		return kind(kind.config_class(**deepcopy(config)))

	return Entry(build, inputs, call or {})


def _padding_mask(shape: list[int]) -> Tensor:
	batch, length = shape
	lengths = torch.cat([torch.tensor([length]), torch.randint(2, length, (batch - 1,))])
	return (torch.arange(length) < lengths[:, None]).long()


_LENGTH = Axis(4, 24, 48, "length")
_IDS = partial(torch.randint, 5, _WORDS)
_TEXT = {"input_ids": Input((BATCH, _LENGTH), _IDS), "attention_mask": Input((BATCH, _LENGTH), _padding_mask)}
_ANSWER = {"decoder_input_ids": Input((BATCH, Axis(1, 6, 16, "answer")), _IDS)}
_WAVES = {"input_values": Input((BATCH, Axis(1600, 4000, 8000, "samples")))}
_IMAGE = {"pixel_values": image()}
_NO_CACHE = {"use_cache": False}
_ANY_SIZE = {"interpolate_pos_encoding": True}

_BLOCK = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
_READER = {**_BLOCK, "vocab_size": _WORDS}
_LLAMA = {**_READER, "num_key_value_heads": 1, "head_dim": 16}
_LISTENER = {**_BLOCK, "conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_BOTH_SIDES = {
	"d_model": 32,
	**{
		f"{side}_{name}": value
		for side in ("encoder", "decoder")
		for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 64}.items()
	},
}
_STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 48, 64]}
_RESNET = {**_STAGES, "embedding_size": 16}

_VISION = {
	"sam": _entry(
		"SamModel",
		{
			"pixel_values": square(128),
			"input_points": Input((BATCH, 1, Axis(1, 2, 5, "points"), 2), lambda shape: 128 * torch.rand(shape)),
		},
		vision_config={
			**{"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "global_attn_indexes": [1]},
			**{"image_size": 128, "window_size": 3, "output_channels": 32, "num_pos_feats": 16},
		},
		prompt_encoder_config={"hidden_size": 32, "image_size": 128},
		mask_decoder_config={"hidden_size": 32, "mlp_dim": 64, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
	),
	"detr": _entry(
		"DetrForObjectDetection",
		_IMAGE,
		backbone_config={"model_type": "resnet", **_RESNET},
		num_queries=10,
		**_BOTH_SIDES,
	),
	"rt-detr": _entry(
		"RTDetrForObjectDetection",
		{"pixel_values": image(multiple_of=32)},
		backbone_config={"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4], **_RESNET},
		encoder_in_channels=[32, 48, 64],
		encoder_hidden_dim=32,
		decoder_in_channels=[32, 32, 32],
		num_queries=10,
		**_BOTH_SIDES,
	),
	"segformer": _entry(
		"SegformerForSemanticSegmentation", _IMAGE, num_attention_heads=[1, 2, 2, 4], decoder_hidden_size=32, **_STAGES
	),
	"depth-anything": _entry(
		"DepthAnythingForDepthEstimation",
		{"pixel_values": Input((BATCH, 3, Axis(56, 70, 126, "height", 14), Axis(56, 98, 126, "width", 14)))},
		backbone_config={
			**{"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2},
			**{"image_size": 112, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False},
		},
		reassemble_hidden_size=32,
		neck_hidden_sizes=[8, 16, 24, 32],
		fusion_hidden_size=16,
	),
	"dinov2": _entry("Dinov2Model", _IMAGE, **_BLOCK),
	"vit": _entry("ViTForImageClassification", _IMAGE, _ANY_SIZE, num_labels=20, **_BLOCK),
	"clip": _entry(
		"CLIPModel",
		{**_TEXT, "pixel_values": square(64)},
		text_config={**_READER, **_TOKENS},
		vision_config={**_BLOCK, "image_size": 64, "patch_size": 16},
		projection_dim=16,
	),
	"siglip": _entry("SiglipVisionModel", {"pixel_values": square(64)}, image_size=64, **_BLOCK),
	"swinv2": _entry(
		"Swinv2Model",
		{"pixel_values": image(multiple_of=32)},
		image_size=64,
		embed_dim=16,
		depths=[2, 1],
		num_heads=[2, 2],
		window_size=4,
	),
	"yolos": _entry("YolosForObjectDetection", _IMAGE, image_size=[96, 128], num_detection_tokens=10, **_BLOCK),
	"videomae": _entry(
		"VideoMAEModel", {"pixel_values": Input((BATCH, 4, 3, 48, 48))}, image_size=48, num_frames=4, **_BLOCK
	),
}
_LANGUAGE = {
	"bert": _entry("BertModel", _TEXT, **_READER),
	"distilbert": _entry(
		"DistilBertForQuestionAnswering", _TEXT, vocab_size=_WORDS, dim=32, n_layers=1, n_heads=2, hidden_dim=64
	),
	"xlm-roberta": _entry("XLMRobertaForSequenceClassification", _TEXT, num_labels=20, **_READER),
	"mpnet": _entry("MPNetModel", _TEXT, **_READER),
	"deberta-v2": _entry(
		"DebertaV2Model", _TEXT, relative_attention=True, position_buckets=16, pos_att_type=["p2c", "c2p"], **_READER
	),
	"modernbert": _entry(
		"ModernBertModel",
		_TEXT,
		local_attention=16,
		cls_token_id=1,
		sep_token_id=2,
		**_TOKENS,
		**_READER | {"num_hidden_layers": 2},
	),
	"gpt2": _entry("GPT2LMHeadModel", _TEXT, _NO_CACHE, vocab_size=_WORDS, n_embd=32, n_layer=1, n_head=2, **_TOKENS),
	"llama": _entry("LlamaForCausalLM", _TEXT, _NO_CACHE, **_LLAMA),
	"qwen3": _entry("Qwen3ForCausalLM", _TEXT, _NO_CACHE, **_LLAMA),
	"t5": _entry(
		"T5ForConditionalGeneration",
		_TEXT | _ANSWER,
		_NO_CACHE,
		vocab_size=_WORDS,
		d_model=32,
		d_kv=8,
		d_ff=64,
		num_layers=1,
		num_heads=2,
	),
	"bart": _entry("BartForConditionalGeneration", _TEXT | _ANSWER, _NO_CACHE, vocab_size=_WORDS, **_BOTH_SIDES),
}
_SPEECH = {
	"wav2vec2": _entry("Wav2Vec2ForCTC", _WAVES, **_LISTENER),
	"wavlm": _entry("WavLMModel", _WAVES, **_LISTENER),
	"wav2vec2-conformer": _entry("Wav2Vec2ConformerModel", _WAVES, **_LISTENER),
	"whisper": _entry(
		"WhisperForConditionalGeneration",
		{"input_features": Input((BATCH, 80, 100)), **_ANSWER},
		_NO_CACHE,
		vocab_size=_WORDS,
		max_source_positions=50,
		decoder_start_token_id=1,
		**_TOKENS,
		**_BOTH_SIDES,
	),
	"ast": _entry(
		"ASTForAudioClassification", {"input_values": Input((BATCH, 64, 128))}, max_length=64, num_labels=20, **_BLOCK
	),
	"hifigan": _entry(
		"SpeechT5HifiGan",
		{"spectrogram": Input((BATCH, Axis(8, 20, 50, "frames"), 80))},
		upsample_initial_channel=32,
		upsample_rates=[4, 4],
		upsample_kernel_sizes=[8, 8],
		resblock_kernel_sizes=[3],
		resblock_dilation_sizes=[[1, 3]],
	),
}
MODELS = _VISION | _LANGUAGE | _SPEECH
