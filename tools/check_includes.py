#!/usr/bin/python3
"""Fails if a file includes upwards, or from another part: tools/check_includes.py FILE…"""

import re
import sys
from pathlib import Path

# Each row is a stack of folders, lowest first, and then what the whole stack may include. A folder may also
# include itself and the folders before it. An empty name stands for the files directly in the part.
ORDER: list[tuple[str, list[str]]] = [
    ("common/{base,sys,net,policy,protocol,stored,host,llm,llm/dialects,llm/providers,http}", []),
    (
        "client/{host,git,image,workspace,views,journal,changes,credentials,packages,policy,authoring,bring,"
        "saved,runs,session,telemetry}",
        ["common"],
    ),
    ("server/{base,cluster,sandboxes,mcp,api}", ["common", "client"]),
    ("cli/{tty,options,reports,checks,commands,}", ["common", "client", "server"]),
    ("gateway/{core,egress,git,llm,}", ["common"]),
    ("launcher/{shared,host,sandbox,monitor,daemon}", ["common"]),
    ("launcher/{supervisor}", ["common", "launcher/shared"]),
    ("launcher/{inspector}", ["common", "launcher/shared"]),
    ("init/{process,envd,}", ["common"]),
    ("bpf/{}", []),
    ("netplane/{}", ["common", "bpf"]),
]
# A generated file is included by its bare name, so only paths match.
INCLUDE = re.compile(r'\s*#\s*include\s*"(.+/.+)"')


def allowed_includes() -> dict[Path, set[Path]]:
    allowed: dict[Path, set[Path]] = {}
    for stack, others in ORDER:
        part, names = stack.rstrip("}").split("{")
        below = {folder for folder in allowed if any(folder.is_relative_to(other) for other in others)}
        for name in names.split(","):
            below = below | {Path(part, name)}
            allowed[Path(part, name)] = below
    return allowed


def violations(file: Path, allowed: dict[Path, set[Path]]) -> list[str]:
    if file.is_relative_to("tests"):
        return []
    if file.parent not in allowed:
        return [f"{file}: {file.parent}/ has no place in the order; add it to tools/check_includes.py"]
    return [
        f"{file}:{number}: {file.parent}/ may not include {match[1]}; move what they share to a lower folder"
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (match := INCLUDE.match(line)) and Path(match[1]).parent not in allowed[file.parent]
    ]


if __name__ == "__main__":
    table = allowed_includes()
    sys.exit("\n".join(line for name in sys.argv[1:] for line in violations(Path(name), table)) or 0)
