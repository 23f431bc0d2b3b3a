"""A name server that gives every name the address of the lab's internet, or the one in $LAB/address-of-NAME."""

import socket
import struct
import threading

from .lab import INTERNET, LAB, record

TYPE_A = 1
TYPE_TXT = 16
TYPE_AAAA = 28
TYPE_SRV = 33
HEADER_SIZE = 12


def _address_of(name: str) -> str:
    chosen = LAB / f"address-of-{name}"
    return chosen.read_text() if chosen.exists() else INTERNET


def _answer(query: bytes) -> bytes:
    labels, at = [], HEADER_SIZE
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode("latin-1").lower())
        at += size + 1
    name = ".".join(labels)
    (kind,) = struct.unpack_from("!H", query, at + 1)
    record({"kind": "dns", "name": name})

    exists = not name.endswith(".invalid")
    address = _address_of(name)
    family, wanted = (socket.AF_INET6, TYPE_AAAA) if ":" in address else (socket.AF_INET, TYPE_A)
    answers = [socket.inet_pton(family, address)] if exists and kind == wanted else []
    if exists and kind == TYPE_TXT:
        answers = [b"\x0cauthSource=x"]
    if exists and kind == TYPE_SRV:
        answers = [struct.pack("!3H", 0, 5, 27017) + b"\x05shard\x07example\x03org\0"]
    header = query[:2] + struct.pack("!5H", 0x8180 if exists else 0x8183, 1, len(answers), 0, 0)
    records = [struct.pack("!3HIH", 0xC000 | HEADER_SIZE, kind, 1, 0, len(data)) + data for data in answers]
    return header + query[HEADER_SIZE : at + 5] + b"".join(records)


def start() -> None:
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind((INTERNET, 53))

    def serve() -> None:
        while True:
            query, client = listener.recvfrom(512)
            listener.sendto(_answer(query), client)

    threading.Thread(target=serve, daemon=True).start()
