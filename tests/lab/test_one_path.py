"""A program uses a host's real name, and finds things as they are outside."""

import ipaddress
import json
import os
import shlex
import time

import pytest

from harness import CONDA, TOP, Cordon, call
from llm import MESSAGE, ask, curl
from mocks.lab import INTERNET
from test_egress import TALK, routed_host  # noqa: F401
from test_git import COMMIT, Repository, passes

REAL = {"base": "https://api.anthropic.com"}
NO_VARIABLES = "env -i PATH=/usr/bin:/bin"


@pytest.mark.parametrize(
    "allow", [[], ["--allow", "api.anthropic.com"], ["--allow", "*"]], ids=["no rule", "its host", "any host"]
)
def test_a_client_that_knows_only_the_real_host_is_stopped_by_the_budget(cordon, ledger, allow):
    run = cordon.live("--llm", "anthropic", "--budget", "0.02", *allow)
    statuses = [ask(run, greedy=True, body=MESSAGE | {"max_tokens": 1000}, **REAL).status for _ in range(8)]
    assert statuses[0] == 200
    assert statuses == sorted(statuses)
    assert "budget" in ask(run, body=MESSAGE | {"max_tokens": 1000}, **REAL).error["message"]
    assert len(ledger.requests) == statuses.count(200) < 8


def test_a_rule_for_the_same_host_cannot_side_step_a_door(cordon, policy, ledger):
    rules = """
        llm.anthropic.models = "claude-haiku-*"
        git = [{ url = "github.com/acme/widgets", push = "agent/*" }]
        allow = [
            { host = "api.anthropic.com", secret.env = "ANTHROPIC_API_KEY", placeholder = "OTHER", header = "x-api-key" },
            { host = "github.com", secret.env = "GITHUB_TOKEN", scheme = "Basic", username = "x" },
        ]
    """
    run = cordon.live(*policy(rules))
    for path in ["/v1/messages", "//v1/messages", "/V1/messages", "/v1/%6dessages", "/v1/messages/batches"]:
        for base in ["https://api.anthropic.com", "http://api.anthropic.com"]:
            for auth in ["x-api-key: $OTHER", "x-api-key: $ANTHROPIC_API_KEY"]:
                assert "cordon: " in run.sh(curl(path, MESSAGE | {"model": "other"}, auth, base=base))
    for path in ["acme/widgets.git/git-receive-pack", "ACME//widgets/git-receive-pack", "acme/renamed/git-receive-pack",
                 "acme/widgets/git-receive-pack/", "acme/widgets/git%2dreceive%2dpack;x"]:  # fmt: skip
        assert "cordon: " in run.sh(
            f'curl -s --path-as-is -u "x:$GITHUB_TOKEN" -d garbage "https://github.com/{path}"'
        )
    assert ledger.requests == []
    other = Repository()
    passes(
        run, f'git clone -q "https://x:$GITHUB_TOKEN@github.com/{other.name}" other'
    )  # The rule's own reach.
    assert f"--git {other.url}" in run.sh("git -C other push origin HEAD:agent/x")
    explain = "policy", "explain", *policy(rules)
    assert "[llm.anthropic]" in cordon(*explain, "https://api.anthropic.com/v1/files").stdout
    assert cordon(*explain, "--method", "POST", f"{other.url}/git-receive-pack").returncode == 1


def test_two_providers_on_one_server_are_told_apart_by_their_tokens(cordon, policy, ledger):
    rules = "".join(
        f"llm.{name} = {{ upstream = 'https://llm.test', secret.env = '{name.upper()}_API_KEY' }}\n"
        for name in ["anthropic", "openai"]
    )
    run = cordon.live(*policy(rules))
    for variable in ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]:
        ask(run, "/v1/models", None, f"Authorization: Bearer ${variable}", base="https://llm.test")
        assert cordon.env[variable] in json.dumps(ledger.requests[-1]["headers"])


@pytest.mark.parametrize("prefix", ["https://github.com/", "git@github.com:"])
def test_gh_sees_the_real_remote_and_opens_a_pull_request(cordon, policy, ledger, prefix):
    repository = Repository()
    git = "--git", repository.url, "--push", "agent/*"
    api = policy("allow = [{ host = 'api.github.com', paths = '/graphql', secret.env = 'GITHUB_TOKEN' }]")
    script = f"""set -e; git clone -q {prefix}{repository.name} .; git remote -v; git switch -qc agent/x; {COMMIT}
        git push -qu origin HEAD; gh pr create --title T --body B"""
    shown = cordon.sh(script, *git, *api, check=True).stdout.split()
    assert (shown[1], shown[-1]) == (prefix + repository.name, "https://github.com/pull/1")
    assert [entry["headRefName"] for entry in ledger.entries("pull_request")] == ["agent/x"]
    assert "allows only any method of /graphql" in cordon.sh("gh api user", *api).stderr


def test_an_allowed_name_has_the_same_public_address_in_every_run(cordon):
    runs = [cordon.live("--allow", "example.org") for _ in range(2)]
    first, second = (run.sh("getent hosts example.org").split()[0] for run in runs)
    assert (first, ipaddress.ip_address(first).is_global) == (second, True)
    assert [run.sh(f"curl -s --resolve example.org:443:{first} https://example.org") for run in runs] == [
        "hello from example.org"
    ] * 2


def test_records_under_an_allowed_name_are_answered_and_no_others_are_looked_up(cordon, policy, ledger):
    run = cordon.live(
        *policy("allow = ['db.example.org:27017', { host = 'asks.example.org', ask = true }]"),
        "--deny",
        "_x._tcp.db.example.org",
    )
    for name in [
        "other.example.org",
        "_a._tcp.other.example.org",
        "data.db.example.org",
        f"_{'d' * 30}._tcp.db.example.org",
        "asks.example.org",
        "_x._tcp.db.example.org",
    ]:
        assert "cordon: " in run.sh(f"dig TXT {name}"), name
    assert ledger.entries("dns") == []
    for transport in ["+notcp", "+tcp"]:
        assert (
            run.sh(f"dig +short {transport} SRV _mongodb._tcp.db.example.org")
            == "0 5 27017 shard.example.org."
        )
        assert run.sh(f"dig +short {transport} TXT db.example.org") == '"authSource=x"'


def test_a_private_hosts_records_need_a_private_rule(cordon, resolve):
    resolve("corp.example.org", "10.9.0.10")
    lookup = "dig +short SRV _ldap._tcp.corp.example.org"
    assert [bool(cordon.sh(lookup, flag, "*").stdout) for flag in ["--allow", "--allow-private"]] == [
        False,
        True,
    ]


def test_a_server_that_speaks_first_is_dialled_before_the_client_has_spoken_and_only_once(cordon, ledger):
    run = cordon.live("--allow", "echo.example.org:7", "--allow", "example.org:8443")
    assert run.sh(f"{TALK} echo.example.org") == "welcome\nping"
    assert run.sh("curl -s https://example.org:8443") == "hello from example.org"
    assert [entry["port"] for entry in ledger.entries("connection")] == [7, 8443]


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("postgres://db.example.org", "ports = [5432]"),
        ("gopher://db.example.org", "write db.example.org:PORT"),
    ],
)
def test_a_urls_scheme_gives_the_port(cordon, url, says):
    result = cordon("policy", "explain", "--allow", url)
    assert says in result.stdout + result.stderr


def test_the_authority_is_in_the_systems_store_with_the_others(cordon):
    others = int(call("grep", "-c", "BEGIN", "/etc/ssl/certs/ca-certificates.crt").stdout)
    run = cordon.live("--llm", "anthropic")
    assert "cordon: the token is wrong" in run.sh(
        f"{NO_VARIABLES} curl -s https://api.anthropic.com/v1/models"
    )
    assert (
        int(run.sh("grep -c BEGIN /etc/ssl/certs/ca-certificates.crt")) == others + 2
    )  # The lab's, and the run's.


def test_the_usual_store_serves_the_variables_and_java_too(cordon):
    run = cordon.live("--llm", "anthropic", env={"SSL_CERT_FILE": ""})
    assert "cordon: the token is wrong" in run.sh("curl -s https://api.anthropic.com/v1/models")
    counts = run.sh(
        "grep -c BEGIN $SSL_CERT_FILE; keytool -list -keystore ${JAVA_TOOL_OPTIONS#*=} </dev/null | grep -c trustedCert"
    ).split()
    assert int(counts[0]) == int(counts[-1]) > 100


def test_the_store_of_an_image_of_another_distribution(cordon, folder):
    call("tar", "-xf", TOP / "build/debian.tar", "-C", folder)
    bundle = folder / "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
    for made in [bundle.parent, folder / "etc/pki/tls/certs"]:
        made.mkdir(parents=True)
    bundle.write_text("its own")
    (folder / "etc/pki/tls/certs/ca-bundle.crt").symlink_to("/" + str(bundle.relative_to(folder)))
    shown = cordon.sh(
        "cat /etc/pki/tls/certs/ca-bundle.crt", "--image", folder, "--llm", "anthropic", check=True
    ).stdout
    assert (shown.startswith("its own\n"), shown.count("BEGIN CERTIFICATE"), bundle.read_text()) == (
        True,
        2,
        "its own",
    )


def test_a_host_whose_bundle_is_elsewhere_keeps_its_other_authorities(folder):
    host = Cordon(env=os.environ | {"CORDON_DIR": str(folder / "cordon")})
    host.dir.mkdir()
    host.configure("")
    script = """mount -t tmpfs none /etc/ssl; mkdir -p /etc/pki/tls/certs; cp "$SSL_CERT_FILE" /etc/pki/tls/certs/ca-bundle.crt
        unset SSL_CERT_FILE; cordon run --llm anthropic --allow example.org -- curl -sS https://example.org
        cordon down; rm -r /etc/pki/tls"""
    Cordon()("down", check=True)  # These daemons must see the same /etc.
    result = host.host("unshare", "--mount", "sh", "-c", script)
    assert result.stdout == "hello from example.org\n", result.stderr


def test_deno_trusts_the_authority(cordon, policy):
    flags = (
        *policy("allow = [{ host = 'example.org', methods = 'GET' }]"),
        "--mount",
        f"{CONDA.parent}:/opt/conda",
    )
    program = 'for (const method of ["GET", "PUT"]) console.log((await fetch("https://example.org", {method})).status)'
    assert (
        cordon.sh(f"NO_COLOR=1 /opt/conda/bin/deno eval {shlex.quote(program)}", *flags).stdout
        == "200\n403\n"
    )


TRANSFERS = {
    "down": "curl -so /dev/null 'http://{}/bytes?2000000'",
    "up": "head -c 2000000 /dev/zero | curl -so /dev/null -H Expect: --data-binary @- http://{}/",
}


@pytest.mark.parametrize("way", TRANSFERS)
@pytest.mark.parametrize(
    "rule", [("--allow", "example.org"), ("--direct", f"{INTERNET}:80")], ids=["gateway", "direct"]
)
def test_the_bandwidth_is_limited_each_way(routed_host, way, rule):  # noqa: F811
    run = routed_host.live(*rule, "--bandwidth", "8Mbit")
    started = time.monotonic()
    run.sh(TRANSFERS[way].format(rule[1]) + " -fH 'Host: example.org'")
    # A limit gives a least time, however busy the machine is.
    assert (run.status, time.monotonic() - started > 1.8) == (0, True)
