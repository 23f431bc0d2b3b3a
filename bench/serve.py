"""`cordon serve`, through E2B's own SDK."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator

from .measure import (
    LAB,
    TOP,
    Row,
    detached,
    in_turn,
    milliseconds,
    proc_number,
    restart,
    run,
    serving,
    settle,
)

SDK = TOP / "build/e2b"
URL = "http://127.0.0.1:4980"
# A spare sandbox boots in this time, as a warm one does before a sample of `cordon run`.
SPARE_SECONDS = 0.7


def rows() -> Iterator[Row]:
    restart("")
    os.environ["CORDON_SERVER_STATE"] = str(LAB / "server")
    key = run("cordon", "key", "create", "bench", "--llm", "anthropic")
    variables = os.environ | {"E2B_API_KEY": key, "E2B_API_URL": URL, "E2B_SANDBOX_URL": URL}
    driver = ["node", shutil.copy(TOP / "bench/serve.mjs", SDK)]
    with (
        serving("sh", "-c", "exec cordon serve >/dev/null 2>&1") as server,
        subprocess.Popen(
            driver, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as sdk,
    ):

        def timed(job: str, after_seconds: float = 0) -> float:
            assert sdk.stdin
            assert sdk.stdout
            time.sleep(after_seconds)
            print(job, file=sdk.stdin, flush=True)
            return float(sdk.stdout.readline())

        def warm_run() -> float:
            time.sleep(SPARE_SECONDS)
            return milliseconds("cordon", "run", "--llm", "anthropic", "--", "true")

        settle(2)
        ours, theirs = in_turn(20, lambda: timed("life", SPARE_SECONDS), warm_run)
        yield Row(
            "Through the SDK: create, a command, and kill", "ms", ours, "a warm `cordon run`", theirs, 2
        )

        with detached() as name:
            ours, theirs, same = in_turn(
                40,
                lambda: timed("command"),
                lambda: milliseconds("cordon", "exec", name, "--", "true"),
                lambda: milliseconds("cordon", "exec", name, "--", "bash", "-l", "-c", "true"),
            )
        yield Row(
            "A command in a live sandbox", "ms", ours, "`cordon exec` of the same `bash -l -c true`", same, 1
        )
        yield Row("The same", "ms", ours, "`cordon exec` of `true`", theirs, None)

        timed("gibibyte")
        peak = proc_number(server, "status", "VmHWM") / 1024
        yield Row(
            "The server's peak memory in a 1 GiB upload and download",
            "MiB",
            [peak] * 2,
            "the bound",
            [64] * 2,
            1,
        )
