"""How long it takes to start a run, a command in one, and a network."""

import ctypes
import json
import os
import secrets
import socket
import struct
import subprocess
import time
from collections.abc import Iterator

from . import runsc
from .measure import CORDON_DIR, LAB, TOP, Row, detached, in_turn, milliseconds, restart, run, settle

CLONE_NEWNET = 0x40000000
WORK = LAB / "empty"
RUN = ["cordon", "run", "--llm", "anthropic", "--workspace", WORK, "--", "true"]


def cordon(warm: int) -> float:
    settle(warm)
    return milliseconds(*RUN)


def bubblewrap() -> float:
    settle(2)
    return milliseconds(
        "bwrap",
        "--unshare-all",
        "--ro-bind",
        "/",
        "/",
        "--bind",
        WORK,
        WORK,
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "true",
    )


def bare_runsc() -> float:
    command = runsc.command(["true"], WORK, network=True)
    settle()
    taken = milliseconds(*command)
    run("ip", "netns", "delete", command[-1])
    return taken


def lease() -> float:
    """In a process of its own, since a lease lasts as long as the one that asked."""
    settle()
    results, result = os.pipe()
    if (child := os.fork()) == 0:
        body = {"run": secrets.token_hex(4)}
        request = json.dumps({"type": "lease.request", "version": 1, "body": body}).encode()
        started = time.perf_counter()
        netplane = socket.socket(socket.AF_UNIX)
        netplane.connect(str(CORDON_DIR / "run/netplane.sock"))
        ctypes.CDLL(None).unshare(CLONE_NEWNET)
        inside = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
        fds = [os.open("/proc/self/ns/net", os.O_RDONLY), inside.fileno()]
        socket.send_fds(netplane, [struct.pack("I", len(request)) + request], fds)
        if b"lease.granted" in netplane.recv(999):
            os.write(result, str((time.perf_counter() - started) * 1000).encode())
        os._exit(0)
    os.close(result)
    os.waitpid(child, 0)
    with os.fdopen(results) as taken:
        return float(taken.read())


def cni_ptp() -> float:
    """Making the namespace is part of a lease, but is not timed here."""
    run("ip", "netns", "add", "cni")
    ipam = {"type": "host-local", "subnet": "10.77.0.0/24", "dataDir": str(LAB / "cni")}
    config = json.dumps({"cniVersion": "0.4.0", "name": "bench", "type": "ptp", "ipam": ipam}).encode()
    env = {
        "CNI_CONTAINERID": "bench",
        "CNI_NETNS": "/run/netns/cni",
        "CNI_IFNAME": "eth0",
        "CNI_PATH": "/usr/lib/cni",
    }

    def plugin(verb: str) -> float:
        started = time.perf_counter()
        subprocess.run(
            "/usr/lib/cni/ptp", input=config, env=env | {"CNI_COMMAND": verb}, capture_output=True, check=True
        )
        return (time.perf_counter() - started) * 1000

    settle()
    taken = plugin("ADD")
    plugin("DEL")
    run("ip", "netns", "delete", "cni")
    return taken


def rows() -> Iterator[Row]:
    WORK.mkdir(exist_ok=True)
    trusted = os.environ.pop("SSL_CERT_FILE")  # The lab sets it, and few users do.
    restart("")
    srt = ["node", TOP / "build/peers/node_modules/.bin/srt", "true"]
    ours, light, heavy = in_turn(20, lambda: cordon(2), bubblewrap, lambda: milliseconds(*srt))
    yield Row("A run of `true`, warm", "ms", ours, "bubblewrap", light, 4)
    yield Row("The same", "ms", ours, "sandbox-runtime", heavy, 1 / 15)

    restart("warm = 0")
    ours, theirs = in_turn(20, lambda: cordon(0), bare_runsc)
    yield Row("A run of `true`, cold", "ms", ours, "`runsc run`", theirs, 1.3)

    command = runsc.command(["sleep", "600"], WORK)
    with detached() as name, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
        time.sleep(1)
        ours, theirs = in_turn(
            40,
            lambda: milliseconds("cordon", "exec", name, "--", "true"),
            lambda: milliseconds(*runsc.RUNSC, "exec", command[-1], "/usr/bin/true"),
        )
        run(*runsc.RUNSC, "kill", command[-1], "KILL")
    yield Row("`exec` of `true`", "ms", ours, "`runsc exec`", theirs, 1 / 3)

    ours, theirs = in_turn(20, lease, cni_ptp)
    yield Row("One lease, with its filters", "ms", ours, "CNI `ptp` ADD", theirs, 1 / 3)
    os.environ["SSL_CERT_FILE"] = trusted
