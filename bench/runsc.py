"""Bare runsc at its fastest, on the host's /usr and one bind mount."""

import json
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from .measure import LAB, run

# It caches as many paths as 20,000 descriptors allow in these jobs, and trusts that the host changes nothing.
RUNSC = [
    "runsc",
    f"--root={LAB}/runsc",
    "--ignore-cgroups",
    "--file-access-mounts=exclusive",
    "--dcache=6000",
]
# This runsc takes a new kernel's namespace for the host's, unless /proc/sys/net is hidden. Two mounts are added to
# its time for that, and to Cordon's too.
IN_NAMESPACE = [
    "sh",
    "-c",
    'mkdir -p /run/proc; mount -t proc proc /run/proc; mount -t tmpfs none /proc/sys/net; exec "$@"',
    "sh",
]


def command(
    arguments: list[str],
    work: Path,
    network: Literal["none", "sandbox", "host"] = "none",
    folders: Sequence[Path] = (),
) -> list[str]:
    """Prepares one run, and gives the command that makes it. The last word is its name.

    `folders` are writable, at their own paths.
    """
    name = secrets.token_hex(4)
    (root := LAB / "bundles" / name / "root").mkdir(parents=True)
    for link in ["bin", "lib", "lib64", "sbin"]:
        (root / link).symlink_to(f"usr/{link}")
    mounts = [
        {"type": "bind", "source": source, "destination": source, "options": ["rbind", "ro"]}
        for source in ["/usr", "/etc"]
    ]
    mounts += [
        {"type": "bind", "source": str(source), "destination": str(target), "options": ["rbind", "rw"]}
        for source, target in [(work, Path("/work")), *zip(folders, folders, strict=True)]
    ]
    namespaces = [{"type": kind} for kind in ["pid", "mount", "ipc", "uts"]]
    if network == "sandbox":
        run("sh", "-ec", f"""ip netns add {name}; ip link add b{name} type veth peer name eth0 netns {name}
            ip -n {name} address add 192.0.2.2/24 dev eth0; ip -n {name} link set eth0 up; ip -n {name} link set lo up""")  # fmt: skip
        namespaces.append({"type": "network", "path": f"/run/netns/{name}"})
    process = {
        "args": arguments,
        "env": ["PATH=/usr/local/bin:/usr/bin", "HOME=/tmp"],
        "cwd": "/work",
        "user": {"uid": 0, "gid": 0},
    }
    spec = {
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": process,
        "mounts": mounts,
        "linux": {"namespaces": namespaces},
    }
    (root.parent / "config.json").write_text(json.dumps(spec))
    prefix = ["unshare", "--mount", *IN_NAMESPACE] * (network == "sandbox")
    return [*prefix, *RUNSC, f"--network={network}", "run", f"--bundle={root.parent}", name]
