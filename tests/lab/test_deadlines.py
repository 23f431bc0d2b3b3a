"""Every wait of the client's ends, and says why."""

import contextlib
import json
import os
import signal
import time

import pytest

from harness import daemon_pid, eventually, proc


@contextlib.contextmanager
def stopped(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def supervisor_of(run):
    children = proc(run.launcher_pid, f"task/{run.launcher_pid}/children").split()
    (pid,) = [int(pid) for pid in children if "supervisor" in proc(pid, "cmdline")]
    return pid


def error_of(process):
    output, _ = process.communicate(timeout=40)
    assert process.returncode == 125
    return json.loads(output)["error"]


@pytest.mark.parametrize("redirection", ["", "2>&1"], ids=["stdout", "both"])
@pytest.mark.parametrize("kind", ["pipe", "fifo"])
def test_a_run_ends_at_its_limit_though_nobody_reads(cordon, folder, kind, redirection):
    if kind == "fifo":  # The kernel has no write without waiting for one of these.
        os.mkfifo(folder / "out")
        redirection = f"1<>{folder}/out {redirection}"
    process = cordon.spawn_program(
        "sh", "-c", f"exec cordon run --timeout 2s --report {folder}/r -- yes {redirection}"
    )
    assert process.wait(10) == 124
    report = json.loads((folder / "r").read_text())
    assert (report["ending"], report["code"]) == ("timed_out", "time_limit")


def test_a_slow_reader_of_a_run_that_exited_loses_nothing(cordon):
    # More than the caller's pipe holds, and less than it and the sandbox's do.
    process = cordon.spawn("run", "--timeout", "3s", "--", "head", "-c", "100000", "/dev/zero")
    eventually(lambda: cordon("wait", "last").returncode == 0 and not cordon.ps())
    time.sleep(5)
    assert process.poll() is None
    assert (process.communicate(), process.returncode) == ((bytes(100_000), b""), 0)


def test_a_stopped_daemon_gives_every_command_a_clear_error(scratch_host):
    host = scratch_host
    run = host.live()
    with stopped(daemon_pid(host, "launcher")):
        commands = [["ps"], ["ps", "--all"], ["top"], ["diff", "last"], ["wait", "last"], ["run", "--detach"]]
        processes = [host.spawn(*command, "--json") for command in commands]
        doctor = host.spawn("doctor", "--json")
        for process in processes:
            error = error_of(process)
            assert (error["code"], error["facts"]) == ("no_answer", {"part": "the launcher"}), process.args
        finding = json.loads(doctor.communicate(timeout=40)[0])[-1]
        assert (finding["check"], finding["code"]) == ("daemons", "no_answer")
        assert run.sh("echo alive") == "alive"


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "dead"])
def test_kill_needs_no_daemon(scratch_host, how):
    host = scratch_host
    host("up", check=True)
    alice, bob = host.as_user(2001), host.as_user(2002)
    hers, other = alice.live("--name", "job"), alice.live()
    with stopped(daemon := daemon_pid(host, "launcher")):
        os.kill(daemon, how)
        assert bob("kill", "job").returncode == 125
        assert hers.sh("echo alive") == "alive"
        alice("kill", "job", check=True, timeout=20)
        assert (hers.process.wait(20), other.sh("echo alive")) == (137, "alive")


def test_a_stopped_supervisor_holds_up_only_requests_to_its_own_run(cordon):
    runs = [cordon.live() for _ in range(6)]
    with stopped(*map(supervisor_of, runs[1:])):
        began = time.monotonic()
        assert [entry["answered"] for entry in cordon.json("top")] == [True] + [False] * 5
        assert time.monotonic() - began < 6  # Asked in turn, they would take ten seconds.
        requests = [["exec", runs[1].id, "--", "true"], ["grant", runs[1].id, "--allow", "example.org"]]
        for process in [cordon.spawn(*request) for request in requests]:
            assert b"the run's supervisor did not answer in time" in process.communicate(timeout=40)[1]
        cordon("kill", runs[1].id, check=True, timeout=20)
        assert runs[1].process.wait(20) == 137


def test_the_client_gives_up_when_nothing_reports_the_time_limit(scratch_host, folder):
    host = scratch_host
    run = host.live("--timeout", "3s", "--report", folder / "r")
    daemon = daemon_pid(host, "launcher")
    helpers = [int(pid) for pid in proc(daemon, f"task/{daemon}/children").split()]
    with stopped(daemon, *helpers, supervisor_of(run)):
        assert run.process.wait(60) == 125
    report = json.loads((folder / "r").read_text())
    assert (report["id"], report["code"]) == (run.id, "no_answer")


def test_a_fifo_in_gits_configuration_stops_the_run_and_the_apply(cordon, work):
    cordon.sh("echo new > a", "--workspace", work, check=True)
    changed = cordon.json("inspect", "last")["id"]
    os.mkfifo(work.parent / "fifo")
    with (work / ".git/config").open("a") as config:
        config.write(f"[include]\npath = {work.parent}/fifo\n")
    run = cordon.spawn("run", "--workspace", work, "--in-place", "--", "echo", "started")
    for process in [run, cordon.spawn("apply", changed)]:
        output, errors = process.communicate(timeout=40)
        assert (process.returncode, output, b"git config did not finish within 10s" in errors) == (
            125,
            b"",
            True,
        )
    assert (work / "a").read_text() == "one\n"


def test_a_workspace_in_place_is_swept_though_the_monitor_dies(cordon, work):
    run = cordon.live("--workspace", work, "--in-place")
    run.sh("git init -q sub; echo 'echo ran' > sub/.git/hooks/pre-commit")
    os.kill(run.launcher_pid, signal.SIGKILL)
    assert "is renamed to hooks.from-cordon-" in run.end()
    assert not (work / "sub/.git/hooks").exists()
