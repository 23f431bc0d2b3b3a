"""What a workspace of 200,000 files costs: starting, `diff` and `apply`."""

import os
import pty
import subprocess
import time
from collections.abc import Iterator

from .measure import LAB, Row, in_turn, milliseconds, restart, run, settle
from .work import make_files

LARGE = LAB / "large"
GIT = ["git", "-C", LARGE, "-c", "user.name=a", "-c", "user.email=a@b", "-c", "gc.auto=0"]
START = ["cordon", "run", "--workspace", LARGE, "--"]
EDIT = """
import sys
for n in range(int(sys.argv[1])):
    open(f"d{n // 10_000}/e{n // 100 * 100}/f{n}.txt", "a").write("more")
"""


def make_repository() -> None:
    """Its objects are packed, as in a clone."""
    make_files(LARGE, 200_000)
    run(*GIT, "init", "-qb", "main")
    files = "".join(
        f"M 644 inline d{n // 10_000}/e{n // 100 * 100}/f{n}.txt\ndata {len(str(n))}\n{n}\n"
        for n in range(200_000)
    )
    commit = f"commit refs/heads/main\ncommitter a <a@b> 0 +0000\ndata 0\n{files}"
    subprocess.run([*map(str, GIT), "fast-import", "--quiet"], input=commit.encode(), check=True)
    time.sleep(1)  # Or git would take the newest files for racily clean, and read them each time.
    run(*GIT, "reset", "-q")


def first_start() -> float:
    terminal, its_end = pty.openpty()
    started = time.perf_counter()
    with subprocess.Popen([*map(str, START), "true"], stdin=subprocess.DEVNULL, stderr=its_end) as process:
        drawn = os.read(terminal, 4096)
    taken = time.perf_counter() - started
    if process.returncode != 0 or b"copying the base [" not in drawn:
        raise RuntimeError(f"the first start drew no progress bar: {drawn!r}")
    return taken


def start(edits: bool) -> float:
    if edits:
        (LARGE / "note").write_text(str(time.time()))
    settle(2)
    return milliseconds(*START, "true")


def review_microseconds(count: int) -> tuple[float, float]:
    """Of `diff` and of `apply`, for each changed file."""
    run(*START, "python3", "-c", EDIT, count)
    settle(2)
    taken = [milliseconds("cordon", command, "last") * 1000 / count for command in ["diff", "apply"]]
    run("cordon", "undo", "last")
    return taken[0], taken[1]


def rows() -> Iterator[Row]:
    restart("")
    make_repository()
    first, copy = first_start(), milliseconds("cp", "-a", LARGE, LAB / "copy") / 1000
    yield Row("The first start on 200,000 files", "s", [first] * 2, "`cp -a`", [copy] * 2)
    os.sync()
    same, edited, status = in_turn(
        9, lambda: start(False), lambda: start(True), lambda: milliseconds(*GIT, "status")
    )
    yield Row("A later start there", "ms", same, "`git status`", status)
    yield Row("The same, after an edit", "ms", edited, "`git status`", status)
    few, many = (review_microseconds(count) for count in [10_000, 100_000])
    for command, at_few, at_many in zip(["diff", "apply"], few, many, strict=True):
        yield Row(
            f"`{command}` of 100,000 changed files, for each",
            "µs",
            [at_many] * 2,
            "of 10,000",
            [at_few] * 2,
        )
