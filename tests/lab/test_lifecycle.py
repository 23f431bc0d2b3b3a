"""P6 and P7: runs end closed, and leave nothing."""

import os
import re
import signal
import subprocess
import time

import pytest

from harness import (
    LAB,
    TOP,
    Live,
    all_pids,
    call,
    cgroups_named,
    daemon_pid,
    descriptors,
    eventually,
    proc,
    read_line,
    status_of,
)

LEFTOVERS = [
    "run/runs/*",
    "run/ids/*",
    "run/leases/*",
    "state/records/unsealed/*",
    "state/records/*/*/scratch.img",
]


def inventory(host):
    """Everything of which a run has one."""
    pins = host.dir / "bpf/cordon"
    namespaces = {name for pid in all_pids() if pid != os.getpid() for name in descriptors(pid).values()}
    return {
        "namespaces": {name for name in namespaces if name.startswith(("net:", "mnt:", "user:"))},
        "links": host.host("ip", "-o", "link").stdout,
        "routes": host.host("ip", "route", "show", "table", "all").stdout,
        "rules": host.host("nft", "-s", "list", "ruleset").stdout,
        "maps": [
            call("bpftool", "map", "dump", "pinned", pin).stdout
            for pin in [pins / "leases", pins / "drops", pins / "watched"]
        ],
        "cgroups": sorted(cgroups_named("cordon-*")),
        "mounts": proc("self", "mountinfo"),
        "loop devices": [x for x in call("losetup", "--list").stdout.splitlines() if str(host.dir) in x],
        "processes": sorted(pid for pid in all_pids() if status_of(pid).get("State", "Z")[0] != "Z"),
        "files": sorted(path for glob in LEFTOVERS for path in host.dir.glob(glob)),
    }


def inventory_at_rest(host):
    """The last run's processes outlive its files by a moment, and must not count as the host's own."""

    def unchanged():
        first = inventory(host)
        time.sleep(0.3)
        return first if inventory(host) == first else None

    return eventually(unchanged)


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
    eventually(lambda: not any(list(scratch_host.dir.glob(glob)) for glob in LEFTOVERS))
    return scratch_host


def kill(pid):
    os.kill(pid, signal.SIGKILL)


# How to end a run, and the status that its CLI must then give.
ENDINGS = {
    "exit": (lambda host, run: run.send("exit 3"), 3),
    "cordon kill": (lambda host, run: host("kill", run.id, check=True), 137),
    "cli": (lambda host, run: run.process.kill(), -9),
    "launcher": (lambda host, run: kill(run.launcher_pid), 125),
    "supervisor": (lambda host, run: kill(run.supervisor_pid), 125),
    "gateway": (lambda host, run: kill(run.gateway_pid), 125),
    "runsc": (lambda host, run: kill(min(run.pids())), 125),
    "sentry": (lambda host, run: kill(run.pid_of("runsc-sandbox")), 125),
}


def test_twenty_runs_at_once_some_killed_leave_nothing(host):
    before = inventory_at_rest(host)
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


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "upgrade"])
@pytest.mark.parametrize("daemon", ["netplane", "launcher"])
def test_runs_stay_fenced_without_a_daemon_and_the_next_adopts_them(host, daemon, how):
    run, sibling, doomed = host.live(), host.live(), host.live()
    probe = f"curl -s $CORDON_GATEWAY; curl -s {sibling.gateway}; echo $?"
    os.kill(pid := daemon_pid(host, daemon), how)
    eventually(lambda: status_of(pid).get("State", "Z")[0] == "Z")
    assert run.sh(probe) == "cordon: this is your run's gateway\n7"
    assert (host("ps").returncode == 125) == (daemon == "launcher")  # Never an empty list.
    kill(doomed.launcher_pid)
    host("up", check=True)
    assert run.sh(probe) == "cordon: this is your run's gateway\n7"
    assert eventually(lambda: len(host.ps()) == 2)
    assert host.live().address == doomed.address
    host("kill", run.id, check=True)
    assert "(sibling: 2)" in run.end()
    eventually(lambda: run.link not in host.host("sh", "-c", "ip link; nft list ruleset").stdout)
    eventually(lambda: not cgroups_named(f"cordon-{doomed.id}*"))


def test_removed_filters_are_noticed_and_restored(host):
    run = host.live()
    rules = host.host("nft", "-s", "list", "ruleset").stdout
    host.host("nft", "flush", "ruleset")
    eventually(lambda: host.host("nft", "-s", "list", "ruleset").stdout == rules)
    host.host("tc", "qdisc", "del", "dev", run.link, "clsact")
    eventually(lambda: "cordon_fence" in host.host("bpftool", "net", "show", "dev", run.link).stdout)
    assert "cordon_filter_repairs_total 2" in host("metrics").stdout
    assert run.sh("curl -s $CORDON_GATEWAY") == "cordon: this is your run's gateway"


def test_filters_that_went_with_their_link_are_not_restored(host):
    """An ending run's link goes before its monitor does, and some kernels delete the link's chain with it."""
    ending, other = host.live(), host.live()
    netplane = daemon_pid(host, "netplane")
    os.kill(netplane, signal.SIGSTOP)
    host.host("nft", "delete", "chain", "netdev", "cordon", ending.link)
    host.host("ip", "link", "del", ending.link)
    host.host("tc", "qdisc", "del", "dev", other.link, "clsact")
    os.kill(netplane, signal.SIGCONT)
    eventually(lambda: "cordon_fence" in host.host("bpftool", "net", "show", "dev", other.link).stdout)
    assert "cordon_filter_repairs_total 1" in host("metrics").stdout.splitlines()
    assert "No such device" not in (host.dir / "state/netplane.log").read_text()


def test_down_ends_the_runs_and_removes_the_rules(host):
    run = host.live()
    host("down", check=True)
    assert run.process.wait(30) == 137
    assert "ended by cordon down" in run.end()
    assert host.host("nft", "list", "ruleset").stdout == ""
    assert not (host.dir / "bpf/cordon").exists()
    assert host.ps() == []
    assert f"sudo {LAB}/bin/cordon up" in host.as_user(2001).sh("true").stderr


# The calls that each daemon sets a run up with, as strace names them.
STEPS = {
    "netplane": "socket bind listen sendto bpf rename",
    "launcher": "unshare mount fsopen fsconfig fsmount move_mount open_tree mount_setattr setns mkdir "
    "clone3 socketpair ftruncate chown linkat symlink rename setgroups setresuid prctl",
}


@pytest.mark.parametrize(("daemon", "step"), [(name, step) for name in STEPS for step in STEPS[name].split()])
def test_a_control_that_cannot_be_set_up_stops_the_run(host, folder, daemon, step):
    """Fails the first such call of each process, then later ones, until the run starts."""
    (folder / "w").mkdir()
    before, failures = inventory(host), 0
    for nth in [1, 2, 3, 5, 8, 13, 21]:
        inject = f"inject={step}:error=EIO:when={nth}"
        command = [
            "strace",
            "-fb",
            "execve",
            "-e",
            f"trace={step}",
            "-e",
            inject,
            "-p",
            str(daemon_pid(host, daemon)),
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as strace:
            read_line(strace.stderr)
            result = host.sh(
                "echo started; curl -s ${CORDON_GATEWAY%:*}:1; echo $?", "--workspace", folder / "w"
            )
            strace.terminate()
            strace.communicate()
        if result.stdout:  # That was not a call that the run depends on, and it is fenced.
            assert result.stdout == "started\n7\n"
            break
        assert (result.returncode, len(result.stderr.splitlines())) == (125, 1), result.stderr
        failures += 1
    assert failures > 0
    assert_returns_to(before, host)


def test_a_full_disk_costs_one_clear_error(scratch_host):
    state = scratch_host.dir / "state"
    state.mkdir()
    call("mount", "-t", "tmpfs", "-o", "size=64m", "small", state)
    try:
        run = scratch_host.live()
        call("dd", "if=/dev/zero", f"of={state}/filler", check=False)
        run.send("for n in $(seq 200); do getent hosts refused$n.test; done; echo survived")
        assert (run.process.wait(60), run.process.stdout.read()) == (125, b"")
        assert "write the run's record: No space left on device" in run.end()
        assert scratch_host.sh("echo started").returncode == 125
        (state / "filler").unlink()
        assert scratch_host.sh("echo started").stdout == "started\n"
    finally:
        scratch_host("down")
        call("umount", "-l", state)


@pytest.mark.parametrize(
    ("version", "complaint"), [(None, "is not installed"), ("0.0~20221219.0", "upgrade it")]
)
def test_doctor_gives_the_mend_for_runsc(scratch_host, version, complaint):
    scratch_host.configure("runsc = 'runsc'")
    if version:
        (scratch_host.dir / "runsc").write_text(f"#!/bin/sh\necho runsc version {version}")
        (scratch_host.dir / "runsc").chmod(0o755)
    for result in [scratch_host("doctor"), scratch_host.sh("true")]:
        assert result.returncode != 0
        assert complaint in result.stdout + result.stderr
        assert "sudo apt-get install" in result.stdout + result.stderr


def test_doctor_names_sidecars_that_a_sandbox_cannot_reach(scratch_host):
    scratch_host.configure("runsc = 'closed/runsc'")
    (scratch_host.dir / "closed").mkdir(mode=0o700)
    (scratch_host.dir / "closed/gvisor-bin").mkdir()
    (scratch_host.dir / "closed/runsc").touch()
    assert "closed is closed to other users; move runsc" in scratch_host("doctor").stdout


def test_doctor_gives_the_mend_for_routes(scratch_host):
    scratch_host.configure("pool = '10.42.0.0/16'")
    scratch_host.host("ip", "route", "add", "172.16.0.0/12", "dev", "lo")
    scratch_host.host("ip", "route", "add", "10.0.0.0/8", "dev", "lo")
    scratch_host.configure(re.search(r'pool = ".*"', scratch_host("doctor").stdout)[0])
    assert "restart them" in scratch_host("doctor").stdout
    scratch_host("down", check=True)
    assert scratch_host("doctor").returncode == 0


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("park_abve = 2", "did you mean park_above"),
        ("warm = 65", "at most 64"),
        ("runtimes = []", "at least one"),
        ("metrics = 9464", "127.0.0.1:9464"),
        ("ceilings.memory = 4096", "give a unit"),
        ("ceilings.runs = 0", "at least 1"),
        ("version = 1", "each key and table once"),
    ],
)
def test_a_bad_setting_is_named_by_its_line(scratch_host, setting, complaint):
    (scratch_host.dir / "config.toml").write_text(f"version = 1\n{setting}")
    assert re.search(f"FAIL  config .*config.toml:2: .*{complaint}", scratch_host("doctor").stdout)
    assert complaint in scratch_host("up").stderr


def test_doctor_gives_the_mend_for_cgroups(cordon):
    result = cordon.host("unshare", "-m", "sh", "-c", "umount -R /sys/fs/cgroup; cordon doctor", check=False)
    assert "FAIL  cgroups" in result.stdout
    assert "cgroup_enable=memory" in result.stdout


def test_the_quickstart_demo_holds(cordon):
    assert call(TOP / "tools/demo").stdout.count("\nok ") == 5
