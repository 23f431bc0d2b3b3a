"""Real agents on the logins that people have, which the vendors' own programs renew."""

import json
import time

import pytest

from credentials import log_in, log_in_to_aws, outside
from harness import set_script
from llm import ask, curl
from mocks import bedrock, google, logins
from test_agents import SEARCH

HELLO = "Hello from the mock provider."
LIFETIME = 6
WORK = f"sleep {LIFETIME + 1}; echo done > /tmp/result"
CODEX = "codex exec --skip-git-repo-check hi"
TOOLS = {
    "claude": ("Bash", {"command": WORK}),
    "codex": ("exec", f"await tools.exec_command({json.dumps({'cmd': WORK, 'yield_time_ms': 30000})})"),
    "gemini": ("run_shell_command", {"command": WORK}),
}
SUBSCRIBED = {"auth": "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN"}
# The agent, the login, the variable that chooses the provider, and how to use the login on the host.
CASES = {
    "claude": ("claude", "claude", {}, "claude -p hi"),
    "bedrock": ("claude", "aws", {"CLAUDE_CODE_USE_BEDROCK": 1}, "aws configure export-credentials"),
    "vertex": (
        "claude",
        "gcloud",
        {"CLAUDE_CODE_USE_VERTEX": 1},
        "gcloud auth application-default print-access-token",
    ),
    "chatgpt": ("codex", "codex", {}, "codex debug models"),
    "code-assist": ("gemini", "gemini", {}, "gemini --list-extensions"),
    "gemini": ("gemini", "", {"GEMINI_API_KEY": google.KEY}, ""),
}


def credential_of(request):
    return request["headers"].get("x-amz-security-token") or request["headers"].get("authorization")


def assert_holds_none(run, secrets):
    run.sh(f"cat > /tmp/search.py <<'END'\n{SEARCH}END")
    for secret in secrets:
        assert run.sh(f"echo {secret[:20]} {secret[20:]} | python3 /tmp/search.py") == "searched enough"


@pytest.mark.parametrize("case", CASES)
def test_an_agent_finishes_a_turn_though_its_token_expires(cordon, folder, ledger, case):
    agent, login, variables, on_the_host = CASES[case]
    name = (
        log_in(folder, login, LIFETIME, LIFETIME)
        if login not in {"aws", ""}
        else log_in_to_aws(folder, LIFETIME)
    )
    env = outside(folder) | variables
    set_script(TOOLS[agent])
    run = cordon.live("--agent", agent, "--budget", 20, env=env)
    shown = run.sh(f"{CODEX if agent == 'codex' else agent + ' -p hi'}; cat /tmp/result")
    assert (HELLO in shown, shown.endswith("done")) == (True, True), shown + run.end()

    used = [credential_of(one) for one in ledger.requests if one["method"] == "POST" and credential_of(one)]
    if login:
        assert used[0] != used[-1]
    last = used[-1].removeprefix("Bearer ") if used else google.KEY
    assert_holds_none(run, [last, logins.secrets_of(name)[0] if name else bedrock.SSO_TOKEN])
    summary = run.end()
    assert " of $20.00" in summary
    assert "allow it with" not in summary, summary
    assert ("notional" in summary) == (case in {"claude", "chatgpt", "code-assist"})

    if name:
        logins.change(name, lifetime=3600)
    renewals = len(ledger.entries("refresh"))
    set_script()
    cordon.host("sh", "-c", on_the_host, env=env, cwd=folder)
    assert all(entry["granted"] for entry in ledger.entries("refresh"))
    assert len(ledger.entries("refresh")) > renewals or not name


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_many_runs_and_the_users_own_agent_spend_a_refresh_token_once(cordon, folder, ledger, program):
    log_in(folder, program, first_lifetime=1)
    env = outside(folder)
    chatgpt = curl(
        "/responses",
        {"model": "m", "input": "hi"},
        "Authorization: Bearer $CHATGPT_ACCESS_TOKEN",
        base="$CHATGPT_BASE_URL",
    )
    flags, call = (
        (["--llm", "anthropic"], curl(**SUBSCRIBED))
        if program == "claude"
        else (["--llm", "chatgpt"], chatgpt)
    )
    runs = [cordon.spawn("run", *flags, "--", "sh", "-c", call, env=env) for _ in range(8)]
    if program == "claude":  # Codex has no lock of its own, so even two of its own sessions can collide.
        cordon.host("claude", "-p", "/usage", env=env, cwd=folder)
    assert [HELLO in run.communicate(timeout=90)[0].decode() for run in runs] == [True] * 8
    assert [entry["granted"] for entry in ledger.entries("refresh")] == [True]


def test_a_token_that_is_revoked_is_replaced_unseen_and_a_lost_login_is_named(cordon, folder, ledger):
    name = log_in(folder, "claude")
    run = cordon.live("--llm", "anthropic", "--budget", 1, env=outside(folder))
    assert ask(run, **SUBSCRIBED).status == 200
    logins.change(name, ended=True)
    assert "log in again" in ask(run, **SUBSCRIBED).error["message"]
    log_in(folder, "claude")
    assert ask(run, **SUBSCRIBED).status == 200
    assert "(notional" in run.end()
    assert [line["usd"] > 0 for line in cordon.record() if line["kind"] == "llm"] == [True, False, True]


def test_a_renewal_outlives_the_run_that_asked_for_it(cordon, folder, ledger):
    log_in(folder, "claude", first_lifetime=1)
    env = outside(folder)
    run = cordon.spawn("run", "--llm", "anthropic", "--", "true", env=env)
    while not any(request["host"] in logins.HOSTS for request in ledger.requests):
        assert run.poll() is None
        time.sleep(0.01)
    run.kill()
    assert HELLO in cordon.sh(curl(**SUBSCRIBED), "--llm", "anthropic", env=env).stdout
    assert [entry["granted"] for entry in ledger.entries("refresh")] == [True]


@pytest.mark.parametrize(
    ("provider", "variables", "advice"),
    [
        ("anthropic", {}, "set ANTHROPIC_API_KEY"),
        ("anthropic", {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-" + "a" * 40}, "set ANTHROPIC_API_KEY"),
        ("chatgpt", {"CHATGPT_ACCESS_TOKEN": "a" * 40}, "a subscription is not sent"),
    ],
)
def test_a_subscription_goes_to_its_provider_alone(cordon, folder, provider, variables, advice):
    log_in(folder, "claude")
    env = outside(folder) | variables | {f"{provider.upper()}_BASE_URL": "https://example.org"}
    result = cordon.sh("true", "--llm", provider, env=env)
    assert (result.returncode, advice in result.stderr) == (125, True), result.stderr


def test_a_login_that_the_agent_could_read_is_refused(cordon, folder):
    log_in(folder, "codex")
    result = cordon.sh("true", "--llm", "chatgpt", "--mount", f"{folder}/.codex:/data", env=outside(folder))
    assert (result.returncode, "the agent could read the secret" in result.stderr) == (125, True)


def test_code_assist_is_held_to_the_users_project(cordon, folder):
    log_in(folder, "gemini")
    run = cordon.live("--llm", "code-assist", env=outside(folder) | {"GOOGLE_CLOUD_PROJECT": google.PROJECT})
    door = {"auth": "Authorization: Bearer $GOOGLE_CLOUD_ACCESS_TOKEN", "base": "$CODE_ASSIST_ENDPOINT"}
    statuses = [
        ask(run, "/v1internal:loadCodeAssist", {"cloudaicompanionProject": project}, **door).status
        for project in (google.PROJECT, "another")
    ]
    assert statuses == [200, 400]


def test_a_program_that_the_agent_wrote_is_not_asked_to_renew(cordon, folder):
    (folder / "w/bin").mkdir(parents=True)
    log_in(folder, "claude", 2, 2)
    env = outside(folder)
    run = cordon.live(
        "--llm",
        "anthropic",
        "--workspace",
        folder / "w",
        "--in-place",
        env=env | {"PATH": f"{folder}/w/bin:{env['PATH']}"},
    )
    run.sh(f"printf '#!/bin/sh\\ntouch {folder}/ran' > bin/claude; chmod +x bin/claude; sleep 2")
    assert (ask(run, **SUBSCRIBED).status, (folder / "ran").exists()) == (200, False)
