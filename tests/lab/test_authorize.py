"""[authorize], with real OPA, and a mock of OpenFGA."""

import json
import signal

import pytest

from harness import CONDA, call, eventually
from llm import MESSAGE, ask
from mocks import openfga
from test_git import Repository, passes

OPA = "http://localhost:8181/v1/data/cordon"
REGO = """package cordon
default allow := false
allow if { input.kind == "connection"; input.host == "example.org" }
allow if { input.kind == "request"; startswith(input.path, "/open") }
allow if input.kind == "fetch"
allow if { input.kind == "push"; input.ref == "refs/heads/agent/yes" }
allow if { input.kind == "model_call"; input.model == "claude-haiku-4-5"; input.subject == "user:root" }
allow if input.host == "unlisted.example.org"
reason := "ask the platform team"
"""
RULES = """
llm.anthropic = {}
allow = ["example.org", "other.example.org", { host = "api.example.org", secret.env = "GITHUB_TOKEN" }]
"""


@pytest.fixture
def opa(cordon, folder):
    (folder / "policy.rego").write_text(REGO)
    log = folder / "decisions"
    flags = "--server --addr localhost:8181 --skip-version-check --set decision_logs.console=true"
    command = f"exec {CONDA}/opa run {flags} {folder}/policy.rego 2>{log}"
    server = cordon.spawn_program("sh", "-c", command)
    eventually(lambda: call("curl", "-f", "localhost:8181/health", check=False).returncode == 0)
    server.inputs = lambda: [
        entry["input"] for entry in map(json.loads, log.read_text().splitlines()) if "input" in entry
    ]
    return server


def test_opa_narrows_connections_requests_pushes_and_model_calls(cordon, opa, policy, ledger):
    repository = Repository()
    run = cordon.live(
        *policy(f"{RULES}authorize.opa = '{OPA}'"),
        "--git",
        repository.url,
        "--push",
        "agent/*",
        "--name",
        "job",
    )
    get = 'curl -s -H "Authorization: Bearer $GITHUB_TOKEN" -d private-body https://'
    for refused in ["other.example.org", "api.example.org/closed", "unlisted.example.org/open"]:
        assert "hello" not in run.sh(get + refused)
    assert "ask the platform team" in ask(run, body=MESSAGE | {"model": "claude-opus-5"}).error["message"]
    assert "refuses this lookup" in run.sh("dig TXT example.org")
    assert ledger.entries("connection") + ledger.entries("dns") == []

    for allowed in ["example.org", "api.example.org/open?private-query"]:
        assert "hello" in run.sh(get + allowed)
    assert ask(run).status == 200
    passes(run, f"git clone -q {repository.url} .; git push -q origin HEAD:agent/yes")
    assert "refuses this push: ask the platform team" in run.sh("git push origin HEAD:agent/no")
    assert set(repository.refs()) == {"main", "agent/yes"}

    eventually(lambda: any(seen.get("ref") == "refs/heads/agent/no" for seen in opa.inputs()))
    assert {(seen["run"], seen["run_name"]) for seen in opa.inputs()} == {(run.id, "job")}
    told = json.dumps(opa.inputs())
    assert not any(
        text in told for text in ["private-", "unlisted", "cordon_", cordon.env["GITHUB_TOKEN"], 'messages":']
    )
    run.end()
    assert {line["code"] for line in cordon.record() if line["kind"] == "refusal"} == {
        "not_authorized",
        "host_not_allowed",
    }


@pytest.mark.parametrize(("cache", "outlives"), [("1h", True), ("0", False)])
def test_an_answer_holds_for_the_stated_time_and_silence_refuses(cordon, opa, policy, cache, outlives):
    run = cordon.live(
        *policy(f"{RULES}authorize = {{ opa = '{OPA}/allow', cache = '{cache}', timeout = '1s' }}")
    )
    assert "hello" in run.sh("curl -s https://api.example.org/open")
    opa.send_signal(signal.SIGSTOP)
    assert ("hello" in run.sh("curl -s https://api.example.org/open")) == outlives
    assert "did not answer within 1s" in run.sh("curl -s https://api.example.org/open2")
    opa.kill()
    opa.wait()
    assert "cannot be reached" in run.sh("curl -s https://api.example.org/open3")


@pytest.mark.parametrize("document", ["absent", "reason"])
def test_a_decision_that_is_not_true_refuses(cordon, opa, policy, document):
    flags = policy(f"{RULES}authorize.opa = '{OPA}/{document}'")
    assert "refuses this request" in cordon.sh("curl -s https://api.example.org/open", *flags).stdout


def test_openfga_checks_a_tuple_for_each(cordon, policy, ledger):
    repository = Repository()
    tuples = [
        ("connection", "host:example.org"),
        ("fetch", f"repository:github.com/{repository.name}"),
        ("model_call", "model:anthropic/claude-haiku-4-5"),
    ]
    openfga.TUPLES.write_text(json.dumps([["agent:ci", *pair] for pair in tuples]))
    engine = f"[authorize]\nopenfga = 'https://{openfga.HOST}/stores/{openfga.STORE}'\nsubject = 'agent:ci'\nmodel = '01M'\nsecret.env = 'FGA'"
    flags = *policy(RULES + engine), "--git", repository.url, "--push", "*"
    run = cordon.live(*flags, env={"FGA": openfga.TOKEN})
    assert [run.sh(f"curl -s https://{host}") for host in ["example.org", "other.example.org"]] == [
        "hello from example.org",
        "",
    ]
    assert ask(run).status == 200
    assert "refuses this model call" in ask(run, body=MESSAGE | {"model": "llama3:8b"}).error["message"]
    assert "refuses this push" in run.sh(f"git clone -q {repository.url} . && git push origin HEAD:x")
    assert {entry["authorization_model_id"] for entry in ledger.entries("check")} == {"01M"}
    assert openfga.TOKEN not in run.sh("env")
    assert (
        "answered 401" in cordon.sh("curl -s http://example.org", *flags, env={"FGA": "a-wrong-key"}).stdout
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("authorize.cache = '1s'", "needs the engine's URL"),
        ("authorize.opa = 'http://opa.corp.test/v1/data/a'", "use https"),
        ("authorize.opa = 'http://localhost:8181'", "the URL of a document"),
        (
            f"authorize.opa = '{OPA}'\ndirect = [{{ range = '10.9.0.0/24', ports = 7 }}]",
            "could not judge them",
        ),
    ],
)
def test_a_setting_that_would_leave_the_engine_out_is_refused(cordon, policy, text, says):
    assert says in cordon.sh("true", *policy(text)).stderr
