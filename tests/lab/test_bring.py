"""Agents in a developer's own home."""

import json

import pytest

from harness import CONDA, LAB, call, set_script
from home import CANARY, NVM
from mocks import google

HELLO = "Hello from the mock provider."
WORK = "echo done > result"
TURNS = {
    "claude": (["-p", "hi"], ("Bash", {"command": WORK})),
    "codex": (["exec", "hi"], ("exec_command", {"cmd": WORK})),
    "gemini": (["-p", "hi"], ("run_shell_command", {"command": WORK})),
    "opencode": (["run", "hi"], ("bash", {"command": WORK, "description": "work"})),
    "copilot": (["-p", "hi"], ("bash", {"command": WORK, "description": "work"})),
    "qwen": (["hi"], ("run_shell_command", {"command": WORK, "is_background": False})),
    "pi": (["-p", "hi"], ("bash", {"command": WORK})),
}


@pytest.mark.parametrize("agent", TURNS)
def test_each_preset_finishes_a_metered_turn_with_no_flag_but_a_budget(home, ledger, agent):
    arguments, tool_call = TURNS[agent]
    set_script(tool_call)
    env = home.with_newer_node() | {"GEMINI_API_KEY": google.KEY}
    result = home(agent, "--budget", 20, "--", *arguments, env=env)
    assert HELLO in result.stdout, result.stderr
    assert " of $20.00, 0 refusals" in result.stderr
    assert "+done" in home("diff").stdout
    assert sum(line["usd"] > 0 for line in home.user.record() if line["kind"] == "llm") >= 2


@pytest.mark.parametrize(("agent", "model"), [("claude", "claude-haiku-4-5"), ("codex", "gpt-5.5")])
def test_an_agent_has_its_own_instructions_and_model(home, ledger, agent, model):
    result = home(agent, "--", *TURNS[agent][0])
    assert f"brought {agent}'s set-up, git's settings, nvm, rustup" in result.stderr
    last = ledger.entries("llm")[-1]
    assert (last["body"]["model"], "answer in limericks" in last["raw"]) == (model, True)
    assert ("careful-review" in last["raw"]) == (agent == "claude")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_no_credential_of_the_home_is_inside_and_nothing_flows_back(home, agent):
    search = f"env; grep -rsaI -D skip {CANARY[:12]} /home /etc /run /tmp {home.path} /work/; echo x > ~/.claude.json"
    listing = f"find {home.path} -newer {home.node} -type f ! -path '*/project/*'"
    before = home.sh(listing)
    result = home("run", "--agent", agent, "--workspace", ".", "--", "sh", "-c", search)
    assert (result.returncode, CANARY[:12] in result.stdout) == (0, False), result.stdout
    assert home.sh(listing) == before
    home.sh(f"echo {CANARY} > notes")  # The control: the search can find it.
    assert CANARY in home("run", "--agent", agent, "--workspace", ".", "--", "sh", "-c", search).stdout


def test_a_server_gets_the_placeholder_of_a_secret_that_a_door_swaps(home, policy):
    flags = policy("[[allow]]\nhost = 'api.example.org'\nsecret = { env = 'TRACKER' }")
    script = "echo $TRACKER; cat ~/.claude.json"
    shown = home(
        "run", "--agent", "claude", *flags, "--", "sh", "-c", script, env={"TRACKER": CANARY[:12]}
    ).stdout
    placeholder, settings = shown.split("\n", 1)
    server = json.loads(settings)["mcpServers"]["tracker"]
    assert server["env"] == {"PLAIN": placeholder, "DEBUG": "1"}
    assert server["args"] == ["--token", placeholder, "withheld-by-cordon", "--port", "8080"]
    again = home("resume", "--", "sh", "-c", "echo $TRACKER", env={"TRACKER": CANARY[:12]})
    assert again.stdout.strip() == placeholder


def test_git_is_mine_and_a_commit_succeeds(home):
    home.sh("git config commit.gpgsign true")
    script = "touch c x.swp; git add .; git commit -qm second; git subject; git log -1 --format='%an %ae'; git ls-files"
    result = home("run", "--bring", "--workspace", ".", "--", "sh", "-ec", script)
    assert result.stdout.splitlines() == ["second", "Alice A Example alice@example.org", "a", "b", "c"], (
        result.stderr
    )


def test_my_toolchains_are_there_read_only_and_my_scripts_are_not(home):
    script = (
        f"node -p process.execPath; cargo; echo; command -v mine opa; touch {home.path}/{NVM}/x; echo $TZ"
    )
    conda = LAB / "conda"  # The checkout may be where a sandbox has a folder of its own.
    conda.mkdir()
    call("mount", "--bind", "-o", "ro", CONDA.parent, conda)
    env = {"TZ": "Asia/Tokyo", "PATH": f"{home.variables['PATH']}:{conda}/bin"}
    result = home("run", "--bring", "--", "bash", "-c", script, env=env)
    assert result.stdout.splitlines() == [
        str(home.node),
        "default_toolchain = 'stable'",
        f"{conda}/bin/opa",
        "Asia/Tokyo",
    ]
    assert "Read-only" in result.stderr
    assert f"#   {home.path}/{NVM}\n" in home("policy", "explain", "--agent", "claude").stdout


@pytest.mark.parametrize("flags", [[], ["--agent", "claude", "--no-bring"]])
def test_a_plain_run_brings_nothing(home, flags):
    result = home(
        "run", *flags, "--", "sh", "-c", f"git config user.name; ls ~/.claude/CLAUDE.md {home.path}"
    )
    assert (result.stdout, "brought" in result.stderr) == ("Cordon agent\n", False)


def test_an_agent_starts_beside_my_own_mount_and_path(home):
    flags = ["--mount", f"{home.path}/.claude/commands:/home/agent/.claude", "--env", "PATH=/opt/x:/usr/bin"]
    assert HELLO in home("run", "--agent", "claude", *flags, "--", "claude", "-p", "hi").stdout
    assert home("run", "--", "stat", "-c", "%u", "/").stdout == "0\n"


def test_any_program_is_an_agent_also_behind_a_shim_or_with_my_own_preset(home):
    assert home("run", "--agent", "mine").stdout == "mine\n"
    home.sh(f"""cd; mkdir -p .asdf/shims real; printf '#!/bin/sh\necho $GREETING "$@"' > real/tool
        printf '#!/bin/sh\necho {home.path}/real/$2' > bin/asdf; printf '#!/bin/sh\nexit 9' > .asdf/shims/tool
        chmod +x real/tool bin/asdf .asdf/shims/tool; mkdir -p .config/cordon/agents
        echo 'env.GREETING = "hello from ${{folder}}"' > .config/cordon/agents/tool.toml""")
    env = {"PATH": f"{home.path}/.asdf/shims:{home.variables['PATH']}"}
    assert home("tool", "--", "-x", env=env).stdout == f"hello from {home.project} -x\n"
    assert "did you mean claude?" in home("run", "--agent", "claud").stderr


def test_a_projects_links_choose_no_mount(home):
    home.sh("""mkdir -p .venv/bin ../private/bin; touch .venv/pyvenv.cfg; cp ../bin/mine .venv/bin/tool
        cp ../bin/mine ../private/bin/python; ln -s ~/private/bin/python .venv/bin""")
    env = {"PATH": f"{home.project}/.venv/bin:{home.variables['PATH']}"}
    script = f"tool; ls {home.path}/private"
    assert (
        home("run", "--agent", "tool", "--workspace", ".", "--", "sh", "-c", script, env=env).stdout
        == "mine\n"
    )
    assert "is a link in a folder" in home("run", "--agent", "python", "--workspace", ".", env=env).stderr
