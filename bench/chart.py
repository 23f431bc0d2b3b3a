"""One bar for each row that has a peer: Cordon's cost as a multiple of the peer's."""

import html
import math

from .measure import Row

LABELS, WIDTH, STEP = 560, 990, 24
PEERS = ("runsc", "bubblewrap", "sandbox-runtime", "CNI", "HAProxy", "nginx")


def position(ratio: float) -> float:
    """On a scale of logarithms, from a thirty-second to eight."""
    return LABELS + (WIDTH - LABELS - 20) * (math.log2(min(max(ratio, 1 / 32), 8)) + 5) / 8


def draw(rows: list[Row]) -> str:
    shown = [row for row in rows if any(peer in row.peer for peer in PEERS)]
    height = STEP * (len(shown) + 3)
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    parts.append(f'<text x="{LABELS}" y="16">Cost beside the peer (less is better)</text>')
    for ratio, label in [(1 / 16, "1/16"), (1 / 4, "1/4"), (1, "same"), (4, "4 times")]:
        parts.append(f'<path d="M{position(ratio):.0f} 26V{height - 26}" stroke="#ccc"/>')
        parts.append(f'<text x="{position(ratio):.0f}" y="{height - 10}" text-anchor="middle">{label}</text>')
    for number, row in enumerate(shown):
        y = STEP * (number + 2)
        cost = row.ratio ** (-1 if row.more_is_better else 1)
        label = html.escape(f"{row.measure} / {row.peer}".replace("`", ""))
        parts.append(f'<text x="{LABELS - 8}" y="{y + 4}" text-anchor="end">{label}</text>')
        colour = "#2a7ab0" if cost <= 1 else "#d9822b"
        parts.append(
            f'<path d="M{position(1):.0f} {y}H{position(cost):.0f}" stroke="{colour}" stroke-width="12"/>'
        )
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *parts, "</svg>\n"])
