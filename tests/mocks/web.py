"""An HTTP server that hands each request to the site for its host."""

import json
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .certificates import server_context
from .lab import Json, record


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def serve(self) -> None:
        self.host = self.headers.get("Host", "").rsplit(":", 1)[0]
        self.route, _, self.query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        record(
            {
                "kind": "request",
                "host": self.host,
                "method": self.command,
                "path": self.path,
                "headers": headers,
                "client_port": self.client_address[1],
            }
        )
        self.server.site_for(self.host)(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def body_pieces(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
            return
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, 1 << 16))):
            left -= len(piece)
            yield piece

    def body(self) -> bytes:
        return b"".join(self.body_pieces())

    def begin(self, status: int, headers: dict[str, str], length: int | None = None) -> None:
        self.send_response(status)
        framing = {"Transfer-Encoding": "chunked"} if length is None else {"Content-Length": str(length)}
        for name, value in (headers | framing).items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data: bytes) -> None:
        """An empty one ends the body."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reply(self, status: int, body: bytes | Json, headers: dict[str, str] | None = None) -> None:
        kind = "text/plain" if isinstance(body, bytes) else "application/json"
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, {"Content-Type": kind} | (headers or {}), len(data))
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass


Site = Callable[[Request], None]


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, address: tuple[str, int], site_for: Callable[[str], Site], tls: bool) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, Request)
        self.site_for = site_for
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.sni_callback = _choose_certificate  # type: ignore[assignment]
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def server_bind(self) -> None:
        """Without the base class's reverse lookup of its own address."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        record({"kind": "connection", "port": self.server_address[1], "client": client_address[0]})
        return True

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()


_issuing = threading.Lock()


def _choose_certificate(connection: ssl.SSLSocket, name: str | None, _: ssl.SSLContext) -> None:
    with _issuing:
        many = name and name.endswith(".many.example.org")  # One certificate, as issuing is slow.
        connection.context = server_context("*.many.example.org" if many else name or "nameless.test")
