"""Prints a row for each measure, and draws the chart."""

import sys

from . import bulk, changes, crowd, daily, fence, gateway, growth, memory, serve, start, work
from .chart import draw
from .measure import TOP, run

GROUPS = {
    "start": start.rows,
    "gateway": gateway.rows,
    "work": work.rows,
    "daily": daily.rows,
    "changes": changes.rows,
    "memory": memory.rows,
    "serve": serve.rows,
    "growth": growth.rows,
    "crowd": crowd.rows,
    "fence": fence.rows,
    "bulk": bulk.rows,
}

if unknown := set(sys.argv[1:]) - set(GROUPS):
    sys.exit(f"there is no group {unknown.pop()}; the groups are {', '.join(GROUPS)}")
print("| Measure | Cordon | Beside | Ratio (quartiles) |\n|---|---|---|---|")
rows = []
for name in sys.argv[1:] or GROUPS:
    for row in GROUPS[name]():
        rows.append(row)
        print(row, flush=True)
    run("cordon", "down")
(TOP / "build/performance.svg").write_text(draw(rows))
