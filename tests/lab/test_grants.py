"""Grants, rules that ask or lapse, and the commands that explain and suggest a policy."""

import json
import re
import tomllib

import jsonschema
import pytest

from harness import TOP, eventually, read_line
from llm import MESSAGE, curl

GET = "curl -s https://example.org"
HELLO = "hello from example.org"
# Holds a connection, and says when it is cut.
HOLD = "bash -c 'exec 3<>/dev/tcp/echo.example.org/7; head -n 1 <&3; cat <&3 2>/dev/null; echo cut'"


def test_a_grant_acts_at_once_and_revoking_it_cuts_its_connections(cordon):
    run = cordon.live("--allow", "example.org:7")
    assert run.sh(GET) == ""
    cordon("grant", run.id, "--allow", "echo.example.org:7", "--allow", "example.org", check=True)
    assert run.sh(GET) == HELLO
    run.send(HOLD)
    assert read_line(run.process.stdout) == "welcome"
    assert cordon.json("inspect", run.id)["grants"] == ["echo.example.org:7, example.org:80,443"]
    assert "no live run" in cordon.as_user(2002)("revoke", run.id).stderr
    cordon("revoke", run.id, "--allow", "echo.example.org", check=True)
    assert (read_line(run.process.stdout), run.sh(GET)) == ("cut", "")
    assert "no such grant" in cordon("revoke", run.id, "--allow", "example.org").stderr
    assert [line["kind"] for line in cordon.record() if "number" in line] == ["grant", "revocation"]


def test_a_grant_expires_by_itself_and_cuts_its_connections(cordon):
    run = cordon.live()
    cordon("grant", run.id, "--allow", "echo.example.org:7", "--for", "2s", check=True)
    assert run.sh(HOLD) == "welcome\ncut"
    assert "its rule (grant 1) " in run.sh("dig echo.example.org")
    eventually(lambda: "expiry" in [line["kind"] for line in cordon.record()])


def test_once_and_a_denial(cordon):
    run = cordon.live("--deny", "no.example.org")
    cordon("grant", run.id, "--allow", "*.example.org", "--once", check=True)
    assert (
        run.sh("for host in no a a; do curl -s https://$host.example.org; done") == "hello from a.example.org"
    )
    assert "a denial always wins" in cordon("grant", run.id, "--allow", "no.example.org").stderr


def test_a_push_and_more_budget_can_be_granted(cordon):
    run = cordon.live("--git", "github.com/acme/widgets", "--llm", "anthropic", "--budget", "0.00001")
    run.sh("git clone -q https://github.com/acme/widgets .")
    push = "git push -q origin HEAD:granted/{} 2>/dev/null && echo pushed"
    assert (run.sh(push.format(1)), "budget is too small" in run.sh(curl())) == ("", True)
    cordon("grant", run.id, "--push", "granted/*", "--once", check=True)
    cordon("grant", run.id, "--budget", 1, check=True)
    assert (run.sh(push.format(1)), run.sh(push.format(2)), "Hello" in run.sh(curl())) == ("pushed", "", True)


def test_a_rule_that_asks_holds_the_request_until_it_is_granted(cordon, policy, ledger):
    run = cordon.live(*policy("[[allow]]\nhost = 'example.org'\nask = true\nmethods = 'GET'"))
    run.send(GET)
    hint = read_line(run.process.stderr)
    assert (ledger.entries("connection"), cordon.json("inspect", run.id)["asking"]) == ([], "example.org")
    cordon(*hint.split("terminal: cordon ")[1].split(), check=True)
    assert read_line(run.process.stdout) == HELLO
    cordon("grant", run.id, "--allow", "example.org", check=True)
    assert "allows only GET" in run.sh(f"{GET} -X PUT")  # The answer does not widen the rule.


def test_a_rule_that_asks_refuses_on_a_timeout(cordon, policy, ledger):
    result = cordon.sh(GET, *policy("[[allow]]\nhost = 'example.org'\nask = true\nask_timeout = '0.3s'"))
    assert (ledger.entries("connection"), "no one granted it within 0.3s" in result.stderr) == ([], True)


def test_a_rule_with_uses_or_a_window(cordon, policy):
    run = cordon.live(*policy("""
        allow = [
          { host = "example.org", uses = 2 },
          { host = "echo.example.org:7", until = "3s" },
          { host = "later.example.org", from = 2999-01-01T00:00:00+02:00 },
        ]"""))  # fmt: skip
    assert run.sh(HOLD) == "welcome\ncut"
    assert run.sh(f"{GET}; {GET}; {GET}; curl -s later.example.org").splitlines() == [HELLO] * 2


def test_a_refused_run_succeeds_under_its_suggested_policy_and_reaches_nothing_more(cordon, policy):
    wider = "[[allow]]\nhost = '*.example.org'\npaths = '/a/**'\n[[allow]]\nhost = 'unused.test'"
    flags = (
        *policy(wider),
        "--llm",
        "anthropic",
        "--model",
        "other",
        "--git",
        "github.com/acme/widgets",
        "--push",
        "x",
    )
    script = f"""{curl(options="-fo /dev/null")} && echo llm; curl -sf https://example.org https://api.example.org/b
        git clone -q https://github.com/acme/widgets . && git push -q origin HEAD:suggested && echo pushed"""
    assert cordon.sh(script, *flags).stdout == ""
    suggested = policy(cordon("policy", "suggest", "last", check=True).stdout)
    result = cordon.sh(script, *suggested)
    assert result.stdout == f"llm\n{HELLO}\nhello from api.example.org\npushed\n"
    more = f"""curl -sf https://unused.test https://x.example.org/a https://api.example.org/a https://example.org:8443
        {curl(body=MESSAGE | {"model": "other"}, options="-f")}
        git clone -q https://github.com/acme/widgets . && git push -q origin HEAD:x && echo pushed"""
    assert cordon.sh(more, *suggested).stdout == ""


def test_a_suggestion_says_what_the_record_lacks(cordon, policy):
    cordon.sh("true", *policy("env.CI = 'on'\noutput.patterns = 'ACME-[0-9]+'"), check=True)
    text = cordon("policy", "suggest", "last").stdout
    assert ("no value for env.CI" in text, "no text for output.patterns" in text, "ACME" in text) == (
        True,
        True,
        False,
    )
    cordon("policy", "check", policy(text)[1], check=True)


def test_a_granted_address_is_reached_through_the_proxy(cordon):
    run = cordon.live()
    assert "$CORDON_GATEWAY as the proxy" in cordon("grant", run.id, "--allow", "203.0.113.10:80").stderr
    assert "cordon" not in run.sh("curl -sx $CORDON_GATEWAY http://203.0.113.10/")
    assert [line["host"] for line in cordon.record() if line["kind"] == "request"] == ["203.0.113.10"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[[allow]]\nhots = 'a.test'", ":2: allow.hots: unknown key; did you mean host?"),
        ("[[allow]]\nhost = 'a.test'\n[[deny]]\nhost = '*'", ":1: the rule for a.test can never match"),
        ("allow = ['*.a.test', { host = 'b.a.test', methods = 'GET' }]", "the limits on b.a.test do nothing"),
        ("[[alarm]]\ncall = 'ptrac'", "did you mean ptrace?"),
        ("output.patterns = '('", "not in RE2's syntax"),
    ],
)
def test_policy_check(cordon, policy, text, complaint):
    result = cordon("policy", "check", policy(text)[1])
    assert (result.returncode != 0, complaint in result.stderr) == (True, True)


def test_explain_names_the_deciding_rule(cordon, policy):
    flags = policy(
        "[[allow]]\nhost = '*.a.test'\nmethods = 'GET'\n[[deny]]\nhost = 'no.a.test'\n[llm.openai]"
    )
    for asked, status, words in [
        (["https://b.a.test/x?q"], 0, ":1), if its address is public; it is intercepted"),
        (["b.a.test", "--method", "put"], 1, ":1) does not allow PUT /"),
        (["http://no.a.test"], 1, ":4), and a denial always wins"),
        (["api.openai.com/v1/models"], 0, "metered by [llm.openai]"),
        (["a.test:22"], 1, "--allow a.test:22"),
    ]:
        result = cordon("policy", "explain", *flags, *asked)
        assert (result.returncode, words in result.stdout) == (status, True), result.stdout


def test_every_key_is_in_the_schema_and_survives_being_explained(cordon, policy):
    schema = json.loads(cordon("policy", "schema").stdout)
    example = TOP / "examples/everything.toml"
    explained = cordon("policy", "explain", example, check=True).stdout
    for text in [example.read_text(), explained]:
        jsonschema.validate(tomllib.loads(text), schema)
    assert tomllib.loads(cordon("policy", "explain", *policy(explained)).stdout) == tomllib.loads(explained)

    tables = {"": schema, "[llm.openai]": schema["definitions"]["provider"]}
    for name, table in schema["properties"].items():
        tables |= {f"[[{name}]]": table["items"]} if "properties" in table.get("items", {}) else {}
        tables |= {f"[{name}]": table} if name in ["limits", "workspace", "output"] else {}
    for header, table in tables.items():
        complaint = cordon("policy", "check", policy(f"{header}\nzzzzzzzz = 1")[1]).stderr
        assert set(re.findall(r"\w+", complaint.split("the choices are")[1])) == set(table["properties"]), (
            header
        )
