"""Forks, pauses and snapshots."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import runsc
from .measure import CORDON_DIR, LAB, Row, detached, in_turn, milliseconds, pids, proc, restart, run, settle

WORK = LAB / "memory"
HEAP = ["python3", "-c", "import os, time; heap = os.urandom(100 << 20); time.sleep(9999)"]


def fork_and_kill(parent: str, count: int) -> float:
    taken = milliseconds("cordon", "fork", parent, "--count", count)
    for copy in json.loads(run("cordon", "ps", "--json")):
        if copy["id"] != parent:
            run("cordon", "kill", copy["id"])
    return taken


def grow_pool(parent: str, warm: int) -> None:
    """The pool grows when a start finds it empty. On a slow machine it refills during a burst, so those are long."""
    for _ in range(5):
        ready = -1
        while ready < (ready := len(list(CORDON_DIR.glob("run/warm/*")))):
            time.sleep(4)
        if ready >= warm:
            return
        fork_and_kill(parent, 3 * warm)
    raise RuntimeError(f"the pool did not grow to {warm}")


def forks(parent: str, count: int, warm: int) -> float:
    settle(warm)
    return fork_and_kill(parent, count)


def bare_forks(parent: str, count: int, warm: int) -> float:
    """As many start at once as Cordon starts."""
    image = LAB / "checkpoint"
    image.mkdir()
    copies = [runsc.command(HEAP, WORK, network="sandbox") for _ in range(count)]
    usage = subprocess.run(["runsc", "help", "restore"], capture_output=True, text=True, check=False)
    flags = [
        "--detach",
        f"--image-path={image}",
        *["--background"] * ("-background" in usage.stdout + usage.stderr),
    ]

    def restore(command: list[str]) -> None:
        *with_network, _, bundle, name = command
        subprocess.run(
            [*with_network, "restore", *flags, bundle, name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )

    settle(warm)
    started = time.perf_counter()
    run(*runsc.RUNSC, "checkpoint", "--leave-running", "--compression=none", f"--image-path={image}", parent)
    with ThreadPoolExecutor(2 * len(os.sched_getaffinity(0))) as pool:
        list(pool.map(restore, copies))
    taken = (time.perf_counter() - started) * 1000
    for *_, name in copies:
        run(*runsc.RUNSC, "delete", "--force", name)
        run("ip", "netns", "delete", name)
    shutil.rmtree(image)
    return taken


def fork_rows(warm: int) -> Iterator[Row]:
    restart(f"warm = 0\nwarm_max = {warm}")
    bare = runsc.command(HEAP, WORK, network="sandbox")
    with (
        detached("--", *HEAP) as name,
        subprocess.Popen(bare, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL),
    ):
        time.sleep(3)
        try:
            grow_pool(name, warm)
            one, theirs, ten, their_ten = in_turn(
                9,
                lambda: forks(name, 1, warm),
                lambda: bare_forks(bare[-1], 1, warm),
                lambda: forks(name, 10, warm),
                lambda: bare_forks(bare[-1], 10, warm),
            )
        finally:
            run(*runsc.RUNSC, "kill", bare[-1], "KILL")
    how = "warm" if warm else "cold"
    yield Row(f"A fork with 100 MiB of memory, {how}", "ms", one, "`runsc checkpoint` and `restore`", theirs)
    yield Row(f"Ten forks, {how}", "ms", ten, "one", one)
    yield Row(f"Ten forks, {how}", "ms", ten, "bare runsc's ten", their_ten)


def rows() -> Iterator[Row]:
    WORK.mkdir(exist_ok=True)
    yield from fork_rows(warm=11)  # Ten for the copies, and one of the parent's kind.
    yield from fork_rows(warm=0)
    with detached("--", *HEAP) as name:

        def processes() -> list[float]:
            return [
                sum(
                    f"cordon-{name}" in proc(pid, "cgroup") or proc(pid, "comm").startswith("cordon")
                    for pid in pids()
                )
            ] * 2

        run("cordon", "pause", name)
        settle()
        paused = processes()
        run("cordon", "rm", name)
        yield Row("Cordon's processes with a paused run", "processes", paused, "with none", processes())

    flags = ["cordon", "run", "--root", "--disk", "8G"]
    run(
        *flags,
        "--name",
        "large",
        "--",
        "sh",
        "-c",
        "for n in $(seq 2048); do head -c 1M /dev/urandom > /opt/$n; done",
    )
    run("cordon", "snapshot", "large", "large")

    def start(*more: str) -> float:
        settle()
        return milliseconds(*flags, *more, "--", "true")

    ours, plain = in_turn(9, lambda: start("--from", "large"), start)
    yield Row("A run from a snapshot of 2 GiB of files", "ms", ours, "a plain one", plain)
