"""A gRPC server on port 50051, with TLS, and on 50052 without: python3 grpc_echo.py KEY CERTIFICATE"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc


def who_am_i(request: bytes, context: Any) -> bytes:
    login: str = dict(context.invocation_metadata())["authorization"]
    context.set_trailing_metadata([("echo", login)])
    if request == b"gzip":
        context.set_compression(grpc.Compression.Gzip)
    return login.encode() * 20


def chat(requests: Iterator[bytes], _: Any) -> Iterator[bytes]:
    yield from (request.upper() for request in requests)


def fail(_: bytes, context: Any) -> None:
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


methods = {
    "WhoAmI": grpc.unary_unary_rpc_method_handler(who_am_i),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
}
server = grpc.server(
    ThreadPoolExecutor(4),
    [grpc.method_handlers_generic_handler(name, methods) for name in ["lab.Echo", "lab.Admin"]],
)
key, certificate = (Path(file).read_bytes() for file in sys.argv[1:])
server.add_secure_port("[::]:50051", grpc.ssl_server_credentials([(key, certificate)]))
server.add_insecure_port("[::]:50052")
server.start()
print("ready", flush=True)
server.wait_for_termination()
