"""Going on with an ended run, and returning to a detached one."""

import pytest

from harness import eventually, set_script
from repository import tree

HELLO = "Hello from the mock provider."
WORK = """echo more >> a; rm b; mkdir -p d/e; echo x > d/e/f; ln d/e/f d/g; ln -s e/f d/l; chmod 555 d/e
touch -d 2020-01-01 a; git add a; git commit -qm second; truncate -s 50M d/hole; echo note > ~/note"""
STATE = "find . -name .git -prune -o -type d -printf '%p %m\\n' -o -printf '%p %m %n %s %l\\n' | sort; stat -c %y a"


def shell(home, script, *flags, verb="run"):
    start = ["--workspace", ".", "--keep-home"] if verb == "run" else []
    result = home(verb, *start, *flags, "--", "sh", "-ec", script)
    assert result.returncode == 0, result.stderr
    return result


def resume(home, script, *flags):
    return shell(home, script, *flags, verb="resume")


@pytest.mark.parametrize(
    ("agent", "prompt", "tool"),
    [("claude", "❯", ("Bash", "command")), ("codex", "›", ("exec_command", "cmd"))],  # noqa: RUF001
)
def test_a_conversation_outlives_its_terminal_and_the_daemons(cordon, home, ledger, agent, prompt, tool):
    name, key = tool
    set_script((name, {key: "echo edited-$((6 * 7)) >> a"}))
    (home.path / ".codex/config.toml").unlink()  # Codex would offer a newer model.
    screen = home.open_terminal()
    screen.enter(f"cordon {agent} --budget 20")

    screen.say(prompt, "remember the aardvark")
    screen.shows(HELLO)
    eventually(
        lambda: HELLO in home("exec", "last", "--", "sh", "-c", "cat $(find ~ -name '*.jsonl')").stdout
    )
    screen.close()
    eventually(lambda: not cordon.ps())
    cordon("down", check=True)
    cordon("up", check=True)

    set_script((name, {key: "true"}), (name, {key: "tail -1 a"}))
    home.open_terminal().enter("cordon resume")
    screen.shows(HELLO)
    screen.say(prompt, "and the zebra")
    call = eventually(lambda: [one for one in ledger.entries("llm") if "edited-42" in one["raw"]], 60)[0]
    assert ("aardvark" in call["raw"], "zebra" in call["raw"]) == (True, True)
    assert "edited-42" not in (home.project / "a").read_text()


def test_a_run_goes_on_with_its_changes_home_name_and_policy(home):
    first = shell(home, f"{WORK}; {STATE}", "--name", "feat", "--env", "A=1", "--allow", "example.org")
    shown = home("diff").stdout
    assert "this folder has no run" in home("resume", cwd=home.path).stderr
    home.sh("echo mine > later")
    second = resume(home, f"{STATE}; cat ~/note; echo $A $B; git log -1 --format=%s", "feat", "--env", "B=2")
    assert second.stdout == first.stdout + "note\n1 2\nsecond\n"
    assert home("diff", "feat").stdout == shown
    third = resume(
        home, "echo $A $B; curl -so /dev/null -w '%{http_code}' http://example.org/; echo last > c"
    )
    assert third.stdout == "1 2\n200"
    home("apply", "feat", check=True)
    assert home.sh("git log -1 --format=%s; cat c later d/l") == "second\nlast\nmine\nx"
    assert "spared" not in home("prune", "--older-than", 0).stderr
    assert "no run to resume" in home("resume").stderr
    assert not list(home.user.dir.glob("state/**/saved/*"))


def test_a_run_can_take_in_what_i_changed_meanwhile(home):
    shell(home, "sed -i s/1/one/ a; echo new > c; echo agent > b")
    home.sh("sed -i s/9/nine/ a; echo mine > later; echo user > b")
    result = resume(home, "head -1 a; tail -1 a; cat c later; grep -c '^<<<<<<<' b", "--update")
    assert result.stdout.split() == ["one", "nine", "new", "mine", "1"]
    assert "you and the run both changed b" in result.stderr
    assert "spared 2 runs" in home("prune", "--older-than", 0).stderr


def test_after_an_apply_only_what_is_new_is_a_change(home):
    shell(home, "echo more >> a; git commit -qam second; echo x > .envrc")
    assert "has commits" in home("resume", "--update", "--", "true").stderr
    home("apply", check=True)
    assert resume(home, "git log -1 --format=%s; cat .envrc; echo again >> a").stdout == "second\nx\n"
    home("apply", check=True)
    assert home.sh("tail -2 a; ls -A").split() == ["more", "again", ".git", "a", "b"]


def test_a_resume_that_fails_loses_nothing(home):
    shell(home, "head -c 30M /dev/urandom > big; echo note > ~/note")
    failed = home("resume", "--disk", "8M", "--", "true")
    assert (failed.returncode, "restore the changes" in failed.stderr) == (125, True), failed.stderr
    assert home("resume", "--timeout", "1ms", "--", "true").returncode == 124
    assert "spared 1 run" in home("prune", "--older-than", 0).stderr
    assert "must stay" in home("resume", "--in-place", "--", "true").stderr
    assert resume(home, "cat ~/note; wc -c < big").stdout == f"note\n{30 << 20}\n"


def test_links_that_an_agent_left_in_its_home_lead_nowhere_outside(home):
    before = tree(home.path)
    plant = f"cd; rm -r .claude .claude.json .gitconfig; ln -s {home.path}/.claude {home.path}/.claude.json .; mkfifo .gitconfig"
    home("run", "--agent", "claude", "--", "sh", "-ec", plant, check=True)
    assert "primaryApiKey" not in resume(home, "cat ~/.claude.json").stdout
    assert tree(home.path) == before


def test_a_kept_home_is_held_to_the_disk_limit(home):
    result = home(
        "run",
        "--keep-home",
        "--disk",
        "16M",
        "--",
        "sh",
        "-c",
        "for n in $(seq 99); do head -c 4M /dev/urandom > ~/$n; sleep 0.1; done",
    )
    assert "ran out of disk" in result.stderr


def test_a_cache_is_one_projects_own(home):
    def count(*flags):
        script = "echo >> /data/n; echo >> ~/.npm/n; cat /data/n ~/.npm/n | wc -l"
        return home(
            "run", "--cache", "mine:/data", "--cache", "NPM", *flags, "--", "sh", "-ec", script
        ).stdout

    assert [count(), count("--workspace", "."), count("--workspace", "../dotfiles")] == ["2\n", "4\n", "2\n"]
    assert not (home.path / ".npm").exists()
    assert "removed 4 caches" in home("prune", "--caches").stderr
    assert count() == "2\n"
    assert "cannot name a cache" in home("run", "--cache", "../x:/data", "--", "true").stderr


def test_attach_redraws_a_detached_terminal_and_a_key_detaches(home):
    home("run", "-dt", "--name", "dev", "--env", "PS1=inside$ ", "--", "bash", "--norc", check=True)
    screen = home.open_terminal()
    screen.enter("cordon attach dev")
    screen.shows(r"^inside\$")
    screen.enter("kept=$((6 * 7)); stty size")
    screen.shows("^50 100")
    screen.press("C-\\")
    screen.shows("detached; the run goes on")
    screen.enter("clear; cordon attach; echo status $?")
    screen.shows(r"Ctrl-. detaches\s+inside\$")
    screen.enter("exit $kept")
    screen.shows("status 42")
    assert "50 100" in home("logs", "dev").stdout


def test_a_run_warns_before_its_time_limit_and_a_grant_moves_it(home):
    home("run", "-d", "--timeout", "10s", "--", "sleep", "12", check=True)
    home("grant", "last", "--timeout", "1m", check=True)
    extended = home.user.ps()[0]["id"]
    home("run", "-d", "--timeout", "10s", "--", "sleep", "12", check=True)
    assert [home("wait", run).returncode for run in ("last", extended)] == [124, 0]
    assert ["time limit comes in 1s" in home("logs", run).stderr for run in ("last", extended)] == [
        True,
        False,
    ]
    assert "extension" in [line["kind"] for line in home.user.record(extended)]


@pytest.mark.parametrize(("user", "flags"), [("agent", []), ("root", ["--root"])])
def test_ssh_reaches_a_live_run(cordon, work, folder, user, flags):
    env = {"XDG_CONFIG_HOME": folder}
    cordon("run", "-d", "--name", "dev", "--workspace", work, "--env", "A=1", *flags, check=True)
    (folder / "config").write_text(cordon("ssh-config", env=env, check=True).stdout)
    options = ["-F", folder / "config"]
    cordon.host("scp", *options, folder / "config", "dev.cordon:copied", env=env)
    script = "echo $A $(whoami) $(ls) ${SSH_AUTH_SOCK:-no agent}; test -t 0"
    assert (
        cordon.host("ssh", *options, "-tt", "dev.cordon", script, env=env).stdout.strip()
        == f"1 {user} a copied src no agent"
    )
