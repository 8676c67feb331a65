"""The results as an SVG bar chart: a panel for each model, scaled to its slowest route."""

from html import escape

from .results import Row
from .table import environments, error_text

_WIDTH = 760
_LEFT = 110
_LONGEST = 440
_LINE = 20
_OURS = "#2a7ab9"
_PEER = "#a9b1ba"


def svg(rows: list[Row]) -> str:
    """Returns the bar chart of the rows' median times, as SVG text."""
    parts = [_text(10, _LINE, "Median time of a call; shorter is better")]
    y = _LINE
    for model in dict.fromkeys(row.model for row in rows):
        panel = [row for row in rows if row.model == model and not row.route.endswith("-b32")]
        slowest = max((row.median_ms or 0 for row in panel), default=0)
        y += _LINE * 3 // 2
        parts.append(f'<g font-weight="bold">{_text(10, y, model)}</g>')
        for row in panel:
            y += _LINE
            parts.append(_text(10, y, row.route))
            if not row.median_ms:
                parts.append(_text(_LEFT, y, row.status))
                continue
            length = _LONGEST * row.median_ms / slowest
            colour = _OURS if row.route.startswith("ours") else _PEER
            parts.append(f'<rect x="{_LEFT}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>')
            parts.append(_text(_LEFT + length + 6, y, f"{row.median_ms:.3f} ms, error {error_text(row)}"))
    parts.append(f'<g font-size="10">{_text(10, y + 2 * _LINE, environments(rows))}</g>')
    size = f'width="{_WIDTH}" height="{y + 3 * _LINE}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _text(x: float, y: int, words: str) -> str:
    return f'<text x="{x:.1f}" y="{y}">{escape(words)}</text>'
