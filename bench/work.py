"""Ordinary work in the workspace."""

import json
from collections.abc import Iterator
from pathlib import Path

from . import runsc
from .measure import LAB, Row, in_turn, restart, run, settle

PROJECT = LAB / "project"
JOBS = {
    "Compiling 40 C files": "for file in *.c; do cc -O2 -c $file; done",
    "`git status` of 5,000 files, five times": "for n in 1 2 3 4 5; do git status --short; done",
    "`npm install` of 2,500 files": "tools/node tools/npm/bin/npm-cli.js install --offline --cache /tmp/npm",
}


def make_files(folder: Path, count: int) -> None:
    for number in range(count):
        if number % 100 == 0:
            (below := folder / f"d{number // 10_000}/e{number}").mkdir(parents=True)
        (below / f"f{number}.txt").write_text(str(number))


def make_project() -> None:
    make_files(PROJECT, 5000)
    for number in range(40):
        functions = "".join(
            f"int f{n}(char* s) {{ int t = 0; while (*s) t += printf(s++, t * {n}); return t; }}\n"
            for n in range(20)
        )
        (PROJECT / f"c{number}.c").write_text(
            f"#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n{functions}"
        )
    (PROJECT / ".gitignore").write_text("*.o\nnode_modules\ntools\npackage-lock.json\n")
    (PROJECT / "package.json").write_text(json.dumps({"dependencies": {"big": "file:tools/big.tgz"}}))
    make_files(LAB / "package", 2500)
    (LAB / "package/package.json").write_text(json.dumps({"name": "big", "version": "1.0.0"}))
    run("sh", "-ec", f"""mkdir tools; tar -C {LAB} -czf tools/big.tgz package; cp "$(realpath "$(command -v node)")" tools/node
        cp -r "$(dirname "$(realpath "$(command -v npm)")")/.." tools/npm; printf 'audit=false\nfund=false\n' > .npmrc
        git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a""", folder=PROJECT)  # fmt: skip


def timed(job: str) -> list[str]:
    """It times itself, so that starting and ending the sandbox are left out."""
    return [
        "bash",
        "-ec",
        f"started=$(date +%s%N); {{ {job}; }} >/dev/null; echo $((($(date +%s%N) - started) / 1000))",
    ]


def clean() -> None:
    run("sh", "-c", "rm -rf *.o node_modules package-lock.json", folder=PROJECT)
    settle()


def in_cordon(job: str, *flags: object) -> float:
    clean()
    return (
        float(run("cordon", "run", "--workspace", PROJECT, "--show", "*", *flags, "--", *timed(job))) / 1000
    )


def elsewhere(command: list[str]) -> float:
    clean()
    return float(run(*command, folder=PROJECT)) / 1000


def job_rows(name: str, job: str) -> Iterator[Row]:
    ours, bare, native = in_turn(
        5,
        lambda: in_cordon(job),
        lambda: elsewhere(runsc.command(timed(job), PROJECT)),
        lambda: elsewhere(timed(job)),
    )
    yield Row(name, "ms", ours, "bare runsc", bare, 1)
    yield Row("The same", "ms", ours, "no sandbox", native, None)


def alarm_rows() -> Iterator[Row]:
    (quiet := LAB / "quiet.toml").write_text("alarms = false")
    job = next(iter(JOBS.values()))
    ours, theirs = in_turn(9, lambda: in_cordon(job), lambda: in_cordon(job, "--policy", quiet))
    yield Row("That compile, with the default alarms", "ms", ours, "without", theirs, 1.05)


def rows() -> Iterator[Row]:
    restart("warm = 0")
    make_project()
    for name, job in JOBS.items():
        yield from job_rows(name, job)
    yield from alarm_rows()
