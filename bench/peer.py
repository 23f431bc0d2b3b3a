"""The servers and clients of the gateway's rows, which run as programs: peer.py ROLE [ARG…]"""

import http.client
import os
import socket
import statistics
import sys
import time
import urllib.parse

EVENTS = 400
BULK = 2 << 30


def serve_events() -> None:
    """Streams events that say when they were sent."""
    listener = socket.create_server(("127.0.0.1", 9001))
    while True:
        with listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.recv(65536)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
            for _ in range(EVENTS):
                time.sleep(0.002)
                client.sendall(
                    b'data: {"type":"content_block_delta","delta":{"text":"%d"}}\n\n' % time.monotonic_ns()
                )


def read_events(base: str) -> None:
    """Prints the median delay and the 99th percentile, in microseconds."""
    url = urllib.parse.urlsplit(os.path.expandvars(base))
    server = http.client.HTTPConnection(url.netloc)
    body = '{"model":"claude-haiku-4-5","max_tokens":9,"stream":true}'
    server.request("POST", url.path + "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    delays = [
        (time.monotonic_ns() - int(line.split(b'"')[-2])) / 1000
        for line in server.getresponse()
        if line.strip()
    ]
    print(statistics.median(delays), statistics.quantiles(delays, n=100)[98])


def serve_bulk() -> None:
    listener, block = socket.create_server(("", 9002)), bytes(1 << 20)
    while True:
        with listener.accept()[0] as client:
            client.recv(9)
            for _ in range(BULK // len(block)):
                client.sendall(block)


def read_bulk(host: str) -> None:
    """Prints gigabits a second."""
    started, total, buffer = time.perf_counter(), 0, bytearray(1 << 20)
    server = socket.create_connection((host, 9002))
    server.send(b"go\n")
    while size := server.recv_into(buffer):
        total += size
    assert total == BULK
    print(total * 8 / 1e9 / (time.perf_counter() - started))


globals()[sys.argv[1]](*sys.argv[2:])
