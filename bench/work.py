"""Ordinary work, on real packages from npm's registry."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from . import runsc
from .measure import LAB, PACKAGES, TOP, Row, in_turn, restart, run, settle

PROJECT = LAB / "project"
LARGE = LAB / "large-project"
OPENS, STARTS = 50_000, 200
OPENER = f"""#include <fcntl.h>
#include <unistd.h>
int main() {{ for (int n = 0; n < {OPENS}; ++n) close(open("npm/package.json", O_RDONLY)); }}"""
COMPILE = "for file in tree-sitter/src/*.c; do cc -O2 -Itree-sitter/include -c $file -o made.o; done"
UNPACK = "mkdir {0}; tar -C {0} -xf modules.tar --no-same-owner; rm -r {0}"


def make_files(folder: Path, count: int) -> None:
    for number in range(count):
        if number % 100 == 0:
            (below := folder / f"d{number // 10_000}/e{number}").mkdir(parents=True)
        (below / f"f{number}.txt").write_text(str(number))


def make_project(folder: Path, modules: Path) -> None:
    """A repository of the packages' files, which has them in an archive too."""
    shutil.copytree(modules, folder / modules.name, symlinks=True)
    (folder / ".gitignore").write_text("*.o\n*.tar\n/node\n/opener\n")
    run("tar", "-cf", "modules.tar", modules.name, folder=folder)
    # Git rereads a file that is as new as its index.
    run("sh", "-ec", """git init -q; git add .; git -c user.name=a -c user.email=a@b -c gc.auto=0 commit -qm a
        sleep 1; git status""", folder=folder)  # fmt: skip


def make_projects() -> None:
    shutil.copytree(PACKAGES / "tree-sitter/vendor/tree-sitter/lib", PROJECT / "tree-sitter")
    (PROJECT / "tree-sitter/src/lib.c").unlink()  # It includes all the others.
    shutil.copy(Path(shutil.which("node") or "node").resolve(), PROJECT / "node")
    (LAB / "opener.c").write_text(OPENER)
    run("cc", "-O2", LAB / "opener.c", "-o", PROJECT / "opener")
    make_project(PROJECT, PACKAGES / "npm")
    make_project(LARGE, TOP / "build/projects/dashboard/node_modules")
    os.sync()


def timed(job: str) -> list[str]:
    """It times itself, so that starting and ending the sandbox are left out."""
    return ["bash", "-ec", f"started=$EPOCHREALTIME; {{ {job}; }} >/dev/null; echo $started $EPOCHREALTIME"]


def taken(command: list[object] | list[str], project: Path) -> float:
    settle()
    started, ended = map(float, run(*command, folder=project).split())
    (project / "made.o").unlink(missing_ok=True)
    return (ended - started) * 1000


def in_cordon(job: str, project: Path, *flags: object) -> float:
    return taken(["cordon", "run", "--workspace", project, "--show", "*", *flags, "--", *timed(job)], project)


def job_rows(name: str, job: str, project: Path = PROJECT, count: int = 1, unit: str = "ms") -> Iterator[Row]:
    def in_runsc() -> float:
        time = taken(runsc.command(timed(job), project), project)
        if "git" in job:
            run("git", "status", folder=project)  # It has left its own inodes in the index.
        return time

    columns = in_turn(
        5 if project == PROJECT else 2,
        lambda: in_cordon(job, project),
        in_runsc,
        lambda: taken(timed(job), project),
    )
    scale = (1000 if unit == "µs" else 1) / count
    ours, bare, native = ([time * scale for time in column] for column in columns)
    yield Row(name, unit, ours, "tuned runsc", bare)
    yield Row("The same", unit, ours, "no sandbox", native)


def rows() -> Iterator[Row]:
    restart("warm = 0")
    make_projects()
    yield from job_rows("Opening and closing a file", "./opener", count=OPENS, unit="µs")
    (quiet := LAB / "quiet.toml").write_text("alarms = false")
    columns = in_turn(
        5, lambda: in_cordon("./opener", PROJECT), lambda: in_cordon("./opener", PROJECT, "--policy", quiet)
    )
    ours, theirs = ([time * 1000 / OPENS for time in column] for column in columns)
    yield Row("The same", "µs", ours, "`alarms = false`", theirs)
    yield from job_rows("Starting a program", f"for n in {{1..{STARTS}}}; do /bin/true; done", count=STARTS)
    yield from job_rows("`npm --version`", "./node npm/bin/npm-cli.js --version")
    yield from job_rows("Compiling tree-sitter", COMPILE)
    for project, size in [(PROJECT, "2,500"), (LARGE, "43,000")]:
        yield from job_rows(f"The first `git status` of {size} files", "git status --short", project)
        yield from job_rows(
            f"Unpacking and deleting {size} files, in `/tmp`", UNPACK.format("/tmp/made"), project
        )
        yield from job_rows(
            f"Unpacking and deleting {size} files, in the workspace", UNPACK.format("made"), project
        )
