"""The results as Markdown."""

from .results import Row, speed_up

_HEAD = ("Model", "Route", "Median", "99th percentile", "Speed-up", "Error", "Notes")


def markdown(rows: list[Row]) -> str:
    """Returns the rows as a Markdown table, with the GPUs and versions below it."""
    lines = [_HEAD, ("---",) * len(_HEAD), *((row.model, row.route, *_cells(row, rows)) for row in rows)]
    table = "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)
    return f"{table}\n{environments(rows)}\n"


def environments(rows: list[Row]) -> str:
    """Returns one line with every GPU and version that a measured row names."""
    pairs = dict.fromkeys(pair for row in rows if row.status == "measured" for pair in row.environment.items())
    return ", ".join(value if key == "gpu" else f"{key} {value}" for key, value in pairs)


def error_text(row: Row) -> str:
    """Returns a row's error as the table and the chart show it."""
    return "no match" if row.error is None else f"{row.error:.1e}"


def _cells(row: Row, rows: list[Row]) -> tuple[str, ...]:
    if row.status != "measured":
        return row.status, "", "", "", row.note
    notes = [row.note] if row.note else []
    if row.detections is not None:
        notes.append(f"{row.detections} detections, {row.unmatched} unmatched")
    if row.top1 is not None:
        notes.append(f"same top-1 class on {row.top1:.1%} of {row.crops} crops")
    if row.top1_new_crops is not None:
        notes.append(f"{row.top1_new_crops:.1%} on the calibration photographs")
    ratio = speed_up(row, rows)
    times = f"{row.median_ms:.3f} ms", f"{row.p99_ms:.3f} ms"
    return *times, f"{ratio:.2f}" if ratio else "", error_text(row), "; ".join(notes)
