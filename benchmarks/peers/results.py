"""The rows, and the JSON file that holds them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

FORMAT = 1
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


def read(path: Path) -> list[Row]:
    """Returns the rows in the file, or none if there is no file."""
    if not path.exists():
        return []
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
        if saved["format"] == FORMAT:
            return [Row(**row) for row in saved["rows"]]
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(f"{path} does not hold results of format {FORMAT}. Move it away, or choose another --work.")


def write(path: Path, rows: list[Row]) -> None:
    """Replaces the file with these rows in one step."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"format": FORMAT, "rows": list(map(asdict, rows))}, indent=1), encoding="utf-8")
    partial.replace(path)


def add(path: Path, row: Row) -> None:
    """Appends a row to the file."""
    write(path, [*read(path), row])


def speed_up(row: Row, rows: list[Row]) -> float | None:
    """Returns a row's speed-up over its model's baseline, if that was measured on the same kind of GPU."""
    for other in rows:
        same_gpu = other.environment.get("gpu") == row.environment.get("gpu")
        if (other.model, other.route) == (row.model, BASELINE) and same_gpu and other.median_ms and row.median_ms:
            return other.median_ms / row.median_ms
    return None
