"""The interface for programs: --detach, exec, cp, logs and wait."""

import json
import os

import pytest

from harness import KEY, TOP, call, eventually, read_line, set_script


@pytest.fixture
def box(cordon):
    return cordon.json("run", "--detach", "--env", "GREETING=hi")["id"]


def test_a_detached_run_outlives_its_caller_and_keeps_its_output(cordon):
    script = "echo out; echo err >&2; until [ -e go ]; do sleep 0.1; done; printf last; exit 3"
    name = cordon.sh(script, "--detach", "--name", "night", check=True).stdout.strip()
    follower = cordon.spawn("logs", "-f", "night")
    assert read_line(follower.stdout) == "out"
    cordon("exec", name, "--", "touch", "go")
    waited = cordon("wait", "night", "--json")
    assert (waited.returncode, json.loads(waited.stdout)["ending"]) == (3, "exited")
    assert follower.communicate(timeout=20) == (b"last", b"err\n")
    assert cordon("logs", "last").stdout == "out\nlast"


def test_a_detached_run_that_cannot_start_says_why(cordon, box):
    result = cordon("run", "--detach", "--mount", "/proc:/m")
    assert (result.returncode, result.stdout, "cannot share /proc" in result.stderr) == (125, "", True)
    assert "is live" in cordon("rm", box).stderr


def test_a_flood_of_output_keeps_only_its_end(cordon):
    cordon.sh("yes 0123456789 | head -c 60M; echo; echo end", "--detach")
    cordon("wait", "last", check=True)
    log = cordon("logs", "last")
    assert (log.stdout.endswith("\nend\n"), 15 << 20 < len(log.stdout) < 20 << 20) == (True, True)
    assert log.stderr == "cordon: earlier output is no longer kept\n"


def test_exec_shares_the_sandbox_and_has_its_own_streams_and_status(cordon, box):
    def run(script, *flags, **options):
        return cordon("exec", box, *flags, "--", "sh", "-c", script, **options)

    result = run(
        "cat > /tmp/f; echo $GREETING $X $PWD; id -u >&2; exit 7",
        "--env",
        "X=y",
        "--cwd",
        "/tmp",
        input="kept",
    )
    assert (result.returncode, result.stdout, result.stderr) == (7, "hi y /tmp\n", "10000\n")
    assert run("cat /tmp/f; unshare -Ur true").stdout == "kept"
    assert [run("kill -9 $$").returncode, cordon("exec", box, "--", "nope").returncode] == [137, 127]
    assert "no live run" in cordon.as_user(2002)("exec", box, "--", "true").stderr


def test_several_execs_at_once_and_one_whose_caller_dies(cordon, box):
    cats = [cordon.spawn("exec", box, "--", "sh", "-c", f"echo {n}; cat") for n in range(8)]
    assert [read_line(cat.stdout) for cat in cats] == list("01234567")
    sleeper = cordon.spawn("exec", box, "--", "sh", "-c", "echo; sleep 99")
    read_line(sleeper.stdout)
    sleeper.kill()
    eventually(lambda: cordon("exec", box, "--", "pgrep", "sleep").returncode == 1)
    assert [cat.communicate(b"x")[0] for cat in cats[1:]] == [b"x"] * 7
    cordon("kill", box)
    assert (cats[0].wait(20), b"the run has ended" in cats[0].stderr.read()) == (125, True)


def test_cp_both_ways_as_the_caller(cordon, folder):
    os.chown(folder, 2001, 2001)
    alice = cordon.as_user(2001)
    alice("run", "-d", "--name", "box", check=True)
    alice.host(
        "sh",
        "-c",
        "mkdir -p d/e; head -c 3M /dev/urandom > 'd/e/a b'; chmod 750 d/e/*; ln -s /etc/passwd d/l",
        cwd=folder,
    )
    alice("cp", folder / "d", "box:", check=True)
    alice("cp", "box:d", folder / "back", check=True)
    assert call("diff", "-r", "--no-dereference", folder / "d", folder / "back").stdout == ""
    assert ((folder / "back/e/a b").stat().st_uid, (folder / "back/e/a b").stat().st_mode) == (2001, 0o100750)
    assert "Permission denied" in alice("cp", "box:d", "/etc/").stderr
    assert "Permission denied" in alice("cp", "/etc/shadow", "box:").stderr
    assert "No such file" in alice("cp", "box:nope", folder).stderr


def test_cp_out_follows_no_link_and_brings_no_hook(cordon, box, folder):
    (folder / "outside").mkdir()
    cordon(
        "exec",
        box,
        "--",
        "sh",
        "-c",
        f"git init -q d; echo > d/.git/hooks/pre-commit; ln -s {folder}/outside d/l",
        check=True,
    )
    assert cordon("cp", f"{box}:d", folder).stderr.endswith(": d/.git\n")
    cordon("exec", box, "--", "sh", "-c", "rm d/l; mkdir d/l; echo > d/l/planted", check=True)
    assert cordon("cp", f"{box}:d", folder).returncode == 125
    assert (list((folder / "outside").iterdir()), (folder / "d/.git").exists()) == ([], False)


def test_the_example_agent_loop(cordon, folder, ledger):
    set_script(("bash", {"command": "echo $((6 * 7)) > answer; cat answer; env"}))
    result = cordon.host("python3", TOP / "examples/agent_loop.py", "work it out", cwd=folder)
    assert "Hello from the mock provider." in result.stdout
    told = ledger.entries("llm")[-1]["body"]["messages"][-1]["content"][0]["content"]
    assert (told.startswith("42\n"), KEY in told) == (True, False)
    assert "+42" in cordon("diff", "last").stdout


def test_an_exec_whose_caller_dies_while_it_forks_leaves_no_process(cordon, box):
    for _ in range(20):
        forker = cordon.spawn(
            "exec", box, "--", "sh", "-c", "echo; for n in 1 2 3 4; do sleep 99 & done; wait"
        )
        read_line(forker.stdout)
        forker.kill()
    eventually(lambda: cordon("exec", box, "--", "pgrep", "sleep").returncode == 1)
