"""Each provider through its own SDK, and several upstreams in one run."""

import json
import shutil
import tomllib

import pytest

from credentials import log_in, log_in_to_aws, outside, write
from harness import LAB, SDKS, TOP, read_line
from llm import CHAT, MESSAGE, ask, curl
from mocks import bedrock, google, openai
from test_agents import memory_holds

HELLO = "Hello from the mock provider."
WITH_SDKS = ["--mount", f"{SDKS}:/opt/sdks", "--mount", f"{TOP}/tests/clients/call.py:/opt/call.py"]
CALL = "/opt/sdks/bin/python /opt/call.py"
CALLS = {
    "openai": "plain stream responses embed",
    "azure": "plain stream responses embed",
    "openrouter": "plain stream",
    "gemini": "plain stream embed",
    "vertex": "plain stream embed",
    "bedrock": "plain stream invoke invoke-stream embed",
}
# In dollars per million tokens, from the providers' own pages. Claude costs a tenth more within a region.
RATES = {
    "gpt-5-mini": {"input": 0.25, "output": 2},
    "text-embedding-3-small": {"input": 0.02},
    "gemini-2.5-flash": {"input": 0.3, "output": 2.5, "cache_read": 0.03},
    "gemini-embedding-001": {"input": 0.15},
    "amazon.nova-pro-v1:0": {"input": 0.8, "output": 3.2, "cache_read": 0.2},
    "amazon.titan-embed-text-v2:0": {"input": 0.02},
    "us.anthropic.claude-haiku-4-5-20251001-v1:0": {"input": 1.1, "output": 5.5},
}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}
BEDROCK = {
    "base": "$AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "auth": "Authorization: Bearer $AWS_BEARER_TOKEN_BEDROCK",
}
GEMINI = {"base": "$GOOGLE_GEMINI_BASE_URL", "auth": "x-goog-api-key: $GEMINI_API_KEY"}
CONTENTS = {"contents": [{"parts": [{"text": "hi"}]}]}


@pytest.fixture
def user(folder):
    """The variables of someone who has every provider."""
    log_in(folder, "gcloud")
    log_in_to_aws(folder)
    return outside(folder) | {
        "OPENAI_API_KEY": openai.KEY,
        "AZURE_OPENAI_ENDPOINT": f"https://{openai.AZURE_HOST}/",
        "AZURE_OPENAI_API_KEY": openai.AZURE_KEY,
        "OPENROUTER_API_KEY": openai.ROUTER_KEY,
        "GEMINI_API_KEY": google.KEY,
        "GOOGLE_CLOUD_PROJECT": google.PROJECT,
        "AWS_REGION": "us-east-1",
    }


def dollars(entry):
    if "cost" in (entry["usage"] or {}):
        return entry["usage"]["cost"]
    return sum(count * RATES[entry["model"]][kind] for kind, count in entry["tokens"].items()) / 1e6


@pytest.mark.parametrize("provider", CALLS)
def test_the_sdk_is_metered_as_the_provider_bills_and_stops_on_a_spent_budget(
    cordon, folder, ledger, user, provider
):
    (LAB / "behaviour.json").write_text('{"greedy": true}')
    script = f"{CALL} {provider} {CALLS[provider]} {'plain stream ' * 20}"
    flags = ["--llm", provider, *WITH_SDKS, "--budget", 0.06, "--report", folder / "report"]
    result = cordon.sh(script, *flags, env=user)
    expected = ["[0.5]" if kind == "embed" else HELLO for kind in CALLS[provider].split()]
    assert result.stdout.replace("0.123456789", "0.5").splitlines()[: len(expected)] == expected, (
        result.stderr
    )
    assert (result.returncode, result.stderr.count("the budget is spent")) >= (1, 2)

    report, entries = json.loads((folder / "report").read_text()), ledger.entries("llm")
    assert (report["calls"], report["estimated_calls"], report["refused"]) == (len(entries), 0, 1)
    assert report["tokens"]["total"] == sum(sum(entry["tokens"].values()) for entry in entries)
    assert report["usd"] == pytest.approx(sum(map(dollars, entries)))
    assert 0.05 < report["usd"] <= 0.06 + (openai.ROUTER_COST if provider == "openrouter" else 0.001)


def test_the_mock_checks_signatures_as_boto3_makes_them(cordon, user):
    def call(secret):
        env = user | {
            "AWS_ACCESS_KEY_ID": "AKIALAB",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        return cordon.host(
            SDKS / "bin/python", TOP / "tests/clients/call.py", "bedrock", "invoke", env=env, check=False
        )

    assert call(bedrock.credentials("AKIALAB")["SecretAccessKey"]).stdout == HELLO + "\n"
    assert "InvalidSignatureException" in call("wrong").stderr


def test_an_sdk_that_signs_and_knows_only_the_real_host_is_metered(cordon, user):
    script = f"env -u AWS_BEARER_TOKEN_BEDROCK -u AWS_ENDPOINT_URL_BEDROCK_RUNTIME {CALL} bedrock stream"
    result = cordon.sh(
        script, "--llm", "bedrock", *WITH_SDKS, env=user | {"AWS_BEARER_TOKEN_BEDROCK": bedrock.API_KEY}
    )
    assert (result.stdout, ", 1 call, " in result.stderr) == (HELLO + "\n", True), result.stderr


def test_aws_profiles_sign_and_the_long_lived_key_stays_with_the_client(cordon, policy, user):
    flags = policy("[llm.eu]\nprovider = 'bedrock'\nprofile = 'static'\n[llm.bedrock]\nprofile = 'process'")
    run = cordon.live(*flags, env=user | {"AWS_REGION": None})
    arn = (
        "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Aapplication-inference-profile%2Fabc/converse"
    )
    assert ask(run, arn, CONVERSE, **BEDROCK).status == 200
    assert (
        ask(run, arn, CONVERSE, base="$EU_BASE_URL", auth="Authorization: Bearer $EU_API_KEY").status == 200
    )
    assert memory_holds(run.gateway_pid, "AKIALAB/")
    assert not memory_holds(run.gateway_pid, bedrock.credentials("AKIALAB")["SecretAccessKey"])


def test_a_binary_stream_is_masked_and_not_delayed(cordon, folder, user):
    env = user | {"AWS_BEARER_TOKEN_BEDROCK": bedrock.API_KEY}
    run = cordon.live("--llm", "bedrock", *WITH_SDKS, env=env)
    run.send(
        curl("/model/m/converse-stream", CONVERSE, **BEDROCK, gate=f"{folder.name}/go")
        + " | (head -c 119 | wc -c)"
    )
    assert (
        read_line(run.process.stdout, seconds=20) == "119"
    )  # The whole first message. The mock is still waiting.
    (folder / "go").touch()
    (LAB / "behaviour.json").write_text('{"echo_key": true}')
    try:
        assert run.sh(f"{CALL} bedrock stream") == "Bearer " + "*" * len(
            bedrock.API_KEY
        )  # boto3 checks the sums.
    finally:
        (LAB / "behaviour.json").unlink()


def test_azure_takes_a_token_from_its_cli(cordon, folder, user):
    """The CLI stands in for itself, with the output that Microsoft documents."""
    token = {"accessToken": openai.AZURE_TOKEN, "expires_on": 4102444800, "tokenType": "Bearer"}
    write(
        folder / "bin/az",
        f"#!/bin/sh\n[ \"$1 $2\" = 'account get-access-token' ] && echo '{json.dumps(token)}'",
    )
    (folder / "bin/az").chmod(0o755)
    env = user | {"AZURE_OPENAI_API_KEY": None, "PATH": f"{folder}/bin:{user['PATH']}"}
    result = cordon.sh(f"{CALL} azure stream; env", "--llm", "azure", *WITH_SDKS, env=env)
    assert (result.stdout.startswith(HELLO), openai.AZURE_TOKEN in result.stdout) == (True, False), (
        result.stderr
    )


def test_each_named_upstream_has_its_own_key_models_and_limits(cordon, policy, ledger):
    flags = policy("""
        [llm.router]
        provider = "openai"
        upstream = "https://openrouter.ai/api/v1"
        max_requests = 1
        [llm.openai]
        models = "gpt-4*"
    """)
    run = cordon.live(*flags, "--llm", "Second:openai", env={"ROUTER_API_KEY": openai.ROUTER_KEY})

    def status(name, key=None):
        auth = f"Authorization: Bearer ${key or name}_API_KEY"
        return ask(run, "/chat/completions", CHAT, base=f"${name}_BASE_URL", auth=auth).status

    assert [status("ROUTER"), status("ROUTER"), status("OPENAI"), status("SECOND")] == [200, 429, 400, 200]
    assert status("SECOND", key="ROUTER") == 401
    assert [request["host"] for request in ledger.requests] == ["openrouter.ai", "api.openai.com"]
    run.end()
    assert [line["provider"] for line in cordon.record() if line["kind"] == "llm"] == ["router", "second"]


def test_gemini_takes_its_key_in_the_url_and_gates_its_tools(cordon, ledger, user):
    run = cordon.live("--llm", "gemini", "--model", "gemini-2.5-*", env=user)
    path = "/v1beta/models/gemini-2.5-pro:streamGenerateContent"
    assert HELLO in run.sh(
        f"curl -s --json '{json.dumps(CONTENTS)}' $GOOGLE_GEMINI_BASE_URL{path}?key=$GEMINI_API_KEY"
    )
    assert ledger.requests[0]["path"] == path
    assert (
        "--feature web_search" in ask(run, path, CONTENTS | {"tools": [{"googleSearch": {}}]}, **GEMINI).body
    )
    assert "--model gemini-3" in ask(run, "/v1beta/models/gemini-3:generateContent", CONTENTS, **GEMINI).body
    for other in ["/v1beta/files", "/v1beta/cachedContents", "/v1beta/models/..%2Ffiles:generateContent"]:
        assert "only calls to a model" in ask(run, other, CONTENTS, **GEMINI).body
    assert (len(ledger.requests), "1 call, " in run.end()) == (1, True)


def test_the_agent_cannot_choose_the_project_that_pays(cordon, ledger, user):
    run = cordon.live("--llm", "vertex", env=user | {"GOOGLE_CLOUD_PROJECT": None})  # gcloud knows it.
    vertex = {
        "base": "https://aiplatform.googleapis.com",
        "auth": "Authorization: Bearer $CLOUDSDK_AUTH_ACCESS_TOKEN",
    }
    path = "/v1/projects/{}/locations/global/publishers/google/models/m:generateContent"
    assert ask(run, path.format("another"), CONTENTS, **vertex).status == 400
    assert (
        ask(
            run, path.format(google.PROJECT), CONTENTS, **vertex, options="-H 'x-goog-user-project: b'"
        ).status
        == 200
    )
    assert "x-goog-user-project" not in ledger.requests[-1]["headers"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--llm", "bedrock"], "set AWS_REGION"),
        (["--llm", "bedrock", "--policy", "region"], "aws sso login"),
        (["--llm", "vertex"], "set ANTHROPIC_VERTEX_PROJECT_ID"),
        (["--llm", "azure"], "set AZURE_OPENAI_ENDPOINT"),
        (["--llm", "chatgpt"], "run: codex login"),
        (["--llm", "gemini"], "set GEMINI_API_KEY"),
        (["--llm", "gemini:openai"], "another provider"),
        (["--llm", "git:openai"], "cannot name an upstream"),
    ],
)
def test_what_is_missing_is_named(cordon, folder, flags, advice):
    (folder / "region").write_text("llm.bedrock.region = 'us-east-1'")
    result = cordon.sh("true", *flags, env={"HOME": folder, "PATH": f"{LAB}/bin:/usr/bin"}, cwd=folder)
    assert (result.returncode, advice in result.stderr) == (125, True), result.stderr


def test_a_provider_is_one_file(cordon, folder, ledger):
    """tests/programs/acme_provider.cpp is all that these two programs have more."""
    shutil.copytree(LAB / "bin", folder / "bin")
    for name in ["cordon", "cordon-gateway"]:
        shutil.copy(TOP / f"build/acme-{name}", folder / "bin" / name)
    env = {"PATH": f"{folder}/bin:/usr/bin:/usr/sbin", "ACME_KEY": cordon.env["ANTHROPIC_API_KEY"]}
    cordon("down", check=True)
    try:
        call = curl("/v1/messages", MESSAGE, base="$ACME_URL", auth="x-api-key: $ACME_KEY")
        result = cordon.sh(call, "--llm", "acme", "--budget", 1, env=env)
    finally:
        cordon("down", check=True)
    assert (HELLO in result.stdout, ", 1 call, " in result.stderr) == (True, True), result.stderr
    assert ledger.requests[0]["host"] == "api.acme.test"


def test_each_preset_is_tested_at_the_version_that_it_names():
    pinned = {}
    for package in "clients", "agents":
        pinned |= json.loads((TOP / "tests" / package / "package.json").read_text())["dependencies"]
    for preset in (tomllib.loads(path.read_text()) for path in (TOP / "client/policy/agents").iterdir()):
        if "tested" in preset:
            assert pinned[preset["install"].split()[-1]] == preset["tested"]


@pytest.mark.parametrize(("version", "is_newer"), [("2.1.99", False), ("2.1.1000", True)])
def test_doctor_says_when_an_agent_is_newer_than_the_tested_one(cordon, folder, version, is_newer):
    write(folder / "claude", f"#!/bin/sh\necho '{version} (Claude Code)'")
    (folder / "claude").chmod(0o755)
    result = cordon("doctor", env={"PATH": f"{folder}:{LAB}/bin:/usr/bin:/usr/sbin"}, check=True)
    assert (version in result.stdout, "newer than the tested" in result.stdout) == (True, is_newer)
