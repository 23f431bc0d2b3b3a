"""Every host under example.org: a site that says what it was asked, in several ways."""

import base64
import gzip
import hashlib
import json
import threading
import time
from collections import defaultdict

from .lab import LAB
from .web import Request

WEBSOCKET_SALT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def _websocket(request: Request, message: bytes) -> None:
    """Sends `message` in frames of five bytes, then echoes one short frame."""
    key = request.headers["Sec-WebSocket-Key"].encode()
    request.send_response(101)
    request.send_header("Upgrade", "websocket")
    request.send_header("Connection", "Upgrade")
    request.send_header(
        "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key + WEBSOCKET_SALT).digest()).decode()
    )
    request.end_headers()
    for at in range(0, len(message), 5):
        part = message[at : at + 5]
        request.wfile.write(bytes([(at == 0) | (at + 5 >= len(message)) << 7, len(part)]) + part)
    size = request.rfile.read(6)[1] & 0x7F
    request.wfile.write(bytes([0x81, size]) + request.rfile.read(size))
    request.close_connection = True


_logins: list[str] = []
_released: defaultdict[str, threading.Event] = defaultdict(threading.Event)


def reflect(request: Request) -> None:
    """Sends the two pieces that the body names: the second only once /release?ID has been asked for."""
    asked = json.loads(request.body())["metadata"]
    first, second = (piece.encode("latin-1") for piece in asked["pieces"])
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n"
    request.wfile.write(b"%s%x\r\n%s\r\n" % (head, len(first), first))
    _released[asked["id"]].wait(60)
    request.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(second), second))


def _recall(request: Request) -> None:
    """The Authorization of the request before, as a log page might show it."""
    _logins.append(request.headers.get("Authorization", ""))
    request.reply(200, "".join(_logins[-2:-1]).encode())


def serve(request: Request) -> None:
    if request.host.startswith("mirror"):
        return reflect(request)
    size = sum(len(piece) for piece in request.body_pieces())
    seen = {"host": request.host, "method": request.command, "path": request.path, "size": size}
    echo = json.dumps(seen | {"headers": dict(request.headers)}).encode()
    match request.route:
        case "/echo":
            request.reply(
                200, echo, {"X-Echo": request.headers.get("Authorization", ""), "Set-Cookie": "a=b"}
            )
        case "/echo-gzip":
            request.reply(200, gzip.compress(echo), {"Content-Encoding": "gzip"})
        case "/echo-brotli":
            request.reply(200, echo, {"Content-Encoding": "br"})
        case "/echo-bytewise":
            request.begin(200, {})
            for byte in echo:
                request.chunk(bytes([byte]))
            request.chunk(b"")
        case "/websocket":
            _websocket(request, echo)
        case "/release":
            _released[request.query].set()
            request.reply(200, b"")
        case "/recall":
            _recall(request)
        case "/unauthorized":
            request.reply(401, b"")
        case "/bytes":
            request.reply(200, bytes(int(request.query)))
        case "/redirect":
            request.reply(302, b"", {"Location": request.query})
        case "/stream":
            request.begin(200, {"Content-Type": "text/event-stream"})
            request.chunk(b"data: first\n")
            while not (LAB / request.query).exists():
                time.sleep(0.02)
            request.chunk(b"data: last\n")
            request.chunk(b"")
        case _:
            request.reply(200, f"hello from {request.host}\n".encode())
