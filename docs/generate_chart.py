"""Prints speed.svg: the ratios in the tables of competitors in performance.md, on a log scale."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

# A table has the title of the first of these that heads one of its columns.
TITLES = {
    "ispc": "Against the faster of hand-written ispc and Numba",
    "PoCL": "Against the fastest of NumPy, Numba and OpenCL",
    "Numba": "Against parallel Numba",
}
TICKS = (0.5, 1, 2, 4, 8, 16, 32, 64)
WIDTH, ROW, EVEN_X, DOUBLING = 640, 18, 180, 60
AHEAD, BEHIND = "#1c7ed6", "#e8590c"


def tables() -> Iterator[tuple[str, list[tuple[str, float]]]]:
    page = Path(__file__).with_name("performance.md").read_text()
    for head, table in re.findall(r"^\| Kernel (.*)\n((?:\|.*\n)+)", page, re.MULTILINE):
        if title := next((TITLES[x] for x in TITLES if f"| {x} |" in head), None):
            rows = re.findall(r"^\| (\w+) .* ([\d.]+) \|$", table, re.MULTILINE)
            yield title, [(name, float(ratio)) for name, ratio in rows]


def x_of(ratio: float) -> int:
    return round(EVEN_X + DOUBLING * math.log2(ratio))


def panel(title: str, rows: list[tuple[str, float]], top: int) -> Iterator[str]:
    yield f'<text x="12" y="{top}" font-weight="bold">{title}</text>'
    bottom = top + ROW * len(rows) + 8
    for tick in TICKS:
        x, colour = x_of(tick), "#555" if tick == 1 else "#ddd"
        yield f'<path d="M{x},{top + 8}V{bottom}" stroke="{colour}"/>'
        yield f'<text x="{x}" y="{bottom + 14}" text-anchor="middle" fill="#555">{tick}x</text>'
    for number, (name, ratio) in enumerate(sorted(rows, key=lambda row: -row[1]), 1):
        y, x = top + ROW * number, x_of(ratio)
        colour = AHEAD if ratio >= 1 else BEHIND
        yield f'<text x="12" y="{y + 4}">{name}</text>'
        yield f'<path d="M{EVEN_X},{y}H{x}" stroke="{colour}" stroke-width="12"/>'
        yield f'<text x="{max(x, EVEN_X) + 6}" y="{y + 4}">{ratio:.2f}</text>'


def main() -> None:
    parts, top = [], 24
    for title, rows in tables():
        parts += panel(title, rows, top)
        top += ROW * (len(rows) + 3)
    size = f'width="{WIDTH}" height="{top - ROW}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
