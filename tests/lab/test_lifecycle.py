"""P6 and P7: runs end closed, and leave nothing."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import LAB, TOP, Live, all_pids, call, daemon_pid, eventually, proc, status_of


def inventory(host):
    """Everything of which a run has one."""
    pins = host.dir / "bpf/cordon"
    namespaces = {os.readlink(fd) for pid in all_pids() for fd in descriptors(pid)}
    rules = json.loads(host.host("nft", "-j", "-s", "list", "ruleset").stdout)
    return {
        "namespaces": {name for name in namespaces if name.startswith(("net:", "mnt:", "user:"))},
        "links": host.host("ip", "-o", "link").stdout,
        "routes": host.host("ip", "route", "show", "table", "all").stdout,
        "rules": rules,
        "maps": [
            call("bpftool", "map", "dump", "pinned", pin).stdout for pin in [pins / "leases", pins / "drops"]
        ],
        "cgroups": sorted(Path("/sys/fs/cgroup").glob("**/cordon-*")),
        "mounts": proc("self", "mountinfo"),
        "loop devices": [x for x in call("losetup", "--list").stdout.splitlines() if str(host.dir) in x],
        "processes": sorted(pid for pid in all_pids() if status_of(pid).get("State", "Z")[0] != "Z"),
        "files": sorted([*host.dir.glob("run/runs/*"), *host.dir.glob("state/*")]),
    }


def descriptors(pid):
    try:
        return [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists() and pid != os.getpid()]
    except OSError:
        return []


def assert_returns_to(before, host):
    def settled():
        try:
            return inventory(host) == before
        except OSError:  # Something went while it was being listed.
            return False

    try:
        eventually(settled)
    except AssertionError:
        assert inventory(host) == before


@pytest.fixture
def host(scratch_host):
    assert scratch_host.sh("true").returncode == 0
    return scratch_host


def kill(pid):
    os.kill(pid, signal.SIGKILL)


# How to end a run, and the status that its CLI must then give.
ENDINGS = {
    "exit": (lambda host, run: run.send("exit 3"), 3),
    "cordon kill": (lambda host, run: host("kill", run.id, check=True), 137),
    "cli": (lambda host, run: run.process.kill(), -9),
    "launcher": (lambda host, run: kill(run.launcher_pid), 125),
    "gateway": (lambda host, run: kill(run.gateway_pid), 125),
    "runsc": (lambda host, run: kill(min(run.pids())), 125),
    "sentry": (lambda host, run: kill(run.pid_of("runsc-sandbox")), 125),
}


def test_twenty_runs_at_once_some_killed_leave_nothing(host):
    before = inventory(host)
    runs = [Live(host.spawn("run", "--llm", "anthropic", "--", "sh")) for _ in range(20)]
    assert len({run.describe().address for run in runs}) == 20
    runs[0].sh(f"curl {runs[1].gateway}")
    during = inventory(host)
    assert [kind for kind in before if during[kind] == before[kind]] == [
        "mounts"
    ]  # The host never sees a run's.

    endings = list(ENDINGS.values()) * 3
    for run, (end, _) in zip(runs, endings, strict=False):
        end(host, run)
    assert [run.process.wait(60) for run in runs] == [status for _, status in endings[:20]]
    assert_returns_to(before, host)


def test_a_dead_netplane_ends_its_runs_and_the_next_one_clears_up(host):
    run = host.live()
    kill(daemon_pid(host, "netplane"))
    assert run.process.wait(30) == 125
    assert "the netplane has stopped" in run.end()
    assert host.sh("true").returncode == 0
    assert "cordon-" not in host.host("sh", "-c", "ip link; nft list table netdev cordon").stdout


def test_runs_outlive_the_fork_server(host):
    run = host.live()
    kill(daemon_pid(host, "launcher"))
    eventually(lambda: host("up").returncode == 0 and host.ps())
    assert run.sh("echo alive") == "alive"
    host("kill", run.id, check=True)
    assert run.process.wait(30) == 137


def test_down_ends_the_runs_and_removes_the_rules(host):
    run = host.live()
    host("down", check=True)
    assert run.process.wait(30) == 137
    assert "ended by cordon down" in run.end()
    assert host.host("nft", "list", "ruleset").stdout == ""
    assert not (host.dir / "bpf/cordon").exists()
    assert host.ps() == []
    assert f"sudo {LAB}/bin/cordon up" in host.as_user(2001).sh("true").stderr


def test_a_control_that_cannot_be_set_up_stops_the_run(host):
    host.host("nft", "flush", "ruleset")
    before = inventory(host)
    result = host.sh("echo started")
    assert (result.returncode, result.stdout) == (125, "")
    assert "nftables" in result.stderr
    assert_returns_to(before, host)


@pytest.mark.parametrize(
    ("version", "complaint"), [(None, "is not installed"), ("0.0~20221219.0", "upgrade it")]
)
def test_doctor_gives_the_mend_for_runsc(scratch_host, version, complaint):
    (scratch_host.dir / "config.toml").write_text("runsc = 'runsc'")
    if version:
        (scratch_host.dir / "runsc").write_text(f"#!/bin/sh\necho runsc version {version}")
        (scratch_host.dir / "runsc").chmod(0o755)
    for result in [scratch_host("doctor"), scratch_host.sh("true")]:
        assert result.returncode != 0
        assert complaint in result.stdout + result.stderr
        assert "sudo apt-get install" in result.stdout + result.stderr


def test_doctor_gives_the_mend_for_routes(scratch_host):
    scratch_host.host("ip", "route", "add", "10.0.0.0/8", "dev", "lo")
    mend = scratch_host("doctor").stdout.split("move the pool: ")[1]
    scratch_host.host("sh", "-c", mend.replace("sudo ", ""))
    assert scratch_host("doctor").returncode == 0


def test_doctor_gives_the_mend_for_cgroups(cordon):
    result = cordon.host("unshare", "-m", "sh", "-c", "umount -R /sys/fs/cgroup; cordon doctor", check=False)
    assert "FAIL  cgroups" in result.stdout
    assert "cgroup_enable=memory" in result.stdout


def test_the_quickstart_demo_holds(cordon):
    assert call(TOP / "tools/demo").stdout.count("\nok ") == 5
