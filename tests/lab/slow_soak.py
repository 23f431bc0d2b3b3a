"""A thousand runs with random kills. Outside CI: sudo tools/test tests/lab/slow_soak.py -s"""

import contextlib
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import all_pids, daemon_pid, eventually, proc, read_line, status_of
from test_lifecycle import assert_returns_to, inventory
from test_network import HOST_PORT, LISTEN

RUNS = 1000
PROBE = f"""a=${{CORDON_GATEWAY#http://}}; for target in ${{a%:*}} 198.51.100.1 ${{a%.*}}.200; do
(exec 3<>/dev/tcp/$target/{HOST_PORT} && echo probe >&3) 2>/dev/null; done; echo > changed; sleep 0.1"""
PARTS = [
    "cordon\0run",
    "cordon-gateway",
    "cordon-supervisor",
    "cordon-inspector",
    "runsc-sandbox",
    "runsc-gofer",
    "runsc\0--root",
    "cordon-launcher",
]


def size_of(pid):
    return len(os.listdir(f"/proc/{pid}/fd")), int(status_of(pid)["RssAnon"].split()[0])


def test_soak(scratch_host, folder):
    host, dice = scratch_host, random.Random(1)
    (work := folder / "w").mkdir()
    host.host("ip", "address", "add", "198.51.100.1/32", "dev", "lo")
    read_line(host.spawn_program("python3", "-c", LISTEN.replace("120", "9999")).stdout)
    before = set(all_pids())

    def one_run(_):
        return host(
            "run", "--workspace", work, "--allow", "example.org", "--", "bash", "-c", PROBE
        ).returncode

    def batch(count, daemons_too):
        with ThreadPoolExecutor(4) as pool:
            statuses = [pool.submit(one_run, n) for n in range(count)]
            while not statuses[-1].done():
                time.sleep(dice.uniform(0, 1))
                with contextlib.suppress(ValueError, IndexError, ProcessLookupError):
                    daemons = [daemon_pid(host, name) for name in ["launcher", "netplane"]]
                    part = dice.choice(PARTS)
                    others = [
                        pid for pid in set(all_pids()) - before - {*daemons} if part in proc(pid, "cmdline")
                    ]
                    os.kill(
                        dice.choice(daemons if daemons_too and dice.random() < 0.15 else others),
                        signal.SIGKILL,
                    )
        return Counter(status.result() for status in statuses)

    def set_pool(warm):
        """Not with `down`, which would clear away whatever had leaked."""
        host.configure("", warm=warm)
        os.kill(old := daemon_pid(host, "launcher"), signal.SIGTERM)
        eventually(lambda: status_of(old).get("State", "Z")[0] == "Z")
        host("up", check=True)

    host("up", check=True)
    empty = inventory(host)
    set_pool(2)
    statuses = batch(RUNS // 2, daemons_too=True)

    host("up", check=True)
    statuses += batch(50, daemons_too=False)
    daemons = [daemon_pid(host, name) for name in ["launcher", "netplane"]]

    def sizes():
        eventually(
            lambda: len(list(host.dir.glob("run/warm/*"))) == len(list(host.dir.glob("run/leases/*"))) == 2,
            60,
        )
        time.sleep(2)
        return [size_of(pid) for pid in daemons]

    first = sizes()
    statuses += batch(RUNS // 2 - 50, daemons_too=False)
    last = sizes()
    print(statuses, first, last)
    assert [fds for fds, _ in last] == [fds for fds, _ in first]
    assert all(after - kilobytes < 256 for (_, kilobytes), (_, after) in zip(first, last, strict=True))
    assert set(statuses) <= {0, 125, 137, -9}
    assert statuses[0] > RUNS // 2
    assert host.host("ss", "-Hltn", f"sport = {HOST_PORT}").stdout.split()[1] == "0"  # No probe got through.
    audits = [host("audit", "verify", run["id"]) for run in host.json("ps", "--all")]
    assert [audit.stdout + audit.stderr for audit in audits if audit.returncode != 0] == []

    # A run whose monitor was killed keeps its disk, until its changes are asked for.
    disks = list(host.dir.glob("state/records/*/*/scratch.img"))
    assert disks
    for disk in disks:
        patch = host("diff", disk.parent.name.split("-")[1], check=True).stdout
        assert patch == "" or patch.startswith("diff --git a/changed b/changed\n")
        assert not disk.exists()
    host("prune", "--older-than", 0, "--force", check=True)
    assert host.json("ps", "--all") == []
    set_pool(0)
    launcher = daemon_pid(host, "launcher")
    (housekeeper,) = eventually(lambda: proc(launcher, f"task/{launcher}/children").split())
    own = {daemon_pid(host, "netplane"), launcher, int(housekeeper)}
    assert_returns_to(empty | {"processes": sorted(set(empty["processes"]) & before | own)}, host)
