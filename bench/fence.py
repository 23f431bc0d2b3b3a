"""What the fence costs a packet on a full host."""

import json
import re
import socket
import struct
from collections.abc import Iterator

from .measure import (
    CORDON_DIR,
    LAB,
    Row,
    detached,
    in_turn,
    restart,
    run,
)

RUNS = 250
LEASES = CORDON_DIR / "bpf/cordon/leases"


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


def rows() -> Iterator[Row]:
    restart("warm = 0")
    with detached("--llm", "anthropic") as name:
        many, one = in_turn(9, lambda: crowded_packet_nanoseconds(name), lambda: packet_nanoseconds(name))
    yield Row(f"The tc program for a packet, with {RUNS} leases", "ns", many, "with one", one)
