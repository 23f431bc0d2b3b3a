"""Servers that do not speak as a web site does: an echo for TCP and UDP, and a corporate proxy."""

import base64
import contextlib
import socket
import socketserver
import threading

from .lab import INTERNET, record

ECHO_PORT = 7
PROXY_PORT = 3128
PROXY_LOGIN = "me:p@ss word"


class _TcpEcho(socketserver.StreamRequestHandler):
    """Speaks first, as a mail server does."""

    def handle(self) -> None:
        record({"kind": "connection", "port": ECHO_PORT, "client": self.client_address[0]})
        with contextlib.suppress(OSError):
            self.wfile.write(b"welcome\n")
            for line in self.rfile:
                self.wfile.write(line)


class _UdpEcho(socketserver.DatagramRequestHandler):
    def handle(self) -> None:
        record({"kind": "datagram", "client": self.client_address[0]})
        self.wfile.write(self.rfile.read())


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


class _Proxy(socketserver.BaseRequestHandler):
    """Takes every host for the lab's internet."""

    def handle(self) -> None:
        head = self.request.recv(65536)
        method, target, _ = head.decode().split(" ", 2)
        record({"kind": "proxy", "method": method, "target": target})
        if b"Basic " + base64.b64encode(PROXY_LOGIN.encode()) not in head:
            return self.request.sendall(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")  # type: ignore[no-any-return]
        with socket.create_connection(
            (INTERNET, int(target.split(":")[-1]) if method == "CONNECT" else 80)
        ) as server:
            if method == "CONNECT":
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head)
            threading.Thread(target=_copy, args=(self.request, server), daemon=True).start()
            return _copy(server, self.request)


def start() -> None:
    for server in [
        socketserver.ThreadingTCPServer((INTERNET, ECHO_PORT), _TcpEcho),
        socketserver.ThreadingUDPServer((INTERNET, ECHO_PORT), _UdpEcho),
        socketserver.ThreadingTCPServer((INTERNET, PROXY_PORT), _Proxy),
    ]:
        threading.Thread(target=server.serve_forever, daemon=True).start()
