"""HTTP/2 on both sides of interception, and gRPC over it."""

import json
import shlex

import pytest

from harness import OUTSIDE, TOP, proc, read_line
from mocks import certificates

HOST = "rpc.example.org"
SECRET = "rpc-0123456789abcdef"
SITE = f"https://{HOST}:8444"
BEARER = '-H "Authorization: Bearer $KEY"'


def serve(cordon, *command):
    certificates.server_context(HOST)
    server = cordon.spawn_program(
        *OUTSIDE, *command, *(certificates.KEYS / f"{HOST}.{end}" for end in ["key", "pem"])
    )
    read_line(server.stdout)


@pytest.fixture
def site(cordon, policy):
    """A run with a secret for a site that speaks only HTTP/2."""
    serve(cordon, "node", TOP / "tests/mocks/http2.mjs")
    return cordon.live(
        *policy(f"allow = [{{ host = '{HOST}:8444', methods = ['GET', 'POST'], secret.env = 'KEY' }}]"),
        env={"KEY": SECRET},
    )


@pytest.mark.parametrize("version", ["--http2", "--http1.1"])
def test_a_site_that_speaks_only_http2_takes_a_secret_from_either_client(site, version):
    seen = json.loads(site.sh(f"curl -s {version} {BEARER} -b a=1 -d body {SITE}/x?y"))
    assert (seen["headers"][":path"], seen["headers"]["cookie"], seen["size"]) == ("/x?y", "a=1", 4)
    assert seen["headers"]["authorization"] == "Bearer " + "*" * len(SECRET)
    assert "does not allow DELETE" in site.sh(f"curl -s {version} -X DELETE {SITE}")


def test_large_bodies_pass_both_ways_in_bounded_memory(site):
    assert site.sh(f"curl -s {SITE}/bytes?200000000 | (sleep 1; wc -c)") == "200000000"
    assert (
        json.loads(site.sh(f"head -c 200000000 /dev/zero | curl -sX POST -T - {SITE}"))["size"] == 200_000_000
    )
    assert int(proc(site.gateway_pid, "status").split("VmHWM:")[1].split()[0]) < 48 * 1024


@pytest.mark.parametrize("body", ["", "-d body"])
def test_many_requests_share_connections_and_outlive_their_retirement(site, body):
    replies = site.sh(
        f"curl -s -Z --parallel-max 20 --no-progress-meter {body} '{SITE}/[1-500]'"
    ).splitlines()
    assert len({json.loads(reply)["headers"][":path"] for reply in replies}) == 500
    assert 2 < len({json.loads(reply)["connection"] for reply in replies}) < 50


FLOOD = r"""
import socket, ssl, sys, collections, h2.connection, h2.events
context = ssl.create_default_context(); context.set_alpn_protocols(["h2"])
statuses, kept = collections.Counter(), []
for _ in range(3):
    kept.append(tls := context.wrap_socket(socket.create_connection((sys.argv[1], 8444)), server_hostname=sys.argv[1]))
    session = h2.connection.H2Connection(); session.initiate_connection()
    for stream in range(1, 20, 2):
        head = [(":method", "GET"), (":scheme", "https"), (":authority", sys.argv[1] + ":8444"), (":path", "/hang")]
        session.send_headers(stream, head, end_stream=True)
    while statuses.total() < 10 * len(kept):
        tls.sendall(session.data_to_send())
        statuses.update(dict(e.headers)[b":status"] for e in session.receive_data(tls.recv(65536)) if isinstance(e, h2.events.ResponseReceived))
print(statuses[b"200"], statuses[b"429"])
"""


def test_streams_count_against_the_limit_on_connections_until_they_end(cordon, policy):
    serve(cordon, "node", TOP / "tests/mocks/http2.mjs")
    run = cordon.live(*policy(f"allow = [{{ host = '{HOST}:8444', methods = 'GET' }}]"), "--connections", 16)
    for _ in range(2):
        assert run.sh(f"/usr/bin/python3 -c {shlex.quote(FLOOD)} {HOST}") == "16 14"


GRPC_CLIENT = r"""
import grpc, os, queue, sys
target = sys.argv[1]
channel = grpc.secure_channel(target, grpc.ssl_channel_credentials()) if target.endswith("1") else grpc.insecure_channel(target)
login = [("authorization", "Bearer " + os.environ.get("KEY", "none"))]
for method, request in [("Echo/WhoAmI", b""), ("Echo/WhoAmI", b"gzip"), ("Echo/Fail", b""), ("Admin/WhoAmI", b"")]:
    try:
        reply, call = channel.unary_unary("/lab." + method).with_call(request, metadata=login, timeout=20)
        print(*set(reply.decode().split("Bearer ")[1:]), dict(call.trailing_metadata())["echo"])
    except grpc.RpcError as error:
        print(error.code().name, error.details())
# Each message waits for the answer to the last, so one that was held back would hang.
said = queue.Queue()
answers = channel.stream_stream("/lab.Echo/Chat")(iter(said.get, None), timeout=20)
print(*(said.put(word) or next(answers).decode() for word in [b"one", b"two"]))
said.put(None)
print(list(answers), answers.code().name)
"""


@pytest.mark.parametrize("port", [50051, 50052], ids=["tls", "plain"])
def test_grpc_takes_method_rules_and_a_secret(cordon, policy, port):
    serve(cordon, "/usr/bin/python3", TOP / "tests/mocks/grpc_echo.py")
    secret, echo = (", secret.env = 'KEY'", "*" * len(SECRET)) if port == 50051 else ("", "none")
    flags = policy(f"allow = [{{ host = '{HOST}:{port}', paths = '/lab.Echo/*'{secret} }}]")
    result = cordon(
        "run",
        *flags,
        "--",
        "/usr/bin/python3",
        "-c",
        GRPC_CLIENT,
        f"{HOST}:{port}",
        env={"KEY": SECRET},
        check=True,
    )
    plain, compressed, failed, refused, chat, end = result.stdout.splitlines()
    assert plain == compressed == f"{echo} Bearer {echo}"
    assert (failed, chat, end) == ("NOT_FOUND no such thing", "ONE TWO", "[] OK")
    assert refused.startswith(f"PERMISSION_DENIED cordon: {HOST}: its rule")
