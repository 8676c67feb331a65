"""The models of the sweep, by library and name. One that fails stays on the list."""

from . import from_diffusers, from_smp, from_timm, from_torchvision, from_transformers, from_ultralytics
from .entry import Entry

_LIBRARIES = {
	"ultralytics": from_ultralytics,
	"transformers": from_transformers,
	"diffusers": from_diffusers,
	"smp": from_smp,
	"timm": from_timm,
	"torchvision": from_torchvision,
}
MODELS: dict[str, Entry] = {
	f"{library}/{name}": entry for library, module in _LIBRARIES.items() for name, entry in module.MODELS.items()
}
