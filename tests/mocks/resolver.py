"""A name server that gives every name the address of the lab's internet."""

import socket
import struct
import threading

from .lab import INTERNET, record

TYPE_A = 1
HEADER_SIZE = 12


def _answer(query: bytes) -> bytes:
    labels, at = [], HEADER_SIZE
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode("latin-1").lower())
        at += size + 1
    name = ".".join(labels)
    (kind,) = struct.unpack_from("!H", query, at + 1)
    record({"kind": "dns", "name": name})

    exists = not name.endswith(".invalid")
    answers = [socket.inet_aton(INTERNET)] if exists and kind == TYPE_A else []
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
