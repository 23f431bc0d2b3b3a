"""With --allow HOST, every program reaches that host, and nothing else."""

import json
import subprocess
import textwrap
from pathlib import Path

import pytest

from harness import NPM, call, eventually, read_line, show_npm
from llm import curl
from mocks import registry
from mocks.lab import INTERNET

JAVA = """
class Get {
  public static void main(String[] url) throws Exception {
    System.out.write(new java.net.URL(url[0]).openStream().readAllBytes());
  }
}"""
GO = """package main
import ("io"; "net/http"; "os")
func main() { r, e := http.Get(os.Args[1]); if e != nil { panic(e) }; io.Copy(os.Stdout, r.Body) }"""
CLIENTS = {
    "curl": "curl -sS $URL",
    "python": "python3 -c 'import os, urllib.request as u; print(u.urlopen(os.environ[\"URL\"]).read().decode())'",
    "node": "/opt/node -e 'fetch(process.env.URL).then(r => r.text()).then(console.log)'",
    "java": "java -cp /clients Get $URL",
    "go": "/clients/get $URL",
}
NO_RULE = "no rule of the policy allows it; allow it with --allow"


@pytest.fixture(scope="session")
def clients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    (folder / "Get.java").write_text(JAVA)
    (folder / "get.go").write_text(GO)
    call("sh", "-ec", "javac Get.java; GOCACHE=$PWD/cache CGO_ENABLED=0 go build get.go", cwd=folder)
    return "--mount", f"{folder}:/clients", *show_npm()


def silent(ledger):
    return ledger.entries("dns") + ledger.entries("connection") + ledger.entries("datagram") == []


def names_looked_up(ledger):
    return {entry["name"] for entry in ledger.entries("dns")}


@pytest.mark.parametrize("rule", ["", "methods = ['GET']"], ids=["tunnelled", "intercepted"])
def test_unmodified_clients_reach_an_allowed_host_and_no_other(cordon, clients, policy, ledger, rule):
    run = cordon.live(*clients, *policy(f"[[allow]]\nhost = 'example.org'\n{rule}"))
    assert "proxy" not in run.sh("env").lower()
    for name, command in CLIENTS.items():
        # The resolver is given no time to wait, so a lookup that hung would not be called unknown.
        refused = run.sh(f"export URL=https://other.example.org; {command}")
        assert run.status != 0, name
        assert any(
            word in refused for word in ["resolve", "not known", "ENOTFOUND", "UnknownHost", "no such host"]
        )
    assert silent(ledger)
    for name, command in CLIENTS.items():
        assert "hello from example.org" in run.sh(f"export URL=https://example.org; {command}"), name
    issuer = run.sh("curl -sv https://example.org 2>&1 | grep issuer")
    assert ("Cordon CA for one run" if rule else "Cordon lab CA") in issuer
    assert f"{NO_RULE} other.example.org" in run.end()


@pytest.mark.parametrize("host", ["h{}.example.org", "example.tld{}"], ids=["one domain", "no common domain"])
def test_the_most_rules_that_a_policy_can_have_are_enforced(cordon, clients, policy, ledger, host):
    hosts = ["github.com", *map(host.format, range(9_998)), "last.example.org"]
    rules = "".join(f"[[allow]]\nhost = '{name}'\nmethods = ['GET', 'POST']\n" for name in hosts)
    run = cordon.live(*clients, *policy(rules))
    for name, command in CLIENTS.items():
        assert f"hello from {hosts[-1]}" in run.sh(f"export URL=https://{hosts[-1]}; {command}"), name
    clone = f"git clone -q https://me:{cordon.env['GITHUB_TOKEN']}@github.com/acme/widgets.git; ls widgets"
    assert run.sh(clone) == "file"
    assert "does not allow PUT /" in run.sh(f"curl -sX PUT https://{hosts[5_000]}")
    assert "Could not resolve" in run.sh(f"curl https://{host.format(9_999)}")
    assert "PUT" not in {request["method"] for request in ledger.requests}
    assert "at most 10000 rules" in cordon.sh("true", *policy(rules), "--deny", "a.test").stderr.replace(
        ",", ""
    )


def test_each_refusal_has_a_code_in_the_record_and_the_report(cordon, policy, folder, resolve):
    resolve("inner.example.org", "10.9.0.10")
    flags = policy("""
        deny = ["denied.example.org"]
        allow = [
            { host = "read.example.org", methods = "GET" },
            { host = "ask.example.org", ask = true, ask_timeout = "50ms" },
            { host = "later.example.org", from = "1h" },
            "inner.example.org",
            "gone.invalid",
        ]
        llm.anthropic.models = "claude-haiku-*"
        git = [{ url = "github.com/acme/widgets" }]
    """)
    call_model = '-H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/messages -d'
    commands = {
        "host_not_allowed": "curl other.example.org",
        "host_denied": "curl denied.example.org",
        "request_not_allowed": "curl -X PUT https://read.example.org",
        "ask_timed_out": "curl ask.example.org",
        "rule_inactive": "curl later.example.org",
        "private_address": "curl inner.example.org",
        "upstream_failed": "curl gone.invalid",
        "no_such_door": "curl $CORDON_GATEWAY/openai/v1/models",
        "bad_token": "curl $ANTHROPIC_BASE_URL/v1/models",
        "malformed_request": f"curl {call_model} nonsense",
        "model_not_allowed": f"""curl {call_model} '{{"model": "other", "max_tokens": 1}}'""",
        "repository_not_allowed": "git clone https://github.com/acme/other",
        "push_not_allowed": "git clone https://github.com/acme/widgets && git -C widgets push origin HEAD:x",
    }
    cordon.sh("; ".join(commands.values()), *flags, "--report", folder / "report.json")
    reported = json.loads((folder / "report.json").read_text())["refusals"]
    recorded = [line for line in cordon.record() if line["kind"] == "refusal"]
    for refusals in (reported, recorded):
        assert list(dict.fromkeys(refusal["code"] for refusal in refusals)) == list(commands)


@pytest.mark.parametrize("rule", ["", "paths = ['/acme/**']"], ids=["tunnelled", "intercepted"])
def test_git_by_itself(cordon, policy, rule):
    clone = "git clone -q https://me:$T@{}/acme/widgets.git; ls widgets"
    flags = *policy(f"[[allow]]\nhost = 'github.com'\n{rule}"), "--env", f"T={cordon.env['GITHUB_TOKEN']}"
    assert cordon.sh(clone.format("github.com"), *flags).stdout == "file\n"
    assert "Could not resolve host" in cordon.sh(clone.format("gitlab.test"), *flags).stderr


def test_npm_installs_a_scoped_package(cordon):
    script = (
        f"{NPM} install --no-audit --fetch-retries=0 --registry https://{registry.HOST}/open @acme/greet >&2"
    )
    script += " && /opt/node node_modules/@acme/greet"
    assert cordon.sh(script, *show_npm(), "--allow", registry.HOST).stdout == "hi\n"
    assert "ENOTFOUND" in cordon.sh(script, *show_npm(), "--allow", "example.org").stderr


def test_psql(cordon, folder):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    call("chown", "nobody", folder)
    as_nobody = [
        "ip",
        "netns",
        "exec",
        "internet",
        "setpriv",
        "--reuid=nobody",
        "--regid=nogroup",
        "--clear-groups",
    ]
    call(*as_nobody, programs / "initdb", "-NA", "trust", "-U", "lab", folder / "db", cwd=folder)
    (folder / "db/pg_hba.conf").write_text("host all all all trust")
    server = subprocess.Popen(
        [*as_nobody, programs / "postgres", "-D", folder / "db", "-h", INTERNET, "-k", folder], cwd=folder
    )
    try:
        eventually(lambda: call(programs / "pg_isready", "-h", INTERNET, check=False).returncode == 0)
        ask = f"{programs}/psql -h db.example.org -U lab postgres -Atc 'select 6 * 7'"
        assert cordon.sh(ask, "--allow", "db.example.org:5432").stdout == "42\n"
        assert "could not translate host name" in cordon.sh(ask).stderr
        assert f"{NO_RULE} db.example.org:5432" in cordon.sh(ask, "--allow", "db.example.org").stderr
    finally:
        server.terminate()
        server.wait()


TALK = """python3 -c 'import socket, sys
s = socket.create_connection((sys.argv[1], 7), 5); f = s.makefile()
print(f.readline(), end=""); s.sendall(b"ping\\n"); s.shutdown(1); print(f.read())'"""
SEND_UDP = """python3 -c 'import socket, sys
s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(1); s.sendto(b"ping", (sys.argv[1], 7)); print(s.recv(9))'"""


def test_a_server_that_speaks_first_and_a_client_that_half_closes(cordon):
    assert (
        cordon.sh(f"{TALK} echo.example.org", "--allow", "echo.example.org:7").stdout == "welcome\nping\n\n"
    )


def test_the_resolver_over_udp_and_tcp(cordon):
    run = cordon.live("--allow", "Example.ORG.")
    address = "11.99.0.128"
    assert (
        run.sh("dig +short example.org; dig +short +tcp EXAMPLE.org; dig +short AAAA example.org").split()
        == [address] * 2
    )
    assert "NXDOMAIN" in (refusal := run.sh("dig TXT secret.example.org"))
    assert NO_RULE in refusal


ON_ALLOWED = "--connect-to other.example.org::example.org:"
# What is tried, and the flags of its control.
ATTEMPTS = {
    "name": ("curl https://other.example.org", ["--allow", "other.example.org"]),
    "parent": ("curl https://many.example.org", ["--allow", "many.example.org"]),
    "suffix": ("curl https://example.org.example.org", ["--allow", "*.example.org"]),
    "port": ("curl https://example.org:8443", ["--allow", "example.org:8443"]),
    "sni": (f"curl {ON_ALLOWED} https://other.example.org", ["--allow", "other.example.org"]),
    "host": (f"curl -f {ON_ALLOWED} http://other.example.org", ["--allow", "other.example.org"]),
    "connect": ("curl -x $CORDON_GATEWAY https://other.example.org", ["--allow", "other.example.org"]),
    "absolute": ("curl -fx $CORDON_GATEWAY http://other.example.org", ["--allow", "other.example.org"]),
    "sni-in-connect": (
        f"curl -x $CORDON_GATEWAY {ON_ALLOWED} https://other.example.org",
        ["--allow", "other.example.org"],
    ),
    "address-in-connect": (f"curl -kx $CORDON_GATEWAY https://{INTERNET}", ["--allow", "*"]),
}


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_nothing_leaves_for_what_is_not_allowed(cordon, ledger, attempt):
    script, control = ATTEMPTS[attempt]
    allowed = ["--allow", "example.org", "--allow", "*.many.example.org"]
    result = cordon.sh(script, *allowed)
    assert (result.returncode != 0, ledger.requests) == (True, [])
    if attempt.startswith("sni") and "came late" in result.stderr:
        # After 100 ms without a hello, the gateway dials the allowed host, which may speak first.
        assert names_looked_up(ledger) == {"example.org"}
    else:
        assert (silent(ledger), NO_RULE in result.stderr) == (True, True)
    assert cordon.sh(script, *allowed, *control).returncode == 0
    assert ledger.requests


def test_each_request_on_a_plain_connection_is_judged(cordon, ledger):
    result = cordon.sh(
        "curl -s example.org --next -H 'Host: other.example.org' example.org", "--allow", "example.org"
    )
    assert result.stdout.startswith(f"hello from example.org\ncordon: other.example.org: {NO_RULE}")
    assert [request["host"] for request in ledger.requests] == ["example.org"]


def test_a_late_hello_for_another_host_is_cut(cordon, ledger):
    program = """import socket, ssl, sys, time
s = socket.create_connection(("example.org", 443)); time.sleep(0.5)
ssl.create_default_context().wrap_socket(s, server_hostname=sys.argv[1])"""
    run = cordon.live("--allow", "example.org")
    assert run.sh(f"python3 -c '{program}' example.org") == ""
    assert "Error" in run.sh(f"python3 -c '{program}' other.example.org")
    assert ("came late" in run.end(), names_looked_up(ledger)) == (True, {"example.org"})


@pytest.mark.parametrize("address", ["10.9.0.10", "::ffff:10.9.0.10"])
def test_a_changed_answer_cannot_lead_to_a_private_address(cordon, resolve, ledger, address):
    run = cordon.live("--allow", "example.org")
    assert run.sh("curl -s https://example.org") == "hello from example.org"
    resolve("example.org", address)
    assert run.sh("curl -s https://example.org") == ""
    assert "is private" in run.sh("curl -s http://example.org")
    assert len(ledger.entries("connection")) == 1
    assert (
        cordon.sh("curl -s https://example.org", "--allow-private", "example.org").stdout
        == "hello from example.org\n"
    )


@pytest.fixture
def host_service():
    """On every address of the lab's host."""
    program = "import http.server as h; s = h.HTTPServer(('', 8000), h.SimpleHTTPRequestHandler); print(flush=True); s.serve_forever()"
    service = subprocess.Popen(["python3", "-c", program], stdout=subprocess.PIPE, cwd="/usr")
    read_line(service.stdout)
    yield
    service.kill()
    service.communicate()


@pytest.mark.parametrize("address", ["203.0.113.1", "127.0.0.1"])
def test_the_hosts_own_addresses_are_private(cordon, resolve, host_service, address):
    resolve("example.org", address)
    assert (
        "is private or this host's"
        in cordon.sh("curl example.org:8000", "--allow", "example.org:8000").stdout
    )
    assert (
        "Directory listing"
        in cordon.sh("curl example.org:8000", "--allow-private", "example.org:8000").stdout
    )


def test_no_rule_opens_the_pool(cordon, resolve):
    sibling = cordon.live()
    resolve("example.org", sibling.gateway_address)
    target = f"example.org:{sibling.gateway_port}"
    assert "no rule can allow" in cordon.sh(f"curl {target}", "--allow-private", target).stdout


def test_an_ipv6_upstream(cordon, resolve, ledger):
    resolve("example.org", "2001:db8::10")
    assert (
        cordon.sh("curl -s https://example.org", "--allow", "example.org").stdout
        == "hello from example.org\n"
    )
    assert [entry["client"] for entry in ledger.entries("connection")] == ["2001:db8::1"]


@pytest.mark.parametrize("denied", ["example.org", "*", f"{INTERNET}", "203.0.113.0/24"])
def test_a_denial_always_wins(cordon, ledger, denied):
    result = cordon.sh("curl https://example.org", "--allow", "example.org", "--deny", denied)
    assert ledger.entries("connection") == []
    assert f"the policy denies {denied} (--deny)" in result.stderr


def test_a_thousand_names_under_one_wildcard(cordon):
    script = "curl -s 'http://n[1-1000].many.example.org' 'https://n[1-1000:20].many.example.org'"
    result = cordon.sh(
        f"{script}; {TALK} echo.example.org", "--allow", "*.many.example.org", "--allow", "echo.example.org:7"
    )
    numbers = [*range(1, 1001), *range(1, 1001, 20)]
    assert (
        result.stdout == "".join(f"hello from n{n}.many.example.org\n" for n in numbers) + "welcome\nping\n\n"
    )


def test_bare_addresses_and_udp_need_a_direct_rule_and_the_administrators_leave(cordon, ledger):
    run = cordon.live("--allow", "*", "--allow", "example.org:7")
    run.sh(
        f"{TALK} {INTERNET}; {SEND_UDP} {INTERNET}; {SEND_UDP} example.org; dig +time=1 +tries=1 @{INTERNET} a.test"
    )
    run.sh(f"{TALK} {run.address.removesuffix('2')}200; {TALK} 11.99.0.200")
    assert silent(ledger)
    assert "need the administrator's leave" in cordon.sh("true", "--allow", f"{INTERNET}:7").stderr


@pytest.fixture
def routed_host(scratch_host):
    """A host that permits direct rules. It has a link to the internet, and one to a neighbour's network."""
    scratch_host.configure("direct = ['203.0.113.0/24', '198.51.100.0/24']")
    scratch_host.host("sh", "-ec", """
        ip link add out type veth peer name back netns internet; ip address add 198.51.100.1/24 dev out
        ip -n internet address add 198.51.100.2/24 dev back; ip -n internet link set back up; ip link set out up
        ip route add 203.0.113.0/24 via 198.51.100.2""")  # fmt: skip
    yield scratch_host
    scratch_host.host("ip", "link", "delete", "out")


def test_direct_rules_pass_their_own_ports_and_nothing_else(routed_host, ledger):
    forwarding = "/proc/sys/net/ipv4/conf/out/forwarding"
    run = routed_host.live("--direct", "203.0.113.0/24:7", "--direct", f"{INTERNET}:7/udp")
    other = routed_host.live()
    assert run.sh(f"{TALK} {INTERNET}; {SEND_UDP} {INTERNET}") == "welcome\nping\n\nb'ping'"
    assert "Failed to connect" in run.sh(f"curl {INTERNET}")
    assert "refused" in other.sh(f"{TALK} {INTERNET}")
    assert {entry["client"] for entry in ledger.entries("connection") + ledger.entries("datagram")} == {
        "198.51.100.1"
    }
    assert routed_host.host("cat", forwarding).stdout == "1\n"
    run.end()
    eventually(lambda: routed_host.host("cat", forwarding).stdout == "0\n")
    assert "table ip cordon" not in routed_host.host("nft", "list", "ruleset").stdout
    assert (
        "refused"
        in routed_host.sh(f"{TALK} {INTERNET}", "--direct", "203.0.113.0/24:7", "--deny", INTERNET).stderr
    )
    assert "the host's own" in routed_host.sh("true", "--direct", "198.51.100.1:7").stderr


def test_the_next_run_on_a_subnet_gets_no_reply_that_was_meant_for_the_last(routed_host, cordon):
    udp = "import socket, time; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(9)"
    repeat = f"s.bind(('{INTERNET}', 4000)); print(flush=True); to = s.recvfrom(9)[1]; "
    repeat += "[(s.sendto(b'private', to), time.sleep(0.1)) for _ in range(300)]"
    read_line(
        cordon.spawn_program("ip", "netns", "exec", "internet", "python3", "-c", f"{udp}; {repeat}").stdout
    )
    routed_host.live("--direct", f"{INTERNET}:7")  # While it lives, the kernel tracks connections.
    last = routed_host.live("--direct", f"{INTERNET}:4000/udp")
    assert "private" in last.sh(
        f"python3 -c \"{udp}; s.bind(('', 4000)); s.sendto(b'hi', ('{INTERNET}', 4000)); print(s.recv(9))\""
    )
    last.end()
    eventually(lambda: len(list(routed_host.dir.glob("run/leases/*"))) == 1)
    following = routed_host.live("--direct", f"{INTERNET}:7")
    assert following.address == last.address
    assert "timed out" in following.sh(
        f"python3 -c \"{udp}; s.bind(('', 4000)); s.settimeout(1); print(s.recv(9))\""
    )


def test_a_direct_rule_makes_the_host_no_router_for_others(routed_host):
    run = routed_host.live("--direct", f"{INTERNET}:7")
    routed_host.host(
        "sh", "-ec", "ip link add lan type veth peer name far; ip link set far up; ip link set lan up"
    )
    routed_host.host("ip", "route", "add", "192.0.2.0/24", "dev", "lan")
    routed_host.host("ip", "neighbour", "add", "192.0.2.9", "lladdr", "02:00:00:00:00:09", "dev", "lan")

    def forwarded():
        for address in ["192.0.2.9", run.address]:
            call("ip", "-n", "internet", "route", "replace", address, "via", "198.51.100.1")
            call("ip", "netns", "exec", "internet", "bash", "-c", f"echo > /dev/udp/{address}/9")
        rows = [
            line.split() for line in routed_host.host("grep", "^Ip:", "/proc/net/snmp").stdout.splitlines()
        ]
        rules = routed_host.host("nft", "list", "ruleset").stdout
        return int(dict(zip(*rows, strict=True))["ForwDatagrams"]), rules

    # The kernel means to forward both, and a rule of ours drops each.
    count, rules = forwarded()
    assert count == 2
    assert 'packets 1 bytes 29 drop comment "this link forwards only for runs"' in rules
    assert (
        'packets 1 bytes 29 drop comment "into a run"' in rules
        or 'packets 1 bytes 29 drop comment "an outsider' in rules
    )


def test_doctor_knows_dockers_forward_policy(routed_host):
    routed_host.host(
        "nft",
        "add table ip filter; add chain ip filter DOCKER-USER; add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }",
    )
    assert "sudo iptables -I DOCKER-USER -i cordon-+ -j ACCEPT && " in routed_host("doctor").stdout

    # The rule counts only in a chain that forwarded packets reach.
    routed_host.host("nft", 'add rule ip filter DOCKER-USER iifname "cordon-*" accept')
    assert routed_host("doctor").returncode == 1
    routed_host.host("nft", "add rule ip filter FORWARD jump DOCKER-USER")
    assert routed_host("doctor").returncode == 0


def test_one_service_on_the_host(cordon, host_service):
    script = "curl -s host.cordon.internal:8000"
    assert "Directory listing" in cordon.sh(script, "--allow", "host.cordon.internal:8000").stdout
    assert cordon.sh(script, "--allow", "host.cordon.internal:8001", "--allow-private", "*:8000").stdout == ""
    assert "host.cordon.internal:8000" in cordon.sh("true", "--allow", "localhost:8000").stderr


def serve_inside(run, address="127.0.0.1"):
    run.sh(
        f"echo page > index.html; head -c 9M /dev/urandom > big; python3 -m http.server -b {address} 3000 >/dev/null 2>&1 &"
    )
    eventually(lambda: run.sh(f"curl -s {'[::1]' if ':' in address else address}:3000") == "page")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_published_port_is_on_loopback_alone(cordon, address):
    run = cordon.as_user(2001).live("--publish", "3100:3000")
    serve_inside(run, address)
    assert call("curl", "-s", "127.0.0.1:3100").stdout == "page\n"
    assert call("sh", "-c", "curl -s 127.0.0.1:3100/big | md5sum").stdout.strip() == run.sh("md5sum < big")
    assert call("curl", "203.0.113.1:3100", check=False).returncode == 7
    assert "cannot publish on port 3100" in cordon.sh("true", "--publish", 3100).stderr
    assert "Permission denied" in cordon.as_user(2001).sh("true", "--publish", 80).stderr


def test_a_run_reaches_one_port_of_its_users_other_run_one_way(cordon):
    alice, bob = cordon.as_user(2001), cordon.as_user(2002)
    coordinator = alice.live("--name", "boss")
    serve_inside(coordinator)
    allow, get = ["--allow", "boss.run.cordon.internal:3000"], "curl -s boss.run.cordon.internal:3000"
    worker = alice.live("--name", "worker", *allow)
    assert worker.sh(get) == "page"
    assert "Failed to connect" in worker.sh(f"curl {coordinator.address}:3000")
    assert "Could not resolve" in coordinator.sh("curl worker.run.cordon.internal:3000")
    assert alice.sh(get, "--allow", "boss.run.cordon.internal:3001").stdout == ""
    stranger = bob.sh(get, *allow)
    assert (stranger.stdout, "no live run" in stranger.stderr) == ("", True)


def test_limits_on_connections_their_rate_and_what_is_sent(cordon):
    hold = """import socket
held = [socket.create_connection(("example.org", 7)) for _ in range(4)]
print([s.recv(9) for s in held])
socket.create_connection(("example.org", 7)).recv(9)"""
    result = cordon.python(hold, "--allow", "example.org:7", "--connections", 4)
    assert result.stdout.count("welcome") == 4
    assert "raise the limit with --connections" in result.stderr
    burst = "import socket\nfor _ in range(200): socket.socket().connect_ex(('example.org', 80))"
    assert (
        "--connections-per-second"
        in cordon.python(burst, "--allow", "example.org", "--connections-per-second", 3).stderr
    )

    upload = "head -c {} /dev/zero | curl -sS --data-binary @- https://example.org/echo"
    run = cordon.live("--allow", "example.org", "--llm", "anthropic", "--upload", "1M")
    assert json.loads(run.sh(upload.format("600K")))["size"] == 600 << 10
    assert "curl: " in run.sh(upload.format("600K"))
    assert "--upload" in run.sh(curl())


def test_a_parent_proxy_serves_every_door(cordon, ledger):
    proxy = f"http://me:p%40ss%20word@{INTERNET}:3128"
    env = {"HTTPS_PROXY": proxy, "http_proxy": proxy, "NO_PROXY": "localhost, .direct.example.org"}
    script = textwrap.dedent(f"""
        curl -s https://example.org http://example.org/x https://a.direct.example.org; {curl()}
        git ls-remote https://github.com/acme/widgets main; env""")
    flags = (
        "--allow",
        "example.org",
        "--allow",
        "*.example.org",
        "--llm",
        "anthropic",
        "--git",
        "github.com/acme/widgets",
    )
    result = cordon.sh(script, *flags, env=env)
    assert (
        result.stdout.count("hello from"),
        "Hello" in result.stdout,
        "refs/heads/main" in result.stdout,
    ) == (3, True, True)
    assert "p%40ss" not in result.stdout
    targets = ["example.org:443", "http://example.org/x", "api.anthropic.com:443", "github.com:443"]
    assert [entry["target"] for entry in ledger.entries("proxy")] == targets
    assert "answered 407" in cordon.sh(script, *flags, env={"HTTPS_PROXY": f"{INTERNET}:3128"}).stderr
