"""Draws the scoreboard's races against a peer as an SVG."""

from collections.abc import Iterable, Iterator
from html import escape

from scripts.bench.scoreboard import Row

_WIDTH, _LABELS, _BAR, _ROW = 900, 300, 380, 44
_PEERS = ("resident ", "pi ", "codex ", "opencode ")
_STYLE = "text{font:13px system-ui,sans-serif;fill:#1f2328}.ours{fill:#d9480f}.theirs{fill:#adb5bd}"


def _milliseconds(text: str) -> float:
    return float(text.split()[-2].replace(",", ""))


def _pair(row: Row, top: int) -> Iterator[str]:
    ours, theirs = _milliseconds(row.ours), _milliseconds(row.beside)
    yield f'<text x="12" y="{top + 20}">{escape(row.label)}</text>'
    for offset, kind, value, caption in (
        (0, "ours", ours, f"Hotbed {row.ours}"),
        (17, "theirs", theirs, row.beside),
    ):
        width = _BAR * value / max(ours, theirs)
        yield f'<rect class="{kind}" x="{_LABELS}" y="{top + offset}" width="{width:.1f}" height="14"/>'
        yield f'<text x="{_LABELS + width + 6:.1f}" y="{top + offset + 12}">{escape(caption)}</text>'


def draw(rows: Iterable[Row]) -> str:
    """Each pair of bars has its own scale."""
    races = [row for row in rows if row.ours.endswith(" ms") and row.beside.startswith(_PEERS)]
    height = 24 + _ROW * len(races)
    parts = [part for index, row in enumerate(races) for part in _pair(row, 16 + _ROW * index)]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}">'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, f"<style>{_STYLE}</style>", background, *parts, "</svg>\n"])
