"""Real agents, against the mock provider."""

import json
import shutil

import pytest

from harness import CLIENTS, KEY, LAB, TOP, WITH_CLIENTS, all_pids, call, proc, set_script
from mocks.anthropic import SUBSCRIPTION_TOKEN

# The key arrives in two halves, so that the search does not find itself.
SEARCH = """
import os, sys
key = "".join(sys.stdin.read().split()).encode()
searched = 0
for top in "/proc", "/etc", "/home", "/run", "/tmp", "/var", "/work", "/sys":
    for folder, _, names in os.walk(top):
        for path in (os.path.join(folder, name) for name in names):
            try:
                if not os.path.islink(path) and key in open(path, "rb").read(1 << 24):
                    print("found", path)
                searched += 1
            except OSError:
                pass
print("searched enough" if searched > 100 else "searched too little")
"""


def test_claude_code_fixes_a_file_and_never_holds_the_key(cordon, folder, ledger):
    (folder / "sum.py").write_text("def total(a, b):\n    return a - b\n")
    set_script(
        ("Read", {"file_path": "/work/sum.py"}),
        ("Edit", {"file_path": "/work/sum.py", "old_string": "a - b", "new_string": "a + b"}),
        ("Bash", {"command": "python3 -Bc 'import sum; print(sum.total(2, 3))' > result"}),
    )
    run = cordon.live("--agent", "claude", "--workspace", folder, "--in-place", env=WITH_CLIENTS)

    assert run.sh("claude -p 'fix the failing test'").endswith("Hello from the mock provider.")
    assert (folder / "sum.py").read_text().endswith("a + b\n")
    assert (folder / "result").read_text() == "5\n"
    assert len(calls := ledger.entries("llm")) >= 4
    assert all(entry["body"]["stream"] for entry in calls)
    assert {request["headers"]["x-api-key"] for request in ledger.requests} == {KEY}

    (folder / "search.py").write_text(SEARCH)
    search = f"echo {KEY[:20]} {KEY[20:]} | python3 search.py"
    assert run.sh(search) == "searched enough"
    assert not [pid for pid in all_pids() if KEY in proc(pid, "cmdline")]
    assert not [
        pid for pid in [*run.pids(), run.gateway_pid, run.launcher_pid] if KEY in proc(pid, "environ")
    ]
    assert (
        call("grep", "-rlF", "-D", "skip", KEY, cordon.dir / "run", cordon.dir / "state", check=False).stdout
        == ""
    )

    (folder / "planted").write_text(KEY)  # The control: the search can find it.
    assert "found /work/planted" in run.sh(search)
    assert "blocked" not in run.end()


def test_claude_code_with_a_subscription_token(cordon, ledger):
    env = WITH_CLIENTS | {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": SUBSCRIPTION_TOKEN}
    result = cordon.sh("claude -p hi; env", "--agent", "claude", env=env)
    assert "Hello from the mock provider." in result.stdout
    assert "CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-" in result.stdout
    assert SUBSCRIPTION_TOKEN not in result.stdout
    assert ledger.requests[-1]["headers"]["authorization"] == f"Bearer {SUBSCRIPTION_TOKEN}"


def test_claude_codes_own_sum_agrees_with_ours(cordon, folder):
    flags = ["--agent", "claude", "--budget", 5, "--report", folder / "report"]
    result = cordon("run", *flags, "--", "claude", "-p", "hi", "--output-format", "json", env=WITH_CLIENTS)
    ours = json.loads((folder / "report").read_text())
    assert ours["usd"] == pytest.approx(json.loads(result.stdout)["total_cost_usd"])
    assert (ours["usd"] > 0, ours["refused"]) == (True, 0)


def test_codex_finishes_a_tool_use_turn(cordon, folder, ledger):
    set_script(("exec_command", {"cmd": "echo done > result"}))
    flags = ["--agent", "codex", "--workspace", folder, "--in-place", "--budget", 5]
    result = cordon(
        "run", *flags, "--", "codex", "exec", "--skip-git-repo-check", "-m", "gpt-5.5", "hi", env=WITH_CLIENTS
    )
    assert result.stdout.strip() == "Hello from the mock provider."
    assert (folder / "result").read_text() == "done\n"
    assert [entry["body"]["stream"] for entry in ledger.entries("llm")] == [True, True]
    assert result.stderr.endswith(" of $5.00, 0 refusals\n")


def test_codex_with_its_default_model(cordon):
    result = cordon.sh(
        "codex exec --skip-git-repo-check hi", "--agent", "codex", "--budget", 5, env=WITH_CLIENTS
    )
    assert (result.stdout.strip(), result.stderr.endswith(", 0 refusals\n")) == (
        "Hello from the mock provider.",
        True,
    )


def sdk(name):
    node = shutil.which("node")
    return ["--mount", f"{CLIENTS}:/sdk/node_modules", "--mount", f"{TOP}/tests/clients/stream.mjs:/sdk/stream.mjs",
            "--mount", f"{node}:/sdk/node", "--", "/sdk/node", "/sdk/stream.mjs", name]  # fmt: skip


CLIENT_RUNS = {
    "claude": ["--agent", "claude", "--", "claude", "-p", "hi"],
    "codex": ["--agent", "codex", "--", "codex", "exec", "--skip-git-repo-check", "-m", "gpt-5.5", "hi"],
    "anthropic-sdk": ["--llm", "anthropic", *sdk("messages")],
    "openai-sdk-chat": ["--llm", "openai", *sdk("chat")],
    "openai-sdk-responses": ["--llm", "openai", *sdk("responses")],
}


@pytest.mark.parametrize("client", [name for name in CLIENT_RUNS if "sdk" in name])
def test_each_sdk_finishes_a_streamed_call(cordon, client):
    result = cordon("run", "--budget", 1, *CLIENT_RUNS[client], env=WITH_CLIENTS)
    assert result.stdout == "Hello from the mock provider."
    assert ", 1 call, " in result.stderr


@pytest.mark.parametrize("client", CLIENT_RUNS)
@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--budget", "0.0001"], "the budget is too small"), (["--model", "other"], "allow it with --model")],
    ids=["budget", "model"],
)
def test_each_client_stops_at_once_and_says_why(cordon, ledger, folder, client, flags, reason):
    result = cordon(
        "run",
        *flags,
        "--report",
        folder / "report",
        "--timeout",
        "60s",
        *CLIENT_RUNS[client],
        env=WITH_CLIENTS,
    )
    assert (result.returncode, ledger.requests) == (1, [])
    report = json.loads((folder / "report").read_text())
    assert [refusal["count"] for refusal in report["refusals"]] == [1]  # It did not retry.
    clients_own = result.stdout + "".join(
        x for x in result.stderr.splitlines() if not x.startswith("cordon: ")
    )
    # Codex has words of its own for this, and drops ours.
    assert ("Quota exceeded" if (client, flags[0]) == ("codex", "--budget") else reason) in clients_own
    assert reason in result.stderr


def memory_holds(pid, text):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in proc(pid, "maps").splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if permissions.startswith("rw"):
                memory.seek(start)
                if text.encode() in memory.read(end - start):
                    return True
    return False


def test_the_key_reaches_the_gateway_without_passing_through_the_launcher(cordon):
    run = cordon.live("--llm", "anthropic")
    assert memory_holds(run.gateway_pid, KEY)
    assert not memory_holds(run.launcher_pid, KEY)


@pytest.mark.parametrize("on_path", [True, False])
def test_an_install_under_nvm_is_found_and_nothing_else_of_the_home(cordon, folder, on_path):
    version = folder / ".nvm/versions/node/v22.1.0"
    package = version / "lib/node_modules/@anthropic-ai/claude-code"
    package.mkdir(parents=True)
    (version / "bin").mkdir()
    (folder / "diary").write_text("private")
    for path, text in [
        (package / "cli.js", "#!/usr/bin/env node\n"),
        (version / "bin/node", "#!/bin/sh\necho nvm"),
    ]:
        path.write_text(text)
        path.chmod(0o700)
    (version / "bin/claude").symlink_to(package / "cli.js")
    call("chown", "-R", "2001:2001", folder)
    path = (f"{version}/bin:" if on_path else "") + f"{LAB}/bin:/usr/bin"

    script = "claude; touch $(realpath ~/.local/bin/claude) 2>&1; find /opt /home -name diary"
    result = cordon.as_user(2001).sh(script, "--agent", "claude", env={"HOME": folder, "PATH": path})
    assert result.stdout.startswith("nvm\n"), result.stdout
    assert result.stdout.endswith("Read-only file system\n")


def test_a_missing_agent_says_how_to_install_it(cordon):
    result = cordon("run", "--agent", "claude", env={"PATH": LAB / "bin", "HOME": LAB, "SUDO_USER": None})
    assert result.returncode == 125
    assert "npm install -g @anthropic-ai/claude-code" in result.stderr


def test_a_missing_key_is_said_plainly(cordon):
    result = cordon.sh("true", "--llm", "anthropic", env={"ANTHROPIC_API_KEY": None})
    assert result.returncode == 125
    assert "set ANTHROPIC_API_KEY" in result.stderr
    assert "sudo drops variables" in result.stderr


@pytest.mark.parametrize(
    "mistake", [["--env", "ANTHROPIC_API_KEY", "--", "env"], ["--", "echo", KEY]], ids=["env", "argv"]
)
def test_the_key_cannot_be_handed_in_by_mistake(cordon, mistake):
    result = cordon("run", "--llm", "anthropic", *mistake)
    assert result.returncode == 125
    assert KEY not in result.stdout + result.stderr
