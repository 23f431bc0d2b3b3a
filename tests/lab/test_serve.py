"""The server's keys, tenants and limits."""

import json
import re
import ssl
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KEY, TOP, call, eventually
from llm import MESSAGE, curl
from served import Box, Server, Tenant

ECHO = """python3 -c "
import socket
peer = socket.create_server(('127.0.0.1', 8000)).accept()[0]
head = peer.recv(9999)
peer.sendall(b'HTTP/1.1 101 Go\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n\\r\\n')
peer.sendall(peer.recv(99) + head)" >/dev/null 2>&1 &
until grep -q :1F40 /proc/net/tcp; do sleep 0.05; done"""


def routes():
    """Each of the server's, from its source, so that a new one cannot go untried."""
    sources = "".join(file.read_text() for file in (TOP / "server/api").glob("*_routes.cpp"))
    return re.findall(r'\{"(GET|POST|PUT|PATCH|DELETE) (/\S+)",', sources)


def test_with_no_configuration_it_prints_a_key_that_has_no_network(server):
    assert list(server.printed) == ["E2B_API_KEY", "E2B_API_URL", "E2B_SANDBOX_URL"]
    first = Tenant(server, server.printed["E2B_API_KEY"])
    box = first.create(allow_internet_access=True, envVars={"MINE": "a-secret-of-mine"})
    assert box.sh("curl -s https://example.org; echo $? $ANTHROPIC_API_KEY") == "6"
    stored = call(
        "grep", "-rlF", "-e", first.key, "-e", box.fields["envdAccessToken"], server.folder, check=False
    )
    assert (stored.stdout, "a-secret-of-mine" in server.log.read_text()) == ("", False)
    assert server.request("GET", "/health").status == 204
    for method, path in routes():
        assert server.request(method, path.replace("*", box.id), {}, {"X-API-Key": "e2b_0"}).status == 401, (
            path
        )
    assert (
        server.request("GET", "/v2/sandboxes", None, {"X-API-Key": first.key, "Origin": "http://a.b"}).status
        == 403
    )
    assert (
        first("POST", "/secrets", {}).status == first("POST", "/sandboxes", {"iam": {"a": 1}}).status == 501
    )
    assert first("POST", "/sandboxes", {"timeout": "soon"}).json == {
        "code": 400,
        "message": "timeout must be a whole number, 0 or more",
    }
    assert first("POST", "/sandboxes", b" " * (5 << 20)).status == 413

    server.user("key", "rm", "first", check=True)
    assert (first("GET", "/v2/sandboxes").status, box.envd("GET", "/health").status) == (401, 502)
    eventually(lambda: box.id not in [run["name"] for run in server.user.ps()])


def test_two_tenants_get_nothing_of_each_other(server):
    alice, bob = server.tenant("alice"), server.tenant("bob")
    volume = alice("POST", "/volumes", {"name": "data"}).json
    box = alice.create(metadata={"of": "alice"}, volumeMounts=[{"name": "data", "path": "/data"}])
    box.sh("echo mine > note; (python3 -m http.server 8000 >/dev/null 2>&1 &)")
    snapshot = alice("POST", f"/sandboxes/{box.id}/snapshots", {"name": "saved"}).json["snapshotID"]
    build = alice("POST", "/v3/templates", {"name": "built"}).json
    session = server.request("POST", "/mcp", {"id": 1, "method": "initialize"}, {"X-API-Key": alice.key})
    own = bob.create()
    own_volume = bob("POST", "/volumes", {"name": "own"}).json

    names = [box.id, snapshot, snapshot.split(":")[0], "saved", volume["volumeID"], build["templateID"]]
    body = {"target": "saved", "name": "saved", "tags": ["x"], "host": "example.org"}
    headers = {"X-API-Key": bob.key, "Authorization": f"Bearer {own_volume['token']}"}
    for method, path in routes():
        if "*" not in path or path.endswith("/files/*"):  # An upload belongs to the key, and to no template.
            continue
        for name in names:
            theirs = path.replace("*", name, 1).replace("*", build["buildID"])
            assert server.request(method, theirs + "?path=/", body, headers).status in (401, 404), (
                method,
                theirs,
            )
    for method, path in [("POST", "/templates/tags"), ("DELETE", "/templates/tags")]:
        assert bob(method, path, body).status == 404
    for fields in [
        {"templateID": snapshot},
        {"templateID": "saved"},
        {"volumeMounts": [{"name": "data", "path": "/d"}]},
    ]:
        assert bob("POST", "/v2/sandboxes", fields).status == 404
    for path in ["/v2/sandboxes", "/sandboxes", "/snapshots", "/templates", "/volumes", "/cordon/v1/metrics"]:
        assert not any(name.encode() in bob("GET", path).body for name in names)
    in_session = headers | {"Mcp-Session-Id": session.headers["Mcp-Session-Id"]}
    assert [
        server.request(method, "/mcp", {"id": 1, "method": "ping"}, in_session).status
        for method in ("POST", "DELETE")
    ] == [404, 404]

    assert box.envd("GET", "/files?path=note", token=own.fields["envdAccessToken"]).status == 502
    host = f"8000-{box.id}.{box.fields['domain']}"
    eventually(lambda: server.request("GET", "/note", None, {"Host": host}).body == b"mine\n")
    tokens = {"E2B-Traffic-Access-Token": own.fields["trafficAccessToken"], "X-API-Key": bob.key}
    for other in [
        f"8000-{box.id}.localhost",
        f"8000-{box.id}.{own.fields['domain']}",
        host.replace("8000", "49983"),
    ]:
        assert server.request("GET", "/files?path=note", None, tokens | {"Host": other}).status == 502
    assert server.request("GET", "/v2/sandboxes", None, {"Host": host, "X-API-Key": alice.key}).status == 404
    assert (
        own.sh(
            f"curl -sm 3 $CORDON_GATEWAY/ >/dev/null; curl -sm 3 {box.id}.run.cordon.internal:8000; echo $?"
        )
        == "6"
    )
    assert (box.sh("cat note"), len(alice("GET", "/snapshots").json)) == ("mine", 1)


@pytest.mark.parametrize(
    "name", ["/etc", "../etc", "oci:/etc", "docker.io/a/b.tar", "docker.io/../../etc", "10.9.0.10/a"]
)
def test_no_request_names_a_host_path_or_a_registry_of_its_own(server, name):
    tenant = server.tenant("app", "--pull", "docker.io/*")
    assert tenant("POST", "/v2/sandboxes", {"templateID": name}).status in (403, 404)


def test_a_keys_sandboxes_share_its_budget_and_its_ceilings(server, ledger):
    tenant = server.tenant(
        "app", "--llm", "anthropic", "--total-budget", "0.5", "--max-live", 3, "--timeout", "10m"
    )
    boxes = [tenant.create() for _ in range(3)]
    over = tenant("POST", "/v2/sandboxes", {})
    assert (over.status, over.headers["Retry-After"]) == (429, "1")
    assert tenant("POST", f"/sandboxes/{boxes[0].id}/timeout", {"timeout": 601}).status == 400
    assert KEY not in boxes[0].sh("env")

    spend = curl(body=MESSAGE | {"max_tokens": 8000}, greedy=True, delay=0.1, options="-o /dev/null")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda box: box.sh(f"for n in $(seq 8); do {spend} & done; wait"), boxes))
    for box in boxes:
        tenant("DELETE", f"/sandboxes/{box.id}")
    reports = [tenant("GET", f"/cordon/v1/sandboxes/{box.id}/report").json for box in boxes]
    assert sum(report["calls"] for report in reports) == len(ledger.entries("llm"))
    assert 0.4 < sum(report["usd"] for report in reports) <= 0.501
    assert "--total-budget" in tenant.create().sh(curl(body=MESSAGE | {"max_tokens": 8000}))
    assert tenant.create(allow_internet_access=False).sh("echo ${ANTHROPIC_API_KEY:-none}") == "none"

    slow = server.tenant("slow", "--rate", 2)
    assert 429 in [slow("GET", "/volumes").status for _ in range(6)]


def test_a_tenant_approves_what_its_key_asks_about_and_reads_the_record(server, policy):
    tenant = server.tenant("app", *policy("[[allow]]\nhost = 'example.org'\nask = true"))
    box = tenant.create()
    own = f"/cordon/v1/sandboxes/{box.id}"
    with ThreadPoolExecutor() as pool:
        followed = pool.submit(tenant, "GET", f"{own}/record?follow=true")
        held = pool.submit(box.sh, "curl -so /dev/null -w '%{http_code}' https://example.org")
        assert eventually(lambda: tenant("GET", f"{own}/approvals").json) == ["example.org"]
        assert tenant("POST", f"{own}/grants", {"host": "github.com"}).status == 403
        assert tenant("POST", f"{own}/grants", {"host": "example.org"}).json == ["example.org:80,443"]
        assert (held.result(), tenant("DELETE", f"{own}/grants").json) == ("200", [])
        tenant("DELETE", f"/sandboxes/{box.id}")
        lines = [json.loads(line) for line in followed.result().body.splitlines()]
    assert ("policy" in lines[0], "example.org" in str(lines), lines[-1]["kind"]) == (False, True, "seal")

    described = tenant("GET", "/cordon/v1/openapi.json").json["paths"]
    assert {
        (method.upper(), path.replace("{id}", "*")) for path in described for method in described[path]
    } == {(method, path) for method, path in routes() if re.match("/cordon/v1/(sandboxes|metrics)", path)}
    call("promtool", "check", "metrics", input=tenant("GET", "/cordon/v1/metrics").body.decode())


def test_a_websocket_passes_without_the_tokens_and_slow_clients_cost_no_one(server):
    box = server.tenant("app").create()
    box.sh(ECHO)
    dawdlers = [server.connect() for _ in range(600)]
    for dawdler in dawdlers[-100:]:
        dawdler.sendall(b"GET / HTTP/1.1\r\nHost: ")
    token = box.fields["trafficAccessToken"]
    with server.connect() as peer:
        head = f"Host: 8000-{box.id}.localhost\r\nE2B-Traffic-Access-Token: {token}\r\nUpgrade: websocket\r\nConnection: Upgrade"
        peer.sendall(f"GET / HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert peer.recv(999).startswith(b"HTTP/1.1 101")
        peer.sendall(b"frame")
        echoed = peer.recv(9999)
    assert (echoed[:10], token.encode() in echoed) == (b"frameGET /", False)
    assert dawdlers[0].recv(1) == b""
    for dawdler in dawdlers:
        dawdler.close()


def test_anything_but_loopback_needs_tls(cordon, folder):
    server = Server(cordon, folder)
    assert "--tls-cert" in server.user("serve", "--listen", "203.0.113.1:4980").stderr
    names = ["-subj", "/CN=lab", "-addext", "subjectAltName=IP:203.0.113.1"]
    call(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-keyout",
        "key",
        "-out",
        "cert",
        *names,
        cwd=folder,
    )
    for name in ("key", "cert"):
        (folder / name).chmod(0o644)
    server.start("--tls-cert", folder / "cert", "--tls-key", folder / "key", address="203.0.113.1")
    try:
        request = urllib.request.Request(f"{server.printed['E2B_API_URL']}/volumes")
        request.add_header("X-API-Key", server.printed["E2B_API_KEY"])
        with urllib.request.urlopen(
            request, context=ssl.create_default_context(cafile=folder / "cert")
        ) as reply:
            assert (reply.url[:8], json.load(reply)) == ("https://", [])
    finally:
        server.kill()


def survive_the_server(server, count):
    tenant = server.tenant("app", "--max-live", count + 1, "--pids", 64)

    def start(number):
        box = tenant.create(timeout=1800)
        box.sh(f"echo {number} > note; sleep 9999 &")
        return box

    with ThreadPoolExecutor(4) as pool:
        boxes = list(pool.map(start, range(count)))
        assert tenant("POST", f"/sandboxes/{boxes[0].id}/pause", {}).status == 204
        short = tenant.create(timeout=1)
        server.kill()
        time.sleep(1.5)
        server.start()
        assert tenant("GET", f"/sandboxes/{short.id}").status == 404
        assert len(tenant("GET", "/v2/sandboxes?limit=1000").json) == count
        boxes[0] = Box(server, tenant("POST", f"/v2/sandboxes/{boxes[0].id}/connect", {}).json)
        found = list(pool.map(lambda box: box.sh("cat note; pgrep -c sleep"), boxes))
        assert found == [f"{number}\n1" for number in range(count)]
        assert set(pool.map(lambda box: tenant("DELETE", f"/sandboxes/{box.id}").status, boxes)) == {204}


def test_sandboxes_live_through_a_sigkill_of_the_server(server):
    survive_the_server(server, 12)


def test_what_would_widen_or_be_passed_over_is_refused(server, policy):
    tenant = server.tenant("app", "--max-stored", 2, *policy("[[allow]]\nhost = '*.example.org'\nuses = 1"))
    twice = {"allowOut": ["a.example.org", "b.example.org"], "denyOut": ["0.0.0.0/0"]}
    assert tenant("POST", "/v2/sandboxes", {"network": twice}).status == 403
    assert tenant("POST", "/v2/sandboxes", {"network": {"allow_internet_access": False}}).status == 501
    volume = tenant("POST", "/volumes", {"name": "data"}).json["volumeID"]
    mounts = [{"name": "data", "path": path} for path in ("/a", "/b")]
    assert tenant("POST", "/v2/sandboxes", {"volumeMounts": mounts}).status == 400
    box = tenant.create(volumeMounts=mounts[:1])
    assert tenant("PUT", f"/sandboxes/{box.id}/network", {"allowPublicTraffic": False}).status == 501
    resumes = [tenant("POST", f"/sandboxes/{box.id}/resume", {"autoPause": on}) for on in (False, True)]
    assert [answer.status for answer in resumes] == [200, 501]

    with ThreadPoolExecutor() as pool:
        saves = list(pool.map(lambda _: tenant("POST", f"/sandboxes/{box.id}/snapshots", {}), range(4)))
    assert sorted(save.status for save in saves) == [201, 201, 429, 429]
    assert (
        tenant("DELETE", f"/sandboxes/{box.id}").status
        == tenant("DELETE", f"/volumes/{volume}").status
        == 204
    )
    saved = tenant("GET", "/snapshots").json[0]["snapshotID"]
    assert tenant("POST", "/v2/sandboxes", {"templateID": saved}).status == 404

    server.kill()
    (server.state / f"sandboxes/{box.id}.json").write_text("")  # As a power cut can leave it.
    assert server.start().request("GET", "/health").status == 204
