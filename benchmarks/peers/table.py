"""The results as Markdown."""

from collections.abc import Sequence

from .results import Row, speed_up
from .targets import ratios

_HEAD = ("Model", "Route", "Median", "99th percentile", "Speed-up", "Error", "Notes")
_COLUMNS = ("eager-fp32", "eager-fp16", "compile", "plain-graph", "ours-fp16", "ours-bound")
_VERDICTS = {True: "met", False: "MISSED", None: ""}


def markdown(rows: list[Row]) -> str:
	"""Returns Markdown tables of the rows, the slowest kernels, the medians by model, and the targets."""
	parts = [_table(_HEAD, [(row.model, row.route, *_cells(row, rows)) for row in rows])]
	for row in rows:
		if row.kernels:
			total = [sum(kernel[part] for kernel in row.kernels) for part in (0, 1)]
			lines = [(f"{ms:.3f}", f"{count:g}", name[:90]) for ms, count, name in [(*total, "all"), *row.kernels[:6]]]
			parts.append(_table(("ms", "Launches", f"Kernels of {row.model}, {row.route}"), lines))
	medians = {(row.model, row.route): _number(row.median_ms) for row in rows}
	models = dict.fromkeys(row.model for row in rows)
	lines = [(model, *(medians.get((model, route), "") for route in _COLUMNS)) for model in models]
	parts.append(_table(("Median, ms", *_COLUMNS), lines))
	lines = [
		(r.name, r.model, f"{r.route} / {r.against}", *map(_number, (r.value, r.at_most)), _VERDICTS[r.met], r.note)
		for r in ratios(rows)
	]
	parts.append(_table(("Target", "Model", "Times", "Ratio", "At most", "Verdict", "Notes"), lines))
	return "\n".join([*parts, environments(rows), ""])


def _table(head: tuple[str, ...], body: Sequence[tuple[str, ...]]) -> str:
	lines = [head, ("---",) * len(head), *body]
	return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _number(value: float | None) -> str:
	return "" if value is None else f"{value:.3f}"


def environments(rows: list[Row]) -> str:
	"""Returns one line with every GPU and version that a measured row names."""
	pairs = dict.fromkeys(pair for row in rows if row.status == "measured" for pair in row.environment.items())
	return ", ".join(value if key == "gpu" else f"{key} {value}" for key, value in pairs)


def _cells(row: Row, rows: list[Row]) -> tuple[str, ...]:
	if row.status != "measured":
		return row.status, "", "", "", row.note
	notes = [row.note] if row.note else []
	if row.float32:
		notes.append("ended up in float32")
	if row.engine_bytes:
		notes.append(f"exported and built in {row.build_seconds:.0f} s, {row.engine_bytes / 1e6:.0f} MB")
	if row.detections is not None:
		notes.append(f"{row.detections} detections, {row.unmatched} unmatched")
	if row.top1 is not None:
		notes.append(f"same top-1 class on {row.top1:.1%} of {row.crops} crops")
	if row.top1_new_crops is not None:
		notes.append(f"{row.top1_new_crops:.1%} on the calibration photographs")
	ratio = None if row.route.endswith("-b32") else speed_up(row, rows)
	error = "no match" if row.error is None else f"{row.error:.1e}"
	times = f"{row.median_ms:.3f} ms", f"{row.p99_ms:.3f} ms"
	return *times, f"{ratio:.2f}" if ratio else "", error, "; ".join(notes)
