#!/usr/bin/python3
"""Fails if a file does not compile alone: tools/check_standalone.py FILE…

The build takes sources a dozen at a time, where one can lean on another's includes. This only parses each.
"""

import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Parsing these takes most of the time. A file gets those that it includes precompiled, and no others.
HEAVY = {
    "client/host/async_io.h",
    "common/base/error.h",
    "common/base/json.h",
    "common/http/async.h",
    "common/protocol/launcher.h",
    "common/protocol/gateway.h",
    "common/protocol/document.h",
    "common/sys/files.h",
    "gtest/gtest.h",
}
CLANG = ["clang++-19", "-w", "-ferror-limit=3"]


def build_flags() -> list[str]:
    """The language, search paths and macros of all the build's targets together."""
    flags: dict[str, None] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags |= dict.fromkeys(word for word in words if word.startswith(("-std=", "-I", "-isystem", "-D")))
    return list(flags)


def includes_of(file: str) -> list[str]:
    return re.findall(r'^#include [<"](.+)[>"]', Path(file).read_text(), re.MULTILINE)


@functools.cache
def heavy_includes(file: str) -> frozenset[str]:
    direct = includes_of(file) if Path(file).is_file() else []
    return frozenset(HEAVY.intersection(direct)).union(*map(heavy_includes, direct))


def precompile(headers: frozenset[str], flags: list[str], folder: str) -> list[str]:
    """Returns the flags that use them."""
    source = Path(folder, f"{hash(headers)}.h")
    source.write_text("".join(f'#include "{header}"\n' for header in sorted(headers)))
    command = [*CLANG, *flags, "-fpch-instantiate-templates", "-x", "c++-header", str(source)]
    subprocess.run([*command, "-o", f"{source}.pch"], check=True)
    return ["-include-pch", f"{source}.pch"]


def errors_of(file: str, flags: list[str]) -> str:
    command = [*CLANG, *flags, "-fsyntax-only", "-x", "c++", file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{file} does not compile alone:\n{result.stderr}" if result.returncode != 0 else ""


def main(files: list[str]) -> str:
    # Parsing a source also proves the header that it includes first, unless that is precompiled.
    proven = {includes_of(file)[0] for file in files if file.endswith(".cpp")} - HEAVY
    files = [file for file in files if file not in proven]
    flags = build_flags()
    uses = Counter(map(heavy_includes, files))
    shared = [headers for headers, count in uses.items() if count > 2]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, tempfile.TemporaryDirectory() as folder:
        ready = dict(zip(shared, pool.map(lambda one: precompile(one, flags, folder), shared), strict=True))
        return "".join(
            pool.map(lambda file: errors_of(file, flags + ready.get(heavy_includes(file), [])), files)
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) or 0)
