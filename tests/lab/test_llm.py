"""The LLM door's rules, its meter and its budgets."""

import json
import random
import re
import tomllib

import pytest

from harness import TOP, eventually
from llm import CHAT, MESSAGE, OPENAI, RESPONSE, ask, curl
from mocks import openai
from mocks.web import Server

PRICES = {
    model: rates
    for name in ["anthropic", "openai"]
    for model, rates in tomllib.loads((TOP / f"client/policy/prices/{name}.toml").read_text())[
        "models"
    ].items()
}


@pytest.fixture
def start(cordon, folder):
    """Starts a run with both providers. `finish` ends it and gives its report."""

    def start(*flags, policy=""):
        (folder / "p.toml").write_text(policy)
        both = ["--llm", "anthropic", "--llm", "openai"]
        run = cordon.live(*both, "--policy", folder / "p.toml", "--report", folder / "report", *flags)

        def finish():
            run.stderr = run.end()
            return json.loads((folder / "report").read_text())

        run.finish = finish
        return run

    return start


def billed(entry):
    """The mock's own account of a call: its tokens and its dollars."""
    usage, rates = entry["usage"], PRICES[entry["body"]["model"]]
    if entry["body"]["model"].startswith("claude"):
        long_write = usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens", 0)
        counts = {
            "input": usage["input_tokens"],
            "cache_read": usage.get("cache_read_input_tokens", 0),
            "cache_write": usage.get("cache_creation_input_tokens", 0) - long_write,
            "long_cache_write": long_write,
        }
    else:
        cached = usage.get("prompt_tokens_details", usage.get("input_tokens_details", {})).get(
            "cached_tokens", 0
        )
        counts = {
            "input": usage.get("prompt_tokens", usage.get("input_tokens")) - cached,
            "cache_read": cached,
        }
    counts["output"] = usage.get("output_tokens", usage.get("completion_tokens"))
    return sum(counts.values()), sum(count * rates[kind] for kind, count in counts.items()) / 1e6


def total(entries):
    tokens, dollars = zip(*map(billed, entries), strict=True)
    return sum(tokens), sum(dollars)


def random_call(dice, stream, **behaviour):
    prompt, cached, output = dice.randrange(3000, 9000), dice.randrange(3000), dice.randrange(1, 2000)
    api = dice.choice(["messages", "chat", "responses"])
    if api == "messages":
        usage = {"input_tokens": prompt, "output_tokens": output, "cache_read_input_tokens": cached}
        usage |= {
            "cache_creation_input_tokens": 900,
            "cache_creation": {"ephemeral_1h_input_tokens": dice.randrange(900)},
        }
        return curl(body=MESSAGE | {"stream": stream}, usage=usage, **behaviour)
    if api == "chat":
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        return curl("/chat/completions", CHAT | {"stream": stream}, **OPENAI, usage=usage, **behaviour)
    usage = {
        "input_tokens": prompt,
        "output_tokens": output,
        "input_tokens_details": {"cached_tokens": cached},
    }
    return curl("/responses", RESPONSE | {"stream": stream}, **OPENAI, usage=usage, **behaviour)


# How each kind of call is made. The provider reports its usage for the first four; the rest can only be estimated.
ENDINGS = {
    "plain": {"stream": False},
    "streamed": {"stream": True},
    "failed": {"stream": True, "status": 529},
    "abandoned plain": {"stream": False, "delay": 0.6, "options": "-m 0.3"},
    "abandoned stream": {"stream": True, "pause": 1, "options": "-m 0.4"},
    "cut stream": {"stream": True, "cut_after": 2},
}


@pytest.mark.parametrize("kinds", [list(ENDINGS)[:4], list(ENDINGS)], ids=["reported", "with-estimates"])
def test_totals_match_the_providers_ledger(start, ledger, kinds):
    dice, run = random.Random(7), start()
    calls = [dice.choice(kinds) for _ in range(36)]
    assert set(calls) == set(kinds)
    for kind in calls:
        run.sh(random_call(dice, tag=list(ENDINGS).index(kind), **ENDINGS[kind]) + " -o /dev/null")
    eventually(lambda: len(ledger.entries("llm")) == len(calls) - calls.count("failed"))
    run.sh("sleep 0.2")
    report = run.finish()

    tokens, dollars = total(entry for entry in ledger.entries("llm") if entry["tag"] < 4)
    estimated = calls.count("abandoned stream") + calls.count("cut stream")
    assert (report["calls"], report["estimated_calls"]) == (len(calls), estimated)
    if estimated:
        assert report["tokens"]["total"] > tokens + 10 * estimated
        assert report["usd"] > dollars
        assert f"36 calls ({estimated} estimated)" in run.stderr
    else:
        assert (report["tokens"]["total"], report["usd"]) == (tokens, pytest.approx(dollars))
        assert re.fullmatch(
            rf"cordon: [\d.]+s, 36 calls, {tokens:,} tokens, \${dollars:.2f}, 0 refusals\n", run.stderr
        )


@pytest.mark.parametrize("stream", [False, True])
def test_cache_reads_cost_the_same_plain_or_streamed(start, stream):
    run = start()
    ask(
        run,
        body=MESSAGE | {"stream": stream},
        usage={"input_tokens": 4, "output_tokens": 0, "cache_read_input_tokens": 2455},
    )
    assert run.finish()["usd"] == pytest.approx((4 * 1 + 2455 * 0.1) / 1e6)


def test_hidden_iterations_are_charged_at_their_own_models_price(start):
    iterations = [
        {"type": "compaction", "input_tokens": 1000, "output_tokens": 100},
        {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 2000, "output_tokens": 200},
        {"type": "message", "input_tokens": 10, "output_tokens": 1},
    ]
    run = start()
    ask(
        run,
        body=MESSAGE | {"stream": True},
        usage={"input_tokens": 10, "output_tokens": 1, "iterations": iterations},
    )
    assert run.finish()["usd"] == pytest.approx((1010 * 1 + 101 * 5 + 2000 * 5 + 200 * 25) / 1e6)


def test_a_call_in_flight_when_the_run_is_killed_is_charged(cordon, start, ledger):
    run = start()
    run.send(curl(body=MESSAGE | {"stream": True}, pause=5, usage={"input_tokens": 5000}))
    assert run.process.stdout.read(5) == b"event"
    cordon("kill", run.id, check=True)
    report = run.finish()
    assert (report["ending"], report["estimated_calls"], report["tokens"]["input"]) == ("killed", 1, 5000)


@pytest.mark.parametrize(
    ("flags", "policy", "index", "limit"),
    [
        (["--budget", "$1"], "", 1, 1),
        ([], "llm.anthropic.max_usd = 0.5\nllm.openai.max_usd = 0.5", 1, 1),
        ([], "llm.anthropic.max_total_tokens = 100_000\nllm.openai.max_total_tokens = 100_000", 0, 200_000),
    ],
    ids=["run-dollars", "provider-dollars", "tokens"],
)
def test_fifty_parallel_calls_stay_within_the_bound(start, ledger, flags, policy, index, limit):
    run = start(*flags, policy=policy)
    worst = {"greedy": True, "delay": 0.3, "options": "-o /dev/null -w '%{http_code} '"}
    calls = [
        curl(body=MESSAGE | {"max_tokens": 8000, "stream": True}, **worst),
        curl("/chat/completions", CHAT | {"max_tokens": 2000, "n": 4}, **OPENAI, **worst),
    ]
    statuses = run.sh(f"for i in $(seq 25); do {calls[0]} & {calls[1]} & done; wait").split()
    assert (len(statuses), set(statuses)) == (50, {"200", "429"})

    entries = ledger.entries("llm")
    one_prompt = max(len(entry["raw"]) for entry in entries) * [1, 1.25e-6][index]
    assert 0.9 * limit < total(entries)[index] <= limit + one_prompt * (1 if flags else 2)
    assert run.finish()["usd"] == pytest.approx(total(entries)[1])


def test_a_huge_max_tokens_is_lowered_and_not_refused(start, ledger):
    run = start("--budget", "0.05")
    thinking = {"type": "enabled", "budget_tokens": 31999}
    assert ask(run, body=MESSAGE | {"max_tokens": 128_000, "thinking": thinking}).status == 200
    assert ask(run, "/responses", RESPONSE, **OPENAI).status == 200
    message, response = (entry["body"] for entry in ledger.entries("llm"))
    assert 1024 <= message["thinking"]["budget_tokens"] < message["max_tokens"] < 10_000
    assert 2000 < response["max_output_tokens"] < 2500  # The project may be on the priority tier.


def test_a_body_that_needs_no_change_arrives_byte_for_byte(start, ledger):
    body = (
        '{ "model":"claude-haiku-4-5" , "temperature":0.10,"max_tokens":9,"system":"\\u00e9é", "messages":[]}'
    )
    assert ask(start("--budget", 5), body=body).status == 200
    assert ledger.entries("llm")[0]["raw"] == body


def test_limits_on_requests(start, ledger):
    run = start(policy="llm.anthropic.max_requests = 2\nllm.openai.requests_per_minute = 2")
    spent = [ask(run) for _ in range(3)][-1]
    assert (spent.status, spent.error["type"], "x-should-retry: false" in spent.headers) == (
        429,
        "billing_error",
        True,
    )
    hasty = [ask(run, "/responses", RESPONSE, **OPENAI) for _ in range(3)][-1]
    assert (hasty.status, hasty.error["code"]) == (429, "rate_limit_exceeded")
    assert re.search(r"retry-after: (5\d|60)", hasty.headers)
    assert len(ledger.requests) == 4


def test_an_unpriced_model_is_refused_under_a_dollar_budget_until_it_is_priced(start, folder, ledger):
    novel = MESSAGE | {"model": "novel-1"}
    run = start()
    assert ask(run, body=novel).status == 200
    assert run.finish()["unpriced_calls"] == 1

    message = ask(start("--budget", 5), body=novel).error["message"]
    line = re.search(r"models\..*}", message)[0].replace("…", "1000")
    (folder / "prices.toml").write_text(line)
    run = start("--budget", 5, "--prices", folder / "prices.toml")
    assert ask(run, body=novel, usage={"input_tokens": 3, "output_tokens": 4}).status == 200
    assert run.finish()["usd"] == pytest.approx(0.007)


def test_the_model_allowlist_and_features(start, ledger):
    search = MESSAGE | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    run = start("--model", "claude-haiku-*")
    for body in [MESSAGE | {"model": "claude-opus-5"}, MESSAGE | {"fallbacks": [{"model": "claude-opus-5"}]}]:
        assert "--model claude-opus-5" in ask(run, body=body).error["message"]
        assert ask(run, "/v1/messages/count_tokens", body).status == 403
    assert "--feature web_search" in ask(run, body=search).error["message"]
    assert ask(run, "/v1/messages?model=claude-opus-5").status == 403
    assert ledger.requests == []

    run = start("--model", "claude-haiku-*", "--feature", "web-search")
    assert ask(run, body=search, usage={"server_tool_use": {"web_search_requests": 3}}).status == 200
    assert run.finish()["usd"] > 0.03


def test_responses_are_not_stored_unless_the_policy_says_so(start, ledger):
    ask(start(), "/responses", RESPONSE, **OPENAI)
    ask(start(), "/chat/completions", CHAT, **OPENAI)
    ask(start("--feature", "storage"), "/responses", RESPONSE, **OPENAI)
    assert [entry["body"].get("store") for entry in ledger.entries("llm")] == [False, False, None]


def test_a_stream_that_only_reports_a_failure_costs_nothing(start):
    run = start("--budget", 5)
    assert (
        "rate_limit_exceeded"
        in ask(run, "/responses", RESPONSE | {"stream": True}, **OPENAI, fails=True).body
    )
    report = run.finish()
    assert (report["usd"], report["tokens"]["total"], report["estimated_calls"]) == (0, 0, 0)


TOKENS = {"input_tokens": 100, "output_tokens": 10}
DRAWN = {
    "tool_usage": {
        "image_gen": {"input_tokens": 50, "output_tokens": 4000},
        "web_search": {"num_requests": 0},
    }
}


@pytest.mark.parametrize(
    ("call", "microdollars"),
    [
        (curl("/chat/completions", CHAT, **OPENAI, usage={"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 20_110}), 125 + 200_100),
        (curl("/responses", RESPONSE, **OPENAI, usage=TOKENS, reply={"service_tier": "priority"}), 2 * 225),
        (curl("/responses", RESPONSE | {"service_tier": "priority"}, **OPENAI, usage=TOKENS, reply={"service_tier": "default"}), 225),
        (curl(body=MESSAGE | {"stream": True}, usage=TOKENS | {"inference_geo": "us"}), 1.1 * 150),
        (curl("/responses", RESPONSE | {"tools": [{"type": "image_generation"}]}, **OPENAI, usage=TOKENS, reply=DRAWN), 225 + 500 + 160_000),
    ],
    ids=["total", "priority", "downgraded", "geo", "image"],
)  # fmt: skip
def test_a_call_is_charged_as_its_reply_says(start, call, microdollars):
    run = start("--budget", 5, "--feature", "image_generation")
    run.sh(call)
    assert run.finish()["usd"] == pytest.approx(microdollars / 1e6)


def test_the_bound_holds_for_fallbacks(start, ledger):
    fallbacks = [{"model": "claude-opus-5", "max_tokens": 128_000}]
    assert ask(start("--budget", "0.10"), body=MESSAGE | {"fallbacks": fallbacks}).status == 200
    sent = ledger.entries("llm")[0]["body"]
    assert sent["max_tokens"] == 100
    assert (sent["max_tokens"] * 5 + sent["fallbacks"][0]["max_tokens"] * 25) * 1.1 <= 100_000


@pytest.mark.parametrize(
    "ending", [{"cut_after": 1}, {"pause": 1, "options": "-m 0.4"}], ids=["cut", "abandoned"]
)
def test_a_dense_prompt_that_is_cut_off_is_not_undercharged(start, ledger, ending):
    run = start("--budget", 5)
    body = RESPONSE | {"input": "é" * 10_000, "stream": True, "max_output_tokens": 1}
    run.sh(curl("/responses", body, **OPENAI, greedy=True, **ending) + "; sleep 1")
    report, billed_input = run.finish(), ledger.entries("llm")[0]["tokens"]["input"]
    assert billed_input <= report["tokens"]["input"] <= billed_input + (2000 if "cut_after" in ending else 0)


@pytest.mark.parametrize(
    ("path", "body", "options", "feature"),
    [
        ("/chat/completions", CHAT | {"search_parameters": {"mode": "on", "sources": [{"x": 1}]}}, "", "search_parameters"),
        ("/chat/completions", CHAT | {"model": "gpt-5:online"}, "", "web_search"),
        ("/chat/completions", CHAT | {"tools": [{"type": "openrouter:web_search"}]}, "", "web_search"),
        ("/chat/completions", CHAT | {"messages": [{"content": [{"file": {"file_data": "https://x"}}]}]}, "", "url_sources"),
        ("/responses", RESPONSE | {"multi_agent": {"enabled": True}}, "", "multi_agent"),
        ("/v1/messages", MESSAGE | {"billing_policy": {"bill_to": "user_profile"}}, "", "billing_policy"),
        ("/v1/messages", MESSAGE, "-H 'Anthropic-Workspace-Id: w'", "anthropic_workspace_id"),
        ("/v1/messages", MESSAGE, "-H 'anthropic-user-profile-id: u'", "anthropic_user_profile_id"),
    ],
)  # fmt: skip
def test_what_is_not_known_to_be_harmless_needs_the_flag_that_the_refusal_names(
    start, ledger, path, body, options, feature
):
    provider = {} if path == "/v1/messages" else OPENAI
    assert (
        ask(start(), path, body, **provider, options=options)
        .error["message"]
        .endswith(f"allow it with --feature {feature}")
    )
    assert ledger.requests == []
    assert ask(start("--feature", feature), path, body, **provider, options=options).status == 200
    assert not options or options.split("'")[1].split(":")[0].lower() in ledger.requests[0]["headers"]


def test_ordinary_calls_of_other_kinds_pass(start):
    run = start("--budget", 1)
    schema = {"json": {"properties": {"Name": {"type": "string"}, "model": {}}}}
    for path, body in [
        ("/embeddings", {"model": "text-embedding-3-small", "input": ["hi"]}),
        ("/moderations", {"input": "hi"}),
        ("/responses", RESPONSE | {"moderation": {"model": "omni-moderation-latest"}}),
        ("/chat/completions", CHAT | {"structured_outputs": schema, "max_tokens": 0}),
    ]:
        assert ask(run, path, body, **OPENAI).status == 200, path
    assert ask(run, "/messages", MESSAGE | {"max_tokens": 0}).status == 200


def test_embeddings_too_large_to_hold_are_metered_and_stop_at_the_budget(start, ledger):
    run = start(policy="llm.openai.max_total_tokens = 1500")
    call = curl(
        "/embeddings",
        {"model": "m", "input": "x" * 4000},
        **OPENAI,
        repeat=15_000,
        options="-o /dev/null -w '%{http_code} '",
    )
    assert run.sh(f"{call}; {call}") == "200 429"
    report = run.finish()
    assert (report["tokens"]["total"], report["estimated_calls"]) == (
        ledger.entries("llm")[0]["tokens"]["input"],
        0,
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--allow", "api.openai.com"],
        ["--llm", "anthropic", "--allow", "generativelanguage.googleapis.com"],
        ["--llm", "anthropic", "--allow", "bedrock-runtime.eu-west-1.amazonaws.com"],
        ["--llm", "anthropic", "--allow", "*", "--env", "OPENAI_API_KEY"],
        ["--allow", "models.example.org"],
    ],
)
def test_a_budget_that_could_not_meter_a_provider_is_refused(cordon, flags):
    result = cordon.sh("true", "--budget", 5, *flags)
    assert (result.returncode, "--llm" in result.stderr) == (125, True)
    assert cordon.sh("true", *flags).returncode == 0


def test_a_body_in_another_encoding_is_refused(start, ledger):
    run = start()
    for header in ["Content-Encoding: gzip", "Content-Type: application/json; charset=utf-7"]:
        assert ask(run, options=f"-H '{header}'").status == 400
    assert ask(run, body='{"model": "a", "mod\\u0065l": "b"}').status == 400
    assert ledger.requests == []


def test_a_websocket_gets_426_at_once(start):
    assert (
        ask(
            start(), "/responses", None, **OPENAI, options="-H 'Upgrade: websocket' -H 'Connection: Upgrade'"
        ).status
        == 426
    )


def test_a_server_can_be_sent_no_key(cordon, policy, ledger):
    keyless = policy("[llm.openai]\nupstream = 'http://api.openai.com'\nsecret = false")
    explained = policy(cordon("policy", "explain", *keyless, check=True).stdout)
    for flags, env in [
        (explained, {}),
        (["--llm", "openai=http://api.openai.com"], {"OPENAI_API_KEY": None}),
    ]:
        cordon.sh(curl("/chat/completions", CHAT, **OPENAI), *flags, env=env, check=True)
    assert [("authorization" in entry["headers"]) for entry in ledger.requests] == [False, False]
    env = {"OPENAI_BASE_URL": "http://api.openai.com"}
    assert "secret = false" in cordon.sh("true", "--llm", "openai", env=env).stderr


def test_a_local_server_needs_no_key(cordon):
    with Server(("127.0.0.1", 0), lambda _: openai.serve, tls=False) as server:
        server.start()
        flags = ["--llm", f"openai=http://127.0.0.1:{server.server_address[1]}"]
        assert (
            "Hello"
            in cordon.sh(
                curl("/chat/completions", CHAT, **OPENAI), *flags, env={"OPENAI_API_KEY": None}
            ).stdout
        )
        server.shutdown()


def test_the_report_does_not_follow_a_link_that_the_agent_left(cordon, folder):
    (folder / "work").mkdir()
    (folder / "precious").write_text("mine")
    cordon.sh(
        "ln -s ../precious report; exit 3",
        "--workspace",
        folder / "work",
        "--in-place",
        "--report",
        folder / "work/report",
    )
    assert (folder / "precious").read_text() == "mine"
    assert json.loads((folder / "work/report").read_text())["status"] == 3
