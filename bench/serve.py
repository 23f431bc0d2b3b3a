"""`cordon serve`, through E2B's own SDK."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator

from .api import PORT, Api, served
from .measure import (
    TOP,
    Row,
    detached,
    in_turn,
    milliseconds,
    proc_number,
    restart,
    settle,
)

SDK = TOP / "build/e2b"
URL = f"http://127.0.0.1:{PORT}"
# A spare sandbox boots in this time, as a warm one does before a sample of `cordon run`.
SPARE_SECONDS = 0.7


@contextlib.contextmanager
def driver(api: Api) -> Iterator[Callable[..., float]]:
    """Gives a function that has serve.mjs do a job, and returns the milliseconds."""
    variables = os.environ | {"E2B_API_KEY": api.key, "E2B_API_URL": URL, "E2B_SANDBOX_URL": URL}
    command = ["node", shutil.copy(TOP / "bench/serve.mjs", SDK)]
    with subprocess.Popen(
        command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as sdk:

        def timed(job: str, after_seconds: float = 0) -> float:
            assert sdk.stdin
            assert sdk.stdout
            time.sleep(after_seconds)
            print(job, file=sdk.stdin, flush=True)
            return float(sdk.stdout.readline())

        yield timed


def rows() -> Iterator[Row]:
    restart("warm_max = 2")
    with served("sdk") as api, driver(api) as timed:

        def warm_run() -> float:
            time.sleep(SPARE_SECONDS)
            return milliseconds("cordon", "run", "--llm", "anthropic", "--", "true")

        settle(2)
        ours, theirs = in_turn(20, lambda: timed("life", SPARE_SECONDS), warm_run)
        yield Row("Through the SDK: create, a command, and kill", "ms", ours, "a warm `cordon run`", theirs)

        with detached() as name:
            ours, theirs, same = in_turn(
                40,
                lambda: timed("command"),
                lambda: milliseconds("cordon", "exec", name, "--", "true"),
                lambda: milliseconds("cordon", "exec", name, "--", "bash", "-l", "-c", "true"),
            )
        yield Row(
            "A command in a live sandbox", "ms", ours, "`cordon exec` of the same `bash -l -c true`", same
        )
        yield Row("The same", "ms", ours, "`cordon exec` of `true`", theirs)

        before = proc_number(api.pid, "status", "VmHWM") / 1024
        timed("gibibyte")
        peak = proc_number(api.pid, "status", "VmHWM") / 1024
        yield Row(
            "The server's peak memory in a 1 GiB upload and download",
            "MiB",
            [peak] * 2,
            "before them",
            [before] * 2,
        )
