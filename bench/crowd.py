"""A host with hundreds of sandboxes, through the API."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .api import Api, served
from .measure import Row, in_turn, pids, proc, restart

FEW, LIVE = 10, 600
CORES = os.cpu_count() or 1
# Two spare sandboxes boot in this time.
SPARE_SECONDS = 1.2


def busy_cores() -> float:
    """Of the whole machine."""

    def idle() -> float:
        return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")

    before, started = idle(), time.monotonic()
    time.sleep(4)
    return CORES - (idle() - before) / (time.monotonic() - started)


def mebibytes_each(count: int) -> tuple[float, float]:
    """Cordon's own, and gVisor's."""
    totals = {True: 0, False: 0}
    for pid in pids():
        is_own = proc(pid, "comm").startswith("cordon")
        if is_own or "/cordon-" in proc(pid, "cgroup"):
            totals[is_own] += int((proc(pid, "smaps_rollup").partition("Pss:")[2] or "0").split()[0])
    return totals[True] / 1024 / count, totals[False] / 1024 / count


def call_times(api: Api) -> list[list[float]]:
    """Of listing a page, and of creating."""
    made = []

    def timed(call: Callable[[], object]) -> float:
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) * 1000

    def create() -> float:
        taken = timed(lambda: made.append(api.create()))
        api("DELETE", f"/sandboxes/{made.pop()}")
        time.sleep(SPARE_SECONDS)
        return taken

    return in_turn(9, lambda: timed(partial(api, "GET", f"/v2/sandboxes?limit={FEW}")), create)


def call_rows(api: Api, crowd: str, with_few: list[list[float]]) -> Iterator[Row]:
    for call, ours, theirs in zip(["Listing a page", "Creating"], call_times(api), with_few, strict=True):
        yield Row(f"{call} beside {crowd} sandboxes", "ms", ours, f"beside {FEW}", theirs)


def rows() -> Iterator[Row]:
    restart("pool = '10.40.0.0/14'\nwarm = 0")
    with (
        served("crowd", "--max-live", 1000, "--max-stored", 10_000) as api,
        ThreadPoolExecutor(CORES) as pool,
    ):
        live = [api.create() for _ in range(FEW)]
        with_few = call_times(api)
        live += pool.map(lambda _: api.create(), range(LIVE - FEW))
        time.sleep(10)
        (cores,) = in_turn(4, busy_cores)
        yield Row(f"CPU of {LIVE} idle sandboxes", "cores", cores, "the machine", [CORES] * len(cores))
        own, gvisor = zip(*(mebibytes_each(LIVE) for _ in range(2)), strict=True)
        yield Row("Cordon's own memory for each (PSS)", "MiB", [*own], "gVisor's", [*gvisor])
        yield from call_rows(api, f"{LIVE} live", with_few)

        list(pool.map(api.pause, live))
        yield from call_rows(api, f"{LIVE} paused", with_few)
