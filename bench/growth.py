"""Each feature through each interface, at a usual size and at ten times that."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

from .api import served
from .measure import LAB, Row, detached, in_turn, milliseconds, restart, run
from .serve import driver
from .work import make_files

MB = 1_000_000
FILL = "mkdir -p {0}; cd {0}; seq {1} | split -l1 -a5"


def growth(measure: str, time_at: Callable[[int], float], usual: int) -> Row:
    large, small = in_turn(2, partial(time_at, 10 * usual), partial(time_at, usual))
    return Row(measure.format(f"{10 * usual:,}"), "ms", large, "a tenth of that", small)


def copy_in_and_out(count: int) -> float:
    if not (source := LAB / f"files-{count}").exists():
        make_files(source, count)
    with detached() as name:
        taken = milliseconds("cordon", "cp", source, f"{name}:/tmp/in")
        taken += milliseconds("cordon", "cp", f"{name}:/tmp/in", LAB / "out")
    shutil.rmtree(LAB / "out")
    return taken


def output(megabytes: int) -> float:
    return milliseconds("sh", "-c", f"cordon run -- head -c {megabytes * MB} /dev/zero >/dev/null")


def audit(programs: int) -> float:
    if f"audit-{programs}" not in run("cordon", "ps", "--all").split():
        run(
            "cordon",
            "run",
            "--name",
            f"audit-{programs}",
            "--",
            "sh",
            "-c",
            f"seq {programs} | xargs -n1 true",
        )
    return milliseconds("cordon", "audit", f"audit-{programs}")


def snapshot_and_start(count: int) -> float:
    run("cordon", "run", "--root", "--", "sh", "-c", FILL.format("/opt/files", count))
    taken = milliseconds("cordon", "snapshot", "last", "grown") + milliseconds(
        "cordon", "run", "--from", "grown", "--", "true"
    )
    run("cordon", "snapshot", "rm", "grown")
    return taken


def pause_and_resume(megabytes: int) -> float:
    heap = f"import time; heap = b'x' * {megabytes * MB}; open('/tmp/ready', 'w'); time.sleep(999)"
    with detached("--name", "heap", "--", "python3", "-c", heap):
        run("cordon", "exec", "heap", "--", "sh", "-c", "until test -e /tmp/ready; do sleep 0.05; done")
        taken = milliseconds("cordon", "pause", "heap") + milliseconds("cordon", "resume", "-d", "heap")
        run("cordon", "kill", "heap")
    return taken


def cli_rows() -> Iterator[Row]:
    yield growth("CLI: `cp` of {} files, in and out", copy_in_and_out, 500)
    yield growth("CLI: a run with {} MB of output", output, 20)
    yield growth("CLI: `audit` of {} programs", audit, 100)
    yield growth("CLI: a snapshot of {} files, and a run from it", snapshot_and_start, 1000)
    yield growth("CLI: `pause` and `resume` of {} MB", pause_and_resume, 30)


def api_rows() -> Iterator[Row]:
    with served("growth") as api, driver(api) as timed:
        yield growth("API: writing {} MB", lambda size: timed(f"write {size * MB}"), 10)
        yield growth("API: reading {} MB", lambda size: timed(f"read {size * MB}"), 10)
        yield growth("API: a command with {} MB of output", lambda size: timed(f"output {size * MB}"), 1)
        for count in (500, 5000):
            timed(f"fill {count}")
        yield growth("API: listing {} files", lambda count: timed(f"list {count}"), 500)


def mcp_rows() -> Iterator[Row]:
    (project := LAB / "mcp").mkdir()
    command = ["cordon", "mcp", "--workspace", str(project)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:

        def ask(method: str, **params: object) -> float:
            assert server.stdin
            assert server.stdout
            started = time.perf_counter()
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            answer = json.loads(server.stdout.readline())
            assert not answer["result"].get("isError"), answer
            return (time.perf_counter() - started) * 1000

        def use(tool: str, **arguments: object) -> float:
            return ask("tools/call", name=tool, arguments=arguments)

        def edit(kilobytes: int) -> float:
            path = "/tmp/file"
            taken = use("write_file", path=path, content="old" + "line\n" * 200 * kilobytes)
            return (
                taken
                + use("edit_file", path=path, old_text="old", new_text="new")
                + use("read_file", path=path)
            )

        def diff(count: int) -> float:
            use("run", command="rm -rf made; " + FILL.format("made", count))
            return use("diff")

        ask("initialize", protocolVersion="2025-06-18")
        yield growth("MCP: writing, editing and reading {} kB", edit, 50)
        yield growth(
            "MCP: `run` with {} MB of output",
            lambda size: use("run", command=f"yes | head -c {size * MB}"),
            2,
        )
        yield growth("MCP: `diff` of {} files", diff, 200)


def rows() -> Iterator[Row]:
    restart("warm = 0")
    for interface in (cli_rows, api_rows, mcp_rows):
        yield from interface()
