"""An agent's whole turn, in a home with settings and a toolchain."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from . import runsc
from .measure import LAB, TOP, Row, in_turn, milliseconds, restart, run, settle
from .work import make_files

HOME = LAB / "developer"
PROJECT = HOME / "project"
# As the gateway asks. The mock only pretends to compress.
UNCOMPRESSED = "ANTHROPIC_CUSTOM_HEADERS=Accept-Encoding: identity"


def make_home() -> list[str]:
    """Returns the words that run a command in its project."""
    make_files(PROJECT, 5000)
    for number in range(30):
        (skill := HOME / f".claude/skills/skill{number}").mkdir(parents=True)
        (skill / "SKILL.md").write_text(f"---\ndescription: Skill {number}\n---\n" + "Do it well.\n" * 300)
    (HOME / ".claude/CLAUDE.md").write_text("Be brief.\n" * 200)
    (HOME / ".claude/settings.json").write_text(json.dumps({"model": "claude-haiku-4-5"}))
    (HOME / ".gitconfig").write_text("[user]\nname = a\nemail = a@example.org\n")
    (nvm := HOME / ".nvm/versions/node/v20/bin").mkdir(parents=True)
    shutil.copy(Path(shutil.which("node") or "node").resolve(), nvm)
    path = f"{nvm}:{TOP}/build/clients/node_modules/.bin:{os.environ['PATH']}"
    there = ["env", "-C", str(PROJECT), f"HOME={HOME}", f"PATH={path}", f"NODE_EXTRA_CA_CERTS={LAB}/ca.pem"]
    run(*there, "sh", "-ec", "git init -q; git add .; git commit -qm a")
    return [*there, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"]


def rows() -> Iterator[Row]:
    restart("warm = 1")
    there = make_home()

    def timed(*command: str) -> float:
        settle(1)
        return milliseconds(*there, *command)

    def own_time() -> float:
        """Without the start and the end of the sandbox."""
        settle(1)
        script = "TIMEFORMAT=%R; { time claude -p hi >/dev/null; } 2>&1"
        flags = "--agent", "claude", "--workspace", "."
        return 1000 * float(run(*there, "cordon", "run", *flags, "--", "bash", "-c", script).split()[-1])

    def bare_runsc() -> float:
        """With the host's network, and a home that is not copied."""
        key = f"ANTHROPIC_API_KEY={os.environ['ANTHROPIC_API_KEY']}"
        turn = [*there, key, UNCOMPRESSED, "claude", "-p", "hi"]
        command = runsc.command(turn, PROJECT, "host", [LAB, TOP / "build/clients"])
        settle(1)
        return milliseconds(*command)

    inside, resumed, own, bare, outside = in_turn(
        15,
        lambda: timed("cordon", "claude", "--", "-p", "hi"),
        lambda: timed("cordon", "resume", "--", "-p", "hi"),
        own_time,
        bare_runsc,
        lambda: timed(UNCOMPRESSED, "claude", "-p", "hi"),
    )
    yield Row("A whole turn of `claude -p`", "ms", inside, "no sandbox", outside)
    yield Row("The same, resumed", "ms", resumed, "no sandbox", outside)
    yield Row("The agent alone, timed from inside", "ms", own, "no sandbox", outside)
    yield Row("The same turn in tuned runsc alone", "ms", bare, "no sandbox", outside)
