"""How long it takes to start a run, a command in one, and a network."""

import ctypes
import json
import os
import secrets
import socket
import statistics
import struct
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from . import runsc
from .measure import (
    CORDON_DIR,
    LAB,
    PACKAGES,
    TOP,
    Row,
    detached,
    in_turn,
    milliseconds,
    percentile,
    restart,
    run,
    settle,
)

CLONE_NEWNET = 0x40000000
WORK = LAB / "empty"
RUN = ["cordon", "run", "--llm", "anthropic", "--workspace", WORK, "--", "true"]


def cordon(warm: int, *flags: object) -> float:
    settle(warm)
    return milliseconds(*RUN[:2], *flags, *RUN[2:])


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
    command = runsc.command(["true"], WORK, network="sandbox")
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


def warm_rows() -> Iterator[Row]:
    restart("warm_max = 2")
    ours, light = in_turn(100, lambda: cordon(2), bubblewrap)
    yield Row("A run of `true`, warm", "ms", ours, "bubblewrap", light)
    halves = [ours[:50], ours[50:]]
    slowest, medians = ([percentile(half, rank) for half in halves] for rank in (99, 50))
    yield Row("The same: 99th percentile", "ms", slowest, "the median", medians)
    ours, heavy = in_turn(7, lambda: cordon(2), lambda: milliseconds("node", PACKAGES / ".bin/srt", "true"))
    yield Row("A run of `true`, warm", "ms", ours, "sandbox-runtime", heavy)


def kind_rows() -> Iterator[Row]:
    restart("warm = 1\nwarm_max = 4")
    run("cordon", "run", "--root", "--mount", f"{PACKAGES}/npm:/in", "--", "cp", "-r", "/in", "/opt/npm")
    run("cordon", "snapshot", "last", "lately")
    kinds: dict[str, list[object]] = {
        "other limits": ["--memory", "1G"],
        "an image": ["--image", TOP / "build/debian-image.tar"],
        "`--root`": ["--root"],
        "a snapshot of 2,500 files": ["--from", "lately"],
    }
    for flags in list(kinds.values())[:2]:
        run("cordon", "run", *flags, *RUN[2:])
    samples = [partial(cordon, 4, *flags) for flags in kinds.values()]
    plain, *others = in_turn(15, lambda: cordon(4), *samples)
    for name, ours in zip(kinds, others, strict=True):
        yield Row(f"A warm run with {name}", "ms", ours, "a default one", plain)


def runs_per_second(commands: list[list[str]]) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda command: run(*command), commands))
    return len(commands) / (time.perf_counter() - started)


def sustained() -> float:
    """From an empty pool, which would otherwise have done some of the work beforehand."""
    restart("")
    return runs_per_second([[*map(str, RUN)]] * 60)


def sustained_by_runsc() -> float:
    run("cordon", "down")
    commands = [runsc.command(["true"], WORK, network="sandbox") for _ in range(60)]
    rate = runs_per_second(commands)
    for command in commands:
        run("ip", "netns", "delete", command[-1])
    return rate


def burst(at_once: int) -> float:
    """The median of 50 runs."""
    settle(50)
    with ThreadPoolExecutor(at_once) as pool:
        return statistics.median(pool.map(lambda _: milliseconds(*RUN), range(50)))


def load_rows() -> Iterator[Row]:
    ours, theirs = in_turn(3, sustained, sustained_by_runsc)
    yield Row("Runs a second, four at a time", "runs", ours, "`runsc run`", theirs, more_is_better=True)
    restart("warm_max = 50")
    while len(list(CORDON_DIR.glob("run/warm/*"))) < 50:
        with ThreadPoolExecutor(50) as pool:
            list(pool.map(lambda _: run(*RUN), range(50)))
        time.sleep(15)

    def alone() -> float:
        return statistics.median(cordon(50) for _ in range(5))

    in_a_row, together, single = in_turn(2, lambda: burst(1), lambda: burst(50), alone)
    yield Row("50 runs in a row, after earlier bursts: the median", "ms", in_a_row, "one alone", single)
    yield Row("50 runs at the same instant: the median", "ms", together, "one alone", single)


def neighbour_rows() -> Iterator[Row]:
    noise = "while :; do dd if=/dev/zero of=/tmp/$$ bs=1M count=1024 conv=fsync; done"

    def samples(name: str) -> list[list[float]]:
        inside = partial(milliseconds, "cordon", "exec", name, "--")
        writing = partial(inside, "dd", "if=/dev/zero", "of=/tmp/file", "bs=1M", "count=64", "conv=fsync")
        return in_turn(15, lambda: cordon(2), partial(inside, "true"), writing)

    restart("warm_max = 2")
    with detached() as name:
        quiet = samples(name)
        with detached("--", "sh", "-c", f"for n in 1 2 3 4; do sh -c '{noise}' & done; wait"):
            time.sleep(3)
            noisy = samples(name)
    for what, ours, theirs in zip(
        ["A warm run", "`exec`", "Writing 64 MiB to the disk"], noisy, quiet, strict=True
    ):
        yield Row(f"{what} beside a run that floods the disk", "ms", ours, "on a quiet host", theirs)


def cold_rows() -> Iterator[Row]:
    restart("warm = 0")
    ours, theirs = in_turn(20, lambda: cordon(0), bare_runsc)
    yield Row("A run of `true`, cold", "ms", ours, "`runsc run`", theirs)

    command = runsc.command(["sleep", "600"], WORK)
    with detached() as name, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
        time.sleep(1)
        ours, theirs = in_turn(
            40,
            lambda: milliseconds("cordon", "exec", name, "--", "true"),
            lambda: milliseconds(*runsc.RUNSC, "exec", command[-1], "/usr/bin/true"),
        )
        run(*runsc.RUNSC, "kill", command[-1], "KILL")
    yield Row("`exec` of `true`", "ms", ours, "`runsc exec`", theirs)

    ours, theirs = in_turn(20, lease, cni_ptp)
    yield Row("One lease, with its filters", "ms", ours, "CNI `ptp` ADD", theirs)


def rows() -> Iterator[Row]:
    WORK.mkdir(exist_ok=True)
    trusted = os.environ.pop("SSL_CERT_FILE")  # The lab sets it, and few users do.
    for group in (warm_rows, kind_rows, cold_rows, load_rows, neighbour_rows):
        yield from group()
    os.environ["SSL_CERT_FILE"] = trusted
