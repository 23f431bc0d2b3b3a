#!/usr/bin/python3
"""Counts the lines of Cordon's own code that can run as root, for docs/security.md.

It builds the two root programs unoptimised, follows every call and every reference to a function in their
machine code, and counts each function that it reaches from its first line to its last.
"""

import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
BUILD = TOP / "build/root-lines"

# Where a run's monitor can be once its command has started. Virtual calls cannot be followed, so what they
# lead to is named here.
AFTER_THE_START = re.compile(
    r"cordon::launcher::(Monitor::(Turn|~)|Store::Seal\(|Slot::~|KillSocket::HangUp"
    r"|.*OciSandbox::(OpenConsole|Watch|Kill|Freeze|HasExited|OpensWhatItWalks|cgroup|~)"
    r"|.*(Gvisor|Crun|Runtime)::(program|SharesKernel|Groups|Arguments|Confine))"
)


@dataclass
class Function:
    name: str
    uses: set[int] = field(default_factory=set)
    lines: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))


def functions_of(program: str) -> dict[int, Function]:
    listing = subprocess.check_output(
        ["objdump", "-dlC", "--no-show-raw-insn", BUILD / "bin" / program], text=True
    )
    functions: dict[int, Function] = {}
    current = Function("")
    for line in listing.splitlines():
        if match := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
            current = functions[int(match[1], 16)] = Function(match[2])
        elif match := re.match(rf"{re.escape(str(TOP))}/(?!build/)([^:]+):(\d+)", line):
            current.lines[match[1]].add(int(match[2]))
        elif match := re.search(r"\s([0-9a-f]+) <", line):
            current.uses.add(int(match[1], 16))
    return functions


def reachable(functions: dict[int, Function], roots: re.Pattern[str]) -> list[Function]:
    reached = {address for address, function in functions.items() if roots.match(function.name)}
    pending = list(reached)
    while pending:
        new = (functions[pending.pop()].uses & functions.keys()) - reached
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
    launcher, netplane = functions_of("cordon-launcher"), functions_of("cordon-netplane")
    print(count(reachable(launcher, AFTER_THE_START)), "in a run's monitor, once its command has started")
    print(count(list(launcher.values())), "in all of cordon-launcher")
    print(count(list(netplane.values())), "in all of cordon-netplane")
    print(count([*launcher.values(), *netplane.values()]), "in both, with what they share counted once")


if __name__ == "__main__":
    main()
