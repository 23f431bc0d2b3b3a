"""One bar for each row that has a peer and a target: Cordon's cost as a multiple of the peer's."""

import html
import math

from .measure import Row

LABELS, WIDTH, STEP = 470, 900, 24


def position(ratio: float) -> float:
    """On a scale of logarithms, from a thirty-second to eight."""
    return LABELS + (WIDTH - LABELS - 20) * (math.log2(min(max(ratio, 1 / 32), 8)) + 5) / 8


def draw(rows: list[Row]) -> str:
    shown = [row for row in rows if row.target and row.peer != "the bound"]
    height = STEP * (len(shown) + 3)
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    parts.append(
        f'<text x="{LABELS}" y="16">Cost beside the peer (less is better); a tick marks the target</text>'
    )
    for ratio, label in [(1 / 16, "1/16"), (1 / 4, "1/4"), (1, "same"), (4, "4 times")]:
        parts.append(f'<path d="M{position(ratio):.0f} 26V{height - 26}" stroke="#ccc"/>')
        parts.append(f'<text x="{position(ratio):.0f}" y="{height - 10}" text-anchor="middle">{label}</text>')
    measure = ""
    for number, row in enumerate(shown):
        y = STEP * (number + 2)
        measure = measure if row.measure == "The same" else row.measure
        cost, target = (value ** (-1 if row.more_is_better else 1) for value in (row.ratio, row.target or 1))
        label = html.escape(f"{measure} / {row.peer}".replace("`", ""))
        parts.append(f'<text x="{LABELS - 8}" y="{y + 4}" text-anchor="end">{label}</text>')
        colour = "#2a7ab0" if row.is_met else "#d9822b"
        parts.append(
            f'<path d="M{position(1):.0f} {y}H{position(cost):.0f}" stroke="{colour}" stroke-width="12"/>'
        )
        parts.append(f'<path d="M{position(target):.0f} {y - 9}v18" stroke="black" stroke-width="2"/>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *parts, "</svg>\n"])
