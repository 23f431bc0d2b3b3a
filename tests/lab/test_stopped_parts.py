"""Limits and `kill` need no part's cooperation."""

import contextlib
import json
import os
import signal
import time

import pytest

from harness import Live, all_pids, daemon_pid, eventually, proc, read_line, status_of

PARTS = {
    "client": lambda host, run: [run.process.pid],
    "monitor": lambda host, run: [run.launcher_pid],
    "supervisor": lambda host, run: [run.supervisor_pid],
    "monitor and supervisor": lambda host, run: [run.launcher_pid, run.supervisor_pid],
    "gateway": lambda host, run: [run.gateway_pid],
    "sandbox": lambda host, run: run.pids(),
    "launcher daemon": lambda host, run: [daemon_pid(host, "launcher")],
    "netplane": lambda host, run: [daemon_pid(host, "netplane")],
}


@contextlib.contextmanager
def stopped(pids):
    handles = [os.pidfd_open(pid) for pid in pids]
    for handle in handles:
        signal.pidfd_send_signal(handle, signal.SIGSTOP)
    try:
        yield
    finally:
        for handle in handles:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGCONT)
            os.close(handle)


def is_dead(run):
    return all(status_of(pid).get("State", "Z")[0] == "Z" for pid in run.pids())


@pytest.mark.parametrize("part", PARTS)
def test_the_time_limit_holds_with_a_part_stopped(scratch_host, work, part):
    run = scratch_host.live("--timeout", "4s", "--workspace", work)
    run.sh("echo kept > new")
    with stopped(PARTS[part](scratch_host, run)):
        eventually(lambda: is_dead(run), 10)
        if part != "client":
            run.process.wait(15)
    assert run.process.wait(15) == 124
    assert [entry["path"] for entry in scratch_host.json("diff", run.id)["files"]] == ["new"]


@pytest.mark.parametrize("part", PARTS)
def test_a_member_can_kill_a_run_with_a_part_stopped(scratch_host, part):
    scratch_host("up", check=True)
    alice, bob = scratch_host.as_user(2001), scratch_host.as_user(2002)
    other, run = alice.live(), alice.live("--name", "stuck")
    with stopped(PARTS[part](scratch_host, run)):
        assert (bob("kill", run.id, timeout=30).returncode, is_dead(run)) == (125, False)
        alice("kill", "stuck", check=True, timeout=30)
        eventually(lambda: is_dead(run), 5)
    assert (run.process.wait(15), other.sh("echo alive")) == (137, "alive")
    assert json.loads(alice("wait", run.id, "--json").stdout)["code"] == "killed"


@pytest.mark.parametrize(
    ("title", "how"),
    [
        ("runsc-sandbox", signal.SIGKILL),
        ("runsc-gofer", signal.SIGKILL),
        ("cordon-supervisor", signal.SIGKILL),
        ("cordon-supervisor", signal.SIGSTOP),
        ("cordon-gateway", signal.SIGSTOP),
        ("monitor", signal.SIGSTOP),
    ],
)
def test_a_warm_sandbox_that_is_unfit_costs_only_a_cold_start(scratch_host, title, how):
    host = scratch_host
    host.configure("", warm=2)
    host("up", check=True)
    host.await_warm(2)
    victims = monitors = [int(path.stem) for path in host.dir.glob("run/warm/*")]
    if title != "monitor":
        ours = set(monitors)
        for pid in all_pids() * 2:
            if int(status_of(pid).get("PPid", 0)) in ours:
                ours.add(pid)
        victims = [pid for pid in ours if proc(pid, "cmdline").split("\0")[0].endswith(title)]
    assert len(victims) == 2
    for pid in victims:
        os.kill(pid, how)
    assert [host.sh("echo started", timeout=30).stdout for _ in range(3)] == ["started\n"] * 3


FLOOD = """
import socket, sys
held = []
while True:
    held.append(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
    if held[-1].connect_ex(sys.argv[1]) != 0:
        break
print("full", flush=True)
sys.stdin.read()
"""


def test_an_owner_cannot_keep_root_from_killing_a_run(scratch_host):
    scratch_host("up", check=True)
    alice = scratch_host.as_user(2001)
    run = alice.live()
    with stopped([run.launcher_pid]):
        address = scratch_host.dir / f"run/runs/{run.launcher_pid}/kill.sock"
        flood = alice.spawn_program("prlimit", "-n8192", "/usr/bin/python3", "-c", FLOOD, address)
        assert read_line(flood.stdout) == "full"
        scratch_host("kill", run.id, check=True)
        eventually(lambda: is_dead(run), 5)


LIMIT = 40
POLL = """import http.client, time
site = http.client.HTTPSConnection("example.org")
try:
    while True:
        site.request("GET", "/"); site.getresponse().read(); print(flush=True); time.sleep(0.3)
finally:
    time.sleep(999)"""


@pytest.fixture
def polling(cordon):
    """A run that will pause at its time limit, and keeps using one connection."""
    flags = "--timeout", f"{LIMIT}s", "--on-timeout", "pause", "--allow", "example.org"
    no_input = "sh", "-c", 'exec "$@" </dev/null', "sh"
    run = Live(cordon.spawn_program(*no_input, "cordon", "run", *flags, "--", "python3", "-c", POLL))
    read_line(run.process.stdout)
    run.latest_limit = time.monotonic() + LIMIT
    run.id = cordon.record()[0]["id"]
    return run


def has_traffic(ledger):
    before = len(ledger.requests)
    time.sleep(3)
    return len(ledger.requests) > before


def test_a_run_whose_client_is_late_to_pause_it_waits_frozen(cordon, polling, ledger):
    with stopped(PARTS["client"](cordon, polling)):
        eventually(lambda: has_traffic(ledger))
        eventually(lambda: time.monotonic() > polling.latest_limit + 3)
        eventually(lambda: [run["state"] for run in cordon.json("top")] == ["parked"])
        assert not has_traffic(ledger)
        for command in [("exec", polling.id, "--", "true"), ("grant", polling.id, "--allow", "a.test")]:
            assert "waits to be paused" in cordon(*command).stderr
    assert polling.process.wait(120) == 75
    later = cordon("resume", "-d", polling.id, "--timeout", "1h", check=True).stdout.strip()
    cordon("exec", later, "--", "pgrep", "python3", check=True)


def test_programs_that_outlive_the_limit_before_a_pause_have_no_gateway(cordon, polling, ledger):
    with stopped([polling.process.pid, polling.supervisor_pid]):
        eventually(lambda: has_traffic(ledger))
        eventually(lambda: time.monotonic() > polling.latest_limit + 3)
        assert not has_traffic(ledger)
        cordon("grant", polling.id, "--timeout", "1h", check=True)
        eventually(lambda: has_traffic(ledger))
