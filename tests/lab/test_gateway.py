"""P1: the relay, and the swap of the token for the key."""

import json
import re

import pytest

from harness import KEY, LAB, eventually, read_line, status_of
from llm import MESSAGE, ask, curl
from mocks import anthropic
from mocks.web import Server

STREAM = MESSAGE | {"stream": True}


@pytest.fixture
def run(cordon):
    return cordon.live("--llm", "anthropic")


def test_the_token_is_swapped_for_the_key(run, ledger):
    token = run.sh("echo $ANTHROPIC_API_KEY")
    assert re.fullmatch("sk-ant-[0-9a-f]{64}", token)
    headers = (
        "-H 'anthropic-beta: b1' -H 'Cookie: c' -H 'Host: evil.test' -H 'X-HTTP-Method-Override: DELETE'"
    )
    assert ask(run, "/v1/messages?beta=true", options=headers).status == 200
    assert ask(run, auth="Authorization: Bearer $ANTHROPIC_API_KEY").status == 200

    first, second = ledger.requests
    assert (first["host"], first["path"]) == ("api.anthropic.com", "/v1/messages?beta=true")
    assert (first["headers"]["x-api-key"], first["headers"]["anthropic-beta"]) == (KEY, "b1")
    assert not {"cookie", "x-http-method-override"} & set(first["headers"])
    assert token not in json.dumps([first, second])
    assert first["client_port"] == second["client_port"]  # The upstream connection was kept.


def test_a_wrong_or_missing_token_gets_401_and_nothing_is_forwarded(cordon, run, ledger):
    siblings = cordon.live("--llm", "anthropic").sh("echo $ANTHROPIC_API_KEY")
    for auth in ["x-api-key:", "x-api-key;", "x-api-key: ${ANTHROPIC_API_KEY%?}", f"x-api-key: {siblings}"]:
        answer = ask(run, auth=auth)
        assert (answer.status, answer.error["type"]) == (401, "authentication_error")
    assert ledger.requests == []
    assert "POST /v1/messages (4 times): the token is wrong or missing" in run.end()


def test_only_known_paths_get_the_key(run, ledger):
    for path in [
        "/v1/files",
        "/v1/messages/batches",
        "/v1/messages/../files",
        "/v1/%6dessages",
        "//v1/messages",
        "",
    ]:
        assert ask(run, path).status == 403, path
    assert ask(run, options="-X DELETE").status == 403
    assert ledger.requests == []
    assert (
        ask(run, "/v1/messages/count_tokens").status
        == ask(run, "/v1/models?limit=9", body=None).status
        == 200
    )


@pytest.mark.parametrize("body", [MESSAGE, STREAM], ids=["plain", "streamed"])
def test_an_echoed_key_is_masked(run, body):
    answer = ask(run, body=body, echo_key=True)
    assert f"Your key is {'*' * len(KEY)}." in answer.body
    assert f"x-echo: {'*' * len(KEY)}" in answer.headers


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        ("self-signed.test", "self-signed"),
        ("wrong-name.test", "hostname mismatch"),
        ("nowhere.invalid", "does not resolve"),
    ],
)
def test_the_key_goes_only_to_a_verified_server(cordon, ledger, host, cause):
    run = cordon.live("--llm", "anthropic", env={"ANTHROPIC_BASE_URL": f"https://{host}"})
    answer = ask(run)
    assert (answer.status, ledger.requests) == (502, [])
    assert cause in answer.error["message"]
    assert cause in run.end()


def test_without_ssl_cert_file_the_hosts_store_decides(cordon, ledger):
    assert ask(cordon.live("--llm", "anthropic", env={"SSL_CERT_FILE": ""})).status == 502
    assert ledger.requests == []


def test_plain_http_is_for_loopback_alone(cordon):
    assert (
        "unencrypted"
        in cordon.sh(
            "true", "--llm", "anthropic", env={"ANTHROPIC_BASE_URL": "http://api.anthropic.com"}
        ).stderr
    )
    with Server(("127.0.0.1", 0), lambda _: anthropic.serve, tls=False) as server:
        server.start()
        upstream = f"http://localhost:{server.server_address[1]}/base"
        assert ask(cordon.live("--llm", "anthropic", env={"ANTHROPIC_BASE_URL": upstream})).status == 200
        server.shutdown()


def test_each_event_arrives_as_it_is_sent(run, folder):
    run.send(curl(body=STREAM, gate=f"{folder.name}/go"))
    assert read_line(run.process.stdout, seconds=30) == "event: message_start"  # The mock is still waiting.
    (folder / "go").touch()
    while read_line(run.process.stdout) != "event: message_stop":
        pass


def test_slow_headers_and_long_pauses_are_waited_for(run):
    slow, paused = curl(delay=40), curl(body=STREAM, pause=45)
    output = run.sh(f"{slow} -o /tmp/slow & {paused} -o /tmp/paused; wait; cat /tmp/slow /tmp/paused")
    assert output.count("Hello from the mock provider.") == 2
    assert "message_stop" in output


@pytest.mark.parametrize("protocol", ["--http1.1", "--http1.0"])
def test_a_cut_stream_is_visibly_an_error(run, protocol):
    run.sh(curl(body=STREAM, cut_after=2, options=protocol))
    assert run.status in (18, 56)  # A partial transfer, or a reset.
    assert "api.anthropic.com" in run.end()


def test_only_encodings_that_can_be_read_are_offered_or_relayed(run, ledger):
    answer = ask(run, "/v1/messages/count_tokens", options="-H 'Accept-Encoding: br'")
    assert "content-encoding" not in answer.headers
    assert json.loads(answer.body)["input_tokens"] > 0
    assert ledger.requests[0]["headers"]["accept-encoding"] == "identity"
    assert ask(run, encoding="br").status == 502


def test_a_reader_that_stalls_holds_the_upstream_back(run, ledger):
    flood = curl(body=STREAM, text="x" * 30_000, repeat=4000)
    assert int(run.sh(f"{flood} | (sleep 1.5; wc -c)")) > 120_000_000
    assert int(status_of(run.gateway_pid)["VmHWM"].split()[0]) < 32 * 1024


def test_a_client_that_leaves_ends_the_upstream_call(cordon, run):
    run.sh(curl(body=STREAM, gate="never", options="-m 1"))
    eventually(
        lambda: f"pid={run.gateway_pid}," not in cordon.host("ss", "-Htnp", "state", "established").stdout
    )
    assert not (LAB / "never").exists()


def test_requests_are_bounded(run, ledger):
    run.sh("head -c 33M /dev/zero > /tmp/big; printf 'X: %070000d' 0 > /tmp/header")
    status = "-o /dev/null -w '%{http_code}'"
    assert run.sh(curl(body="@/tmp/big", options=status)) == "413"
    assert run.sh(curl(body="@/tmp/big", options=f"{status} -H 'Transfer-Encoding: chunked'")) == "413"
    assert run.sh(curl(options=f"{status} -H @/tmp/header")) == "431"
    assert ledger.requests == []
    assert ask(run, options="-H 'Transfer-Encoding: chunked'").status == 200


def test_connections_are_bounded_and_the_gateway_recovers(run):
    program = f"""
import socket
def answers(connection):
    try:
        connection.sendall(b"GET / HTTP/1.1\\r\\n\\r\\n")
        return bool(connection.recv(999))
    except OSError:
        return False
held = [socket.socket() for _ in range(300)]
print(sum(c.connect_ex(("{run.gateway_address}", {run.gateway_port})) == 0 and answers(c) for c in held))
"""
    assert run.sh(f"python3 -c '{program}'") == "256"
    eventually(lambda: run.sh("curl -s $CORDON_GATEWAY"))


@pytest.mark.parametrize("source", ["{ file = 'key' }", "{ command = ['cat', 'key'] }", "{ env = 'OTHER' }"])
def test_each_source_of_a_secret(cordon, folder, source):
    (folder / "key").write_text(f"\ufeff{KEY}\r\n")
    (folder / "p.toml").write_text(f"[llm.anthropic]\nsecret = {source}")
    env = {"ANTHROPIC_API_KEY": None, "OTHER": KEY}
    assert "Hello" in cordon.sh(curl(), "--policy", "p.toml", cwd=folder, env=env).stdout
