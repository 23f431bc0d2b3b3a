#!/usr/bin/python3
"""Counts the lines of Cordon's own code that can run as root, for docs/security.md.

It builds the two root programs unoptimised, follows every call and every reference to a function in their
machine code, and counts each function that it reaches from its first line to its last.
With --list, it also prints each function that it counts for the monitor.
"""

import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
BUILD = TOP / "build/root-lines"

# Where a run's monitor can be once its command has started, as the starts of names in cordon::launcher.
# Virtual calls cannot be followed, so what they lead to is named here.
AFTER_THE_START = [
    "Monitor::Run(",
    "Monitor::~",
    "Slot::~",
    "Submission::~",
    *(f"OciSandbox::{name}" for name in ("OpenConsole(", "Watch(", "Kill(", "HasExited(", "cgroup(", "~")),
    *(f"OciSandbox::{name}" for name in ("OpensWhatItWalks(", "PrepareToFreeze(", "OpenInitProgram(")),
    *(
        f"OciSandbox::{name}"
        for name in ("StopPrograms(", "Save(", "ContinuePrograms(", "Restore(", "Reconnect(")
    ),
    *(
        f"{owner}::{name}"
        for owner in ("OciSandbox", "Gvisor")
        for name in ("SavedFormat", "KeepsConnectionsWhenSaving(")
    ),
    *(
        f"{runtime}::{name}"
        for runtime in ("Gvisor", "Crun")
        for name in ("program", "SharesKernel(", "Arguments", "Confine(")
    ),
    "Gvisor::Groups(",
    "Runtime::Groups(",
]
# Monitor::Run calls this once, before the command starts.
BEFORE_THE_START = ["RunSetup::Prepare("]


@dataclass
class Function:
    name: str
    uses: set[int] = field(default_factory=set)
    lines: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))


def functions_of(program: Path) -> dict[int, Function]:
    listing = subprocess.check_output(["objdump", "-dlC", "--no-show-raw-insn", program], text=True)
    our_line = re.compile(rf"{re.escape(str(TOP))}/(?!build/)([^:]+):(\d+)")
    functions: dict[int, Function] = {}
    current = Function("")
    for line in listing.splitlines():
        if match := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
            current = functions[int(match[1], 16)] = Function(match[2].replace("(anonymous namespace)::", ""))
        elif match := our_line.match(line):
            current.lines[match[1]].add(int(match[2]))
        elif match := re.search(r"\s([0-9a-f]+) <", line):
            current.uses.add(int(match[1], 16))
    # The compiler's own functions for a file's globals would span all the lines between those globals.
    generated = ("__static_initialization", "_GLOBAL__sub_I")
    return {at: function for at, function in functions.items() if not function.name.startswith(generated)}


def named(functions: dict[int, Function], names: list[str]) -> set[int]:
    """Fails on a name that matches nothing, so that a rename cannot lower the count unnoticed."""
    addresses: set[int] = set()
    for name in names:
        prefix = f"cordon::launcher::{name}"
        found = {at for at, function in functions.items() if function.name.startswith(prefix)}
        if not found:
            raise SystemExit(f"no function starts with {prefix}; update the lists in {__file__}")
        addresses |= found
    return addresses


def reachable(functions: dict[int, Function], roots: list[str], excluded: list[str]) -> list[Function]:
    followed = functions.keys() - named(functions, excluded)
    reached = named(functions, roots)
    pending = list(reached)
    while pending:
        new = (functions[pending.pop()].uses & followed) - reached
        reached |= new
        pending += new
    return [functions[address] for address in reached]


def count(functions: list[Function]) -> int:
    spans = {
        (file, number)
        for function in functions
        for file, numbers in function.lines.items()
        for number in range(min(numbers), max(numbers) + 1)
    }
    return len(spans)


def main() -> None:
    flags = [
        "-G",
        "Ninja",
        "--log-level=WARNING",
        "-DCMAKE_BUILD_TYPE=Debug",
        "-DCMAKE_CXX_FLAGS_DEBUG=-O0 -g1",
    ]
    subprocess.run(["cmake", "-S", TOP, "-B", BUILD, *flags], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["ninja", "-C", BUILD, "--quiet", "cordon-launcher", "cordon-netplane"], check=True)
    launcher = functions_of(BUILD / "bin/cordon-launcher")
    netplane = functions_of(BUILD / "bin/cordon-netplane")
    in_monitor = reachable(launcher, AFTER_THE_START, BEFORE_THE_START)
    if "--list" in sys.argv:
        for function in sorted(in_monitor, key=lambda function: function.name):
            if function.lines:
                print(count([function]), *function.lines, function.name)
    print(count(in_monitor), "in a run's monitor, once its command has started")
    print(count(list(launcher.values())), "in all of cordon-launcher")
    print(count(list(netplane.values())), "in all of cordon-netplane")
    print(count([*launcher.values(), *netplane.values()]), "in both, with what they share counted once")


if __name__ == "__main__":
    main()
