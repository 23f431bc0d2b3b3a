"""A host with 250 runs."""

import json
import os
import re
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from .measure import (
    CORDON_DIR,
    LAB,
    Row,
    gateway_and_launcher,
    in_turn,
    milliseconds,
    pids,
    proc,
    proc_number,
    restart,
    run,
    settle,
)

RUNS = 250
LEASES = CORDON_DIR / "bpf/cordon/leases"


def start_idle() -> str:
    return run("cordon", "run", "--detach", "--llm", "anthropic", "--", "sleep", "3600")


def packet_nanoseconds(name: str) -> float:
    """A segment for the run's gateway, through the loaded program."""
    leases = json.loads(run("bpftool", "map", "dump", "pinned", LEASES))
    index, lease = next(
        (entry["key"], entry["value"]) for entry in leases if entry["value"]["link"] == f"cordon-{name}"
    )
    ip = struct.pack(
        "!BBHIBBHII", 0x45, 0, 40, 0, 64, socket.IPPROTO_TCP, 0, lease["sandbox"], lease["gateway"]
    )
    tcp = struct.pack("!HHIIHHI", 5555, lease["http_port"], 0, 0, 0x5010, 0, 0)
    (LAB / "frame").write_bytes(bytes(6) + bytes(lease["sandbox_mac"]) + b"\x08\x00" + ip + tcp)
    (LAB / "context").write_bytes(bytes(40) + struct.pack("I", index))
    inputs = ["data_in", LAB / "frame", "ctx_in", LAB / "context", "repeat", 3_000_000]
    timing = re.search(
        r"value: 0, duration \(average\): (\d+)ns",
        run("bpftool", "prog", "run", "pinned", CORDON_DIR / "bpf/cordon/cordon_fence", *inputs),
    )
    assert timing
    return float(timing[1])


def crowded_packet_nanoseconds(name: str) -> float:
    """The other leases are only entries of the map, so that their sandboxes take no time from the measurement."""
    size = json.loads(run("bpftool", "--json", "map", "show", "pinned", LEASES))["bytes_value"]

    def change(verb: str, rest: str) -> None:
        # The keys are far above any real link's index.
        lines = (f"map {verb} pinned {LEASES} key {n} 0 0 64 {rest}\n" for n in range(RUNS - 1))
        (LAB / "batch").write_text("".join(lines))
        run("bpftool", "batch", "file", LAB / "batch")

    change("update", "value" + " 0" * size)
    taken = packet_nanoseconds(name)
    change("delete", "")
    return taken


def own_mebibytes(name: str) -> float:
    """Of the gateway, the monitor, the supervisor and the CLI, which is the only one of its kind while this is the only run."""
    clis = [pid for pid in pids() if proc(pid, "cmdline").startswith("cordon\0run\0")]
    return sum(proc_number(pid, "smaps_rollup", "Pss") for pid in gateway_and_launcher(name) + clis) / 1024


def busy_cores() -> float:
    """Of the whole machine."""

    def idle() -> float:
        return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")

    before, started = idle(), time.monotonic()
    time.sleep(4)
    return (os.cpu_count() or 1) - (idle() - before) / (time.monotonic() - started)


def cold_start() -> float:
    settle()
    return milliseconds("cordon", "run", "--llm", "anthropic", "--", "true")


def rows() -> Iterator[Row]:
    restart("warm = 0")
    (alone,) = in_turn(9, cold_start)
    memory = []
    for _ in range(3):
        name = start_idle()
        time.sleep(0.5)
        memory.append(own_mebibytes(name))
        run("cordon", "kill", name)
    yield Row("Cordon's own memory for one idle run (PSS)", "MiB", memory, "the bound", [10] * 3, 1)

    name = start_idle()
    many, one = in_turn(9, lambda: crowded_packet_nanoseconds(name), lambda: packet_nanoseconds(name))
    yield Row(f"The tc program for a packet, with {RUNS} leases", "ns", many, "with one", one, 1.1)
    for _ in range(RUNS - 1):
        start_idle()
    time.sleep(5)
    (cores,) = in_turn(4, busy_cores)
    yield Row(f"CPU of {RUNS} idle runs", "cores", cores, "the bound", [0.5] * 4, 1)
    yield Row("A cold start beside them", "ms", in_turn(9, cold_start)[0], "alone", alone, 2)
