"""Writes the man pages from the CLI's own help: manual.py FOLDER [EMULATOR] CORDON"""

import re
import subprocess
import sys
from pathlib import Path

FOLDER, CORDON = Path(sys.argv[1]), sys.argv[2:]
ENDING = """.SH "EXIT STATUS"
125 if Cordon failed. 1 if a check failed, or if apply left something alone.
.PP
For run, exec and wait: the command's own; 128+N for a signal; 124 for the time limit; 126 and 127 as in a shell.
.SH FILES
.TP
/etc/cordon/config.toml
The administrator's settings.
.TP
/usr/share/doc/cordon
The manual, and examples of policies.
"""


def escape(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-")


def describe(words: list[str]) -> str:
    """A command's part of its page, with those of its own subcommands. Those of `cordon` itself get pages."""
    summary, usage, *rest = subprocess.check_output([*CORDON, *words, "--help"], text=True).splitlines()
    text = f".PP\n.B {escape(usage.removeprefix('Usage: ').replace(CORDON[-1], 'cordon'))}\n.PP\n{escape(summary)}\n"
    below = ""
    for line in re.sub(r"\n {20,}", "  ", "\n".join(rest)).splitlines():
        if entry := re.fullmatch(r"  (\S.*?) {2,}(.*)", line):
            text += f".TP\n.B {escape(entry[1])}\n{escape(entry[2])}\n"
            if entry[1].isalpha() and entry[1].islower():
                below += describe([*words, entry[1]]) * bool(words)
        elif line:
            text += f".SS {escape(line.rstrip(':'))}\n"
    if len(words) < 2:
        name = "-".join(["cordon", *words])
        head = f".TH {name.upper()} 1\n.SH NAME\n{name} \\- {escape(summary)}\n.SH DESCRIPTION\n"
        (FOLDER / f"{name}.1").write_text(head + text + below + ENDING)
    return text + below


FOLDER.mkdir(exist_ok=True)
describe([])
