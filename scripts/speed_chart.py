#!/usr/bin/env python3
"""Draw docs/speed.svg from the tables of docs/performance.md whose last column is "Ratio"."""

import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WIDTH, LEFT, ROW, PIXELS_FOR_ONE = 780, 340, 22, 120
STYLE = """text { font: 13px sans-serif; fill: #1f2328 } .title { font-weight: bold } .paper { fill: #fff }
.ahead { fill: #1f6feb } .behind { fill: #d1782b } line { stroke: #1f2328; stroke-dasharray: 3 }"""


def tables(page: str) -> Iterator[tuple[str, list[tuple[str, float]]]]:
    """Yield each table's first heading, and the name and ratio of its rows."""
    for table in re.findall(r"(?m)^\|.*\| Ratio \|\n(?:\|.*\n)+", page):
        heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield heading[0], [(row[0], float(row[-1])) for row in rows]


def main() -> None:
    shapes, y = [], 0
    for title, rows in tables((DOCS / "performance.md").read_text()):
        y += ROW + 6
        shapes.append(f'<text class="title" x="12" y="{y}">{escape(title)}</text>')
        top = y + 6
        for name, ratio in rows:
            y += ROW
            length, side = round(ratio * PIXELS_FOR_ONE), "ahead" if ratio >= 1 else "behind"
            shapes += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{side}" x="{LEFT}" y="{y - 13}" width="{length}" height="17"/>',
                f'<text x="{LEFT + max(length, PIXELS_FOR_ONE) + 6}" y="{y}">{ratio:.2f} times</text>',
            ]
        level = LEFT + PIXELS_FOR_ONE
        shapes.append(f'<line x1="{level}" x2="{level}" y1="{top}" y2="{y + 8}"/>')
        y += 8
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}">'
    paper = '<rect class="paper" width="100%" height="100%" rx="6"/>'
    (DOCS / "speed.svg").write_text("\n".join([start, f"<style>{STYLE}</style>", paper, *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
