"""Nothing that an agent can observe depends on a secret, and nothing is open to others by default."""

import base64
import json
import os
import pty
import random
import socket
import string
import subprocess

import pytest

from harness import call, eventually
from llm import ask
from test_egress import host_service, serve_inside  # noqa: F401

# Asks a host to reflect two pieces, and prints the reply as it was framed. The second piece is released only
# once the first has come, so the framing does not depend on timing.
OBSERVER = r"""
import json, os, socket, ssl, sys, urllib.request, uuid
import h2.connection, h2.events

host, path = sys.argv[1:3]
headers = {"authorization": "Bearer " + os.environ.get("ANTHROPIC_API_KEY", os.environ.get("KEY", ""))}

def connect(protocol):
    context.set_alpn_protocols([protocol])
    return context.wrap_socket(socket.create_connection((host, 443)), server_hostname=host)

def over_http1(body):
    with connect("http/1.1") as tls, tls.makefile("rb") as reply:
        fields = headers | {"host": host, "content-length": len(body)}
        tls.sendall(f"POST {path} HTTP/1.1\r\n{''.join(f'{k}: {v}' + chr(13) + chr(10) for k, v in fields.items())}\r\n".encode() + body)
        head = list(iter(reply.readline, b"\r\n"))
        while size := int(reply.readline(), 16):
            yield b"".join(head) + reply.read(size + 2)

def over_http2(body):
    with connect("h2") as tls:
        session = h2.connection.H2Connection()
        session.initiate_connection()
        session.send_headers(1, [(":method", "POST"), (":scheme", "https"), (":authority", host), (":path", path), *headers.items()])
        session.send_data(1, body, end_stream=True)
        while True:
            tls.sendall(session.data_to_send())
            for event in session.receive_data(tls.recv(65536)):
                if isinstance(event, h2.events.DataReceived):
                    yield event.data
                if isinstance(event, h2.events.StreamEnded):
                    return

context = ssl.create_default_context()
for pieces in json.load(sys.stdin):
    for fetch in [over_http1, over_http2]:
        metadata = {"id": str(uuid.uuid4()), "pieces": pieces}
        frames = fetch(json.dumps({"model": "m", "max_tokens": 1, "metadata": metadata}).encode())
        first = next(frames)
        urllib.request.urlopen("http://example.org/release?" + metadata["id"]).read()
        print([first, *frames])
"""
DOORS = {
    "model": (
        "llm.anthropic = { upstream = 'https://mirror.example.org', secret = { env = 'KEY' } }",
        "/v1/messages",
    ),
    "git": (
        "git = [{ url = 'https://mirror.example.org/a/b', secret = { env = 'KEY' } }]",
        "/a/b/git-upload-pack",
    ),
    "rule": ("allow = [{ host = 'mirror.example.org', secret = { env = 'KEY' } }]", "/"),
}


def guesses(dice, secrets):
    """Text that ends its first piece in a part of a secret, or of its base64, as an attack would."""
    forms = [
        *secrets,
        *(base64.b64encode(f"x-access-token:{secret}".encode()).decode() for secret in secrets),
    ]
    for _ in range(40):
        form = dice.choice(forms)
        padding = "".join(dice.choices('ab "}\n\xff', k=dice.randrange(2000)))
        yield [
            "start\n" + padding + form[: dice.randrange(1, len(form) - 6)],
            dice.choice(["#", " ", "\n"]) + "rest",
        ]


@pytest.mark.parametrize("door", DOORS)
def test_two_runs_that_differ_only_in_the_secret_see_the_same(cordon, policy, door):
    rules, path = DOORS[door]
    dice = random.Random(door)
    secrets = [
        "sk-" + "".join(dice.choices(string.ascii_letters + string.digits, k=size)) for size in (40, 61)
    ]
    cases = [*guesses(dice, secrets), ["start\n" + secrets[0][:20], secrets[0][20:]]]

    def observe(secret):
        flags = *policy(rules), "--allow", "example.org"
        command = "--", "/usr/bin/python3", "-c", OBSERVER, "mirror.example.org", path
        return cordon(
            "run", *flags, *command, input=json.dumps(cases), env={"KEY": secret}, check=True
        ).stdout.splitlines()

    first, second = map(observe, secrets)
    assert len(first) == 2 * len(cases)
    assert first[:-2] == second[:-2]
    # The control: the last case is the whole of the first secret.
    assert (
        ["*" * 43 in line for line in first[-2:]]
        == [secrets[0] in line for line in second[-2:]]
        == [True, True]
    )


@pytest.mark.parametrize(
    ("form", "sent"),
    [
        ("", "Bearer s3cret-0123456789"),
        ("scheme = 'token'", "token s3cret-0123456789"),
        ("scheme = 'none'", "s3cret-0123456789"),
        ("scheme = 'basic'", "Basic " + base64.b64encode(b"s3cret-0123456789:").decode()),
        ("scheme = 'Basic'\nusername = 'me'", "Basic " + base64.b64encode(b"me:s3cret-0123456789").decode()),
    ],
)
def test_the_rule_fixes_the_form_and_a_later_echo_of_it_is_masked(cordon, policy, ledger, form, sent):
    run = cordon.live(
        *policy(f"[[allow]]\nhost = 'example.org'\nsecret.env = 'KEY'\n{form}"),
        env={"KEY": "s3cret-0123456789"},
    )
    logins = [
        '-H "Authorization: Bearer $KEY"',
        '-H "Authorization: xxxxxxxxxx $KEY"',
        '-H "Authorization: $KEY"',
        '-u "pad:$KEY"',
        '-u "$KEY:"',
    ]
    for login in logins:
        echo = run.sh(
            f"curl -so /dev/null {login} https://example.org/recall; curl -s https://example.org/recall"
        )
        assert set(echo.split()[-1]) == {"*"}
    assert [request["headers"].get("authorization") for request in ledger.requests] == [sent, None] * len(
        logins
    )


def test_a_secret_stays_masked_once_its_rule_is_used_up(cordon, policy):
    flags = policy("allow = [{ host = 'example.org', secret.env = 'KEY', uses = 1 }, 'example.org']")
    script = 'curl -so /dev/null -H "Authorization: $KEY" https://example.org/recall; curl -s https://example.org/recall'
    assert cordon.sh(script, *flags, env={"KEY": "s3cret-0123456789"}).stdout == "Bearer " + "*" * 17


def test_a_rejected_secret_that_the_client_sent_in_another_form_gets_advice(cordon, policy):
    flags = policy("[[allow]]\nhost = 'example.org'\nsecret.env = 'KEY'")
    result = cordon.sh(
        'curl -u "me:$KEY" https://example.org/unauthorized', *flags, env={"KEY": "s3cret-0123456789"}
    )
    assert 'add scheme = "Basic" and the `username`' in result.stderr


def test_a_doors_secret_is_masked_in_what_a_rule_fetches_from_its_host(cordon, policy):
    flags = (
        *policy("git = [{ url = 'https://example.org/a/b', secret.env = 'GITHUB_TOKEN' }]"),
        "--allow",
        "example.org",
    )
    basic = base64.b64encode(f"x-access-token:{cordon.env['GITHUB_TOKEN']}".encode()).decode()
    call("curl", "-H", f"Authorization: {basic}", "https://example.org/recall")
    assert cordon.sh("curl -s https://example.org/recall", *flags).stdout == "*" * len(basic)


@pytest.mark.parametrize(
    ("upstream", "variable", "gets_key"),
    [
        ("https://llm.test", None, False),
        ("https://llm.test", "https://other.test", False),
        ("https://llm.test", "https://llm.test/v1", True),
        ("https://api.anthropic.com", "https://other.test", True),
    ],
)
def test_a_providers_default_key_goes_to_that_provider_alone(cordon, ledger, upstream, variable, gets_key):
    env = {"ANTHROPIC_BASE_URL": variable} if variable else {}
    run = cordon.live("--llm", f"anthropic={upstream}", env=env)
    ask(run)
    assert ["x-api-key" in request["headers"] for request in ledger.requests] == [gets_key]
    assert ("gets no key" in run.end()) == (not gets_key)


def test_a_server_on_loopback_gets_no_default_key(cordon):
    with socket.create_server(("127.0.0.1", 0)) as server:
        run = cordon.live("--llm", f"openai=http://localhost:{server.getsockname()[1]}/v1")
        run.send('curl -H "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/models')
        with server.accept()[0] as connection:
            request = connection.recv(9999).lower()
    assert (request.startswith(b"get /v1/models"), b"authorization" in request) == (True, False)


@pytest.mark.parametrize("to_all", [False, True])
def test_a_published_port_is_its_owners_unless_she_asks(cordon, to_all):
    alice, bob = cordon.as_user(2001), cordon.as_user(2002)
    run = alice.live("--publish", "3100:3000", *["--publish-to-all"] * to_all)
    serve_inside(run)
    by_run = "curl -s host.cordon.internal:3100", "--allow", "host.cordon.internal:3100"
    for user, expected in [(alice, "page\n"), (bob, "page\n" * to_all)]:
        assert (
            user.host("curl", "-s", "127.0.0.1:3100", check=False).stdout
            == user.sh(*by_run).stdout
            == expected
        )
    assert ("uid 2002 was refused" in run.end()) == (not to_all)


def test_a_request_from_a_socket_that_is_already_closed_is_not_taken_for_roots(cordon):
    run = cordon.as_user(2001).live("--publish", "3100:3000")
    run.sh("python3 -m http.server 3000 2>log >/dev/null &")
    eventually(lambda: run.sh("curl -s localhost:3000"))
    run.process.send_signal(19)
    cordon.as_user(2002).host("bash", "-c", r"printf 'GET /bob HTTP/1.0\r\n\r\n' > /dev/tcp/127.0.0.1/3100")
    run.process.send_signal(18)
    call("curl", "127.0.0.1:3100/root")
    log = run.sh("cat log")
    assert ("/root" in log, "/bob" in log) == (True, False)


def test_a_member_with_no_network_gets_none_from_a_run(cordon, host_service, ledger):  # noqa: F811
    member = cordon.as_user(2001)
    script = "curl -s host.cordon.internal:8000; curl -s https://example.org; dig +short +time=1 +tries=1 TXT example.org"
    flags = "--allow", "host.cordon.internal:8000", "--allow", "example.org"
    cut_off = cordon.as_user(2001)
    cut_off.prefix = ["unshare", "--net", *member.prefix]
    assert cut_off.sh(script, *flags).stdout == ""
    assert ledger.entries("dns") + ledger.entries("connection") == []
    assert "which you are not in" in cut_off.sh("true", "--direct", "203.0.113.10:7").stderr
    reached = member.sh(script, *flags).stdout
    assert all(text in reached for text in ["Directory listing", "hello from", "authSource"])


def test_a_firewall_rule_for_a_member_holds_for_their_runs(cordon, host_service):  # noqa: F811
    call(
        "nft",
        "table inet owners { chain out { type filter hook output priority 0; meta skuid 2001 tcp dport 8000 reject; }; }",
    )
    try:
        by_run = "curl -s host.cordon.internal:8000", "--allow", "host.cordon.internal:8000"
        assert [bool(cordon.as_user(uid).sh(*by_run).stdout) for uid in (2001, 2002)] == [False, True]
    finally:
        call("nft", "delete table inet owners")


def on_terminal(*arguments):
    terminal, its_end = pty.openpty()
    with subprocess.Popen(["cordon", *arguments], stdin=subprocess.DEVNULL, stdout=its_end, stderr=its_end):
        os.close(its_end)
        shown = b""
        while True:
            try:
                shown += os.read(terminal, 9999)
            except OSError:
                os.close(terminal)
                return shown


def test_the_clipboard_and_the_title_are_out_of_reach_live_and_in_the_log(cordon):
    script = r"printf 'a\033]52;c;cm0gLXJm\007b\033[21tc\033[1;31md\033[?1049h'"
    name = cordon("run", "-d", "--", "sh", "-c", script, check=True).stdout.strip()
    cordon("wait", name)
    box = cordon.live()
    for arguments in [
        ("run", "--", "sh", "-c", script),
        ("exec", box.id, "--", "sh", "-c", script),
        ("logs", name),
    ]:
        assert on_terminal(*arguments).startswith(b"abc\033[1;31md\033[?1049h"), arguments
    assert "\033]52" in cordon("logs", name).stdout  # A pipe gets the bytes as they are.
