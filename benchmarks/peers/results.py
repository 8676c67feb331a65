"""The rows, and the JSON file that holds them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

FORMAT = 2
BASELINE = "eager-fp32"


@dataclass
class Row:
	"""The result of one route on one model. Unless it was measured, `note` says why not."""

	model: str
	route: str
	status: Literal["measured", "failed", "not available"] = "failed"
	note: str = ""
	calls: int | None = None
	median_ms: float | None = None
	p99_ms: float | None = None
	error: float | None = None
	detections: int | None = None
	unmatched: int | None = None
	top1: float | None = None
	top1_new_crops: float | None = None
	crops: int | None = None
	environment: dict[str, str] = field(default_factory=dict)
	run: str = ""
	build_seconds: float | None = None
	engine_bytes: int | None = None
	float32: bool = False
	kernels: list[tuple[float, float, str]] = field(default_factory=list)


def read(path: Path) -> list[Row]:
	"""Returns the rows in the file, or none if there is no file."""
	if not path.exists():
		return []
	try:
		saved = json.loads(path.read_text(encoding="utf-8"))
		if saved["format"] in (1, FORMAT):
			return [Row(**row) for row in saved["rows"]]
	except (ValueError, KeyError, TypeError):
		pass
	raise ValueError(f"{path} does not hold results of format 1 or {FORMAT}. Move it away, or choose another --work.")


def write(path: Path, rows: list[Row], ratios: Sequence[Any] = ()) -> None:
	"""Replaces the file with these rows and their ratios in one step."""
	partial = path.with_suffix(".partial")
	saved = {"format": FORMAT, "ratios": list(map(asdict, ratios)), "rows": list(map(asdict, rows))}
	partial.write_text(json.dumps(saved, indent=1), encoding="utf-8")
	partial.replace(path)


def speed_up(row: Row, rows: list[Row]) -> float | None:
	"""Returns a row's speed-up over its model's baseline, if that was measured on the same kind of GPU."""
	for other in rows:
		same_gpu = other.environment.get("gpu") == row.environment.get("gpu")
		if (other.model, other.route) == (row.model, BASELINE) and same_gpu and other.median_ms and row.median_ms:
			return other.median_ms / row.median_ms
	return None
