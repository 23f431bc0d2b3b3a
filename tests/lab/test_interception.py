"""Methods, paths, and secrets for any API."""

import json

import pytest

from harness import LAB, read_line

SECRET = "tracker-0123456789abcdef"
WITH_SECRET = {"TRACKER": SECRET}
BEARER = '-H "Authorization: Bearer $TRACKER"'


@pytest.fixture
def tracker(cordon, policy):
    rules = """
        [[allow]]
        host = "tracker.example.org"
        secret = { env = "TRACKER" }
        [[allow]]
        host = "keyed.example.org"
        secret = { env = "TRACKER" }
        header = "X-Api-Key"
        placeholder = "KEYED"
        [[allow]]
        host = "example.org"
    """
    return cordon.live(*policy(rules), env=WITH_SECRET)


def test_methods_and_paths_are_judged_as_the_server_will_read_them(cordon, policy, ledger):
    run = cordon.live(
        *policy("[[allow]]\nhost = 'example.org'\nmethods = ['get']\npaths = ['/api/issues/**']")
    )

    def status(path, options=""):
        return run.sh(
            f"curl -so /dev/null -w %{{http_code}} --path-as-is {options} 'https://example.org{path}'"
        )

    for path in ["/admin", "/api/issuesx", "/api/issues/../admin", "/api/issues/%2e%2e/admin", "/api/issues/..%2fadmin",
                 "/api/issues/..;/admin", "/api/issues/%252e%252e/admin", "/api/issues/..%5cadmin", "/api/issues/1?_method=DELETE"]:  # fmt: skip
        assert status(path) == "403", path
    for options in [
        "-X DELETE",
        "-H 'X-HTTP-Method-Override: PUT'",
        "-H 'Host: other.example.org'",
        "-H 'X-Original-URL: /admin'",
    ]:
        assert status("/api/issues/1", options) == "403", options
    assert "allows only GET of /api/issues/**" in run.sh("curl -s http://example.org/admin")
    assert ledger.requests == []
    assert [status(path) for path in ["/api/issues", "/x/../api/%69ssues/a%2fb?q=../.."]] == ["200", "200"]
    assert [request["path"] for request in ledger.requests] == ["/api/issues", "/api/issues/a%2fb?q=../.."]


def test_the_authority_is_constrained_and_its_key_stays_outside(tracker):
    shown = tracker.sh("openssl crl2pkcs7 -nocrl -certfile $SSL_CERT_FILE | openssl pkcs7 -print_certs -text")
    constraints = shown.split("Name Constraints: critical")[1].split("Signature")[0].split()
    assert constraints == [
        "Permitted:",
        "DNS:keyed.example.org",
        "DNS:tracker.example.org",
        "IP:0.0.0.0/255.255.255.255",
    ]
    assert tracker.sh("grep -rl 'PRIVATE KEY' /home /etc /tmp /run") == ""


def test_a_placeholder_is_swapped_in_its_header_for_its_host_alone(tracker, ledger):
    placeholder = tracker.sh("echo $TRACKER")
    assert SECRET not in tracker.sh("env")
    for options in [BEARER, '-u "me:$TRACKER"', '-u "$TRACKER:"', '-H "X-Api-Key: $TRACKER" -d "$TRACKER"']:
        tracker.sh(f"curl {options} https://tracker.example.org/?$TRACKER")
    tracker.sh('curl -H "X-Api-Key: $KEYED" -H "Authorization: $KEYED" https://keyed.example.org')
    tracker.sh(f"curl {BEARER} --location-trusted https://tracker.example.org/redirect?https://example.org/")
    bearer, password, user, elsewhere, keyed, _, redirected = ledger.requests
    assert (bearer["headers"]["authorization"], bearer["path"]) == (f"Bearer {SECRET}", f"/?{placeholder}")
    assert password["headers"]["authorization"] == user["headers"]["authorization"] == f"Bearer {SECRET}"
    assert elsewhere["headers"]["x-api-key"] == placeholder
    assert (keyed["headers"]["x-api-key"], keyed["headers"]["authorization"][:7]) == (SECRET, "cordon_")
    assert (redirected["host"], redirected["headers"]["authorization"]) == (
        "example.org",
        f"Bearer {placeholder}",
    )


def test_a_secret_never_goes_unencrypted_or_to_an_unverified_server(cordon, tracker, policy, ledger):
    assert "would go unencrypted" in tracker.sh(f"curl {BEARER} http://tracker.example.org")
    flags = policy("[[allow]]\nhost = 'wrong-name.test'\nsecret = { env = 'TRACKER' }")
    assert (
        "not trusted" in cordon.sh(f"curl {BEARER} https://wrong-name.test", *flags, env=WITH_SECRET).stdout
    )
    assert ledger.requests == []


@pytest.mark.parametrize("path", ["echo", "echo-gzip", "echo-bytewise"])
def test_an_echoed_secret_is_masked(tracker, path):
    for login in [BEARER, '-u "me:$TRACKER"']:
        shown = tracker.sh(f"curl -si --compressed -r 0-9 {login} https://tracker.example.org/{path}")
        head, body = shown.split("\r\n\r\n")
        headers = json.loads(body)["headers"]
        assert (set(headers["Authorization"].split()[1]), "Range" in headers) == ({"*"}, False)
        assert SECRET not in head
        assert "cookie" not in head.lower()


def test_a_reply_that_cannot_be_masked_is_withheld(tracker):
    assert "an encoding that was not offered" in tracker.sh(
        f"curl -s {BEARER} https://tracker.example.org/echo-brotli"
    )
    assert "Set-Cookie: a=b" in tracker.sh(
        "curl -si http://example.org/echo"
    )  # With no secret, nothing is changed.


WEBSOCKET = r"""
import os, socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("tracker.example.org", 443)), server_hostname="tracker.example.org")
s.sendall(("GET /websocket HTTP/1.1\r\nHost: tracker.example.org\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
           "Sec-WebSocket-Key: a2V5\r\nAuthorization: Bearer %s\r\n\r\n" % os.environ["TRACKER"]).encode())
f = s.makefile("rb")
while f.readline().strip(): pass
def message():
    flags, size = f.read(2)
    return f.read(size) + (b"" if flags & 0x80 else message())
print(message().decode())
s.sendall(b"\x81\x84\0\0\0\0ping")
print(message().decode())
"""


def test_a_websocket_passes_with_the_secret_masked_across_frames(tracker):
    first, second = tracker.sh(f"python3 -c '{WEBSOCKET}'").splitlines()
    assert (json.loads(first)["headers"]["Authorization"], second) == ("Bearer " + "*" * len(SECRET), "ping")


def test_a_stream_is_not_held_back(tracker):
    tracker.send(f"curl -sN https://tracker.example.org/stream?go-{tracker.id}")
    assert read_line(tracker.process.stdout) == "data: first"
    (LAB / f"go-{tracker.id}").touch()
    assert read_line(tracker.process.stdout) == "data: last"
