#!/usr/bin/python3
"""Fails if a file does not compile alone: tools/check_standalone.py FILE…

The build takes sources a dozen at a time, where one can lean on another's includes. This only parses each.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def build_flags() -> list[str]:
    """The language, search paths and macros of all the build's targets together."""
    flags: dict[str, None] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags |= dict.fromkeys(word for word in words if word.startswith(("-std=", "-I", "-isystem", "-D")))
    return list(flags)


def first_include(source: str) -> str | None:
    match = re.search(r'^#include [<"](.+)[>"]', Path(source).read_text(), re.MULTILINE)
    return match[1] if match else None


def errors_of(file: str, flags: list[str]) -> str:
    command = ["clang++-19", *flags, "-fsyntax-only", "-w", "-ferror-limit=3", "-x", "c++", file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{file} does not compile alone:\n{result.stderr}" if result.returncode != 0 else ""


def main(files: list[str]) -> str:
    # Parsing a source also proves the header that it includes first.
    proven = {first_include(file) for file in files if file.endswith(".cpp")}
    flags = build_flags()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return "".join(
            pool.map(lambda file: errors_of(file, flags), [file for file in files if file not in proven])
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) or 0)
