"""The warm pool, parking, the administrator's ceilings, and `cordon verify`."""

import re
import shutil
from pathlib import Path

import pytest

from harness import KEY, LAB, call, cgroups_named, eventually, proc, read_line

VIEW = """id; env | cut -d= -f1 | sort; cat /proc/mounts /proc/self/limits | sed 's/fdno=[0-9]*//g' | sort; nproc; ls -A / /run/cordon ~
head -n 1 /proc/meminfo; ps -eo comm=; df --output=size /work"""


def standing_by(host):
    return [int(path.stem) for path in host.dir.glob("run/warm/*")]


def is_frozen(cgroup):
    events = [path / "inner/cgroup.events" for path in cgroups_named(cgroup)]
    return any(path.exists() and "frozen 1" in path.read_text() for path in events)


def test_a_warm_sandbox_is_frozen_serves_one_run_and_looks_like_a_cold_one(scratch_host):
    host = scratch_host
    cold = host.sh(VIEW, "--llm", "anthropic").stdout
    host("down", check=True)
    host.configure("", warm=1)
    host("up", check=True)
    host.await_warm()
    (launcher,) = standing_by(host)
    cgroup = Path((host.dir / f"run/runs/{launcher}/cgroups").read_text().split()[0]).name
    eventually(lambda: is_frozen(cgroup))
    assert (
        host.ps(),
        KEY in call("grep", "-rs", "-D", "skip", KEY, host.dir / "run", check=False).stdout,
    ) == ([], False)
    assert host.sh(VIEW, "--llm", "anthropic").stdout == cold
    assert (host.record()[0]["warm"], "cordon-" + host.record()[0]["id"]) == (True, cgroup)
    eventually(lambda: not Path(f"/proc/{launcher}").exists() and standing_by(host))
    host.sh("true", "--memory", "1G")
    assert not host.record()[0]["warm"]


@pytest.mark.parametrize("victim", ["launcher", "children"])
def test_a_warm_sandbox_that_died_is_passed_over(scratch_host, victim):
    scratch_host.configure("", warm=2)
    scratch_host("up", check=True)
    scratch_host.await_warm(2)
    for launcher in standing_by(scratch_host):
        for pid in [launcher] if victim == "launcher" else call("pgrep", "-P", launcher).stdout.split():
            call("kill", "-9", pid, check=False)
    assert scratch_host.sh("echo started").stdout == "started\n"


def test_an_idle_run_on_a_crowded_host_is_parked_and_wakes_for_work(scratch_host):
    host = scratch_host
    host.configure("park_above = 1")
    run, busy = host.live(), host.live()
    busy.send("timeout 300 sh -c 'while :; do :; done'")

    def await_parked():
        eventually(lambda: [entry["state"] for entry in host.json("top")] == ["parked", "live"])
        eventually(lambda: is_frozen(f"cordon-{run.id}"))

    await_parked()
    assert (host("exec", run.id, "--", "echo", "woken").stdout, host.json("top")[0]["state"]) == (
        "woken\n",
        "live",
    )
    await_parked()
    assert (run.sh("echo woken"), host.json("top")[0]["state"]) == ("woken", "live")
    run.send("sleep 4; echo timer")
    await_parked()
    assert read_line(run.process.stdout) == "timer"

    server = "import socket, sys; c = socket.create_server(('', 7000)); print(flush=True); c = c.accept()[0]; input(); c.send(b'packet\\n')"
    talker = host.spawn_program("python3", "-c", server)
    read_line(talker.stdout)
    host("grant", run.id, "--allow", "host.cordon.internal:7000", check=True)
    run.send("bash -c 'head -n 1 </dev/tcp/host.cordon.internal/7000'")
    await_parked()
    talker.communicate(b"\n", timeout=60)
    assert (read_line(run.process.stdout), host.json("top")[0]["state"]) == ("packet", "live")
    busy.process.kill()
    eventually(lambda: not is_frozen(f"cordon-{run.id}"))


def test_ceilings_on_runs_and_records(scratch_host, folder):
    scratch_host.configure("[ceilings]\nruns = 1\nrecords = 2")
    scratch_host("up", check=True)
    alice = scratch_host.as_user(2001)
    run = alice.live()
    assert "you have 1 live run, which is the most" in alice.sh("true").stderr
    assert scratch_host.as_user(2002).sh("true").returncode == 0
    run.end()
    (work := folder / "w").mkdir()
    for _ in range(2):
        alice.sh("echo > new", "--workspace", work, check=True)
    assert [entry["has_changes"] for entry in alice.json("ps", "--all")] == [True, True]
    assert "2 runs live, paused or with unapplied changes" in alice.sh("true").stderr
    alice("rm", "last", check=True)
    assert alice.sh("true").returncode == 0


@pytest.mark.parametrize(("kind", "place"), [("memory", "/dev/shm"), ("disk", "/tmp")])
def test_ceilings_on_what_a_users_runs_take_together(scratch_host, kind, place):
    scratch_host.configure(f"[ceilings]\n{kind} = '200M'")
    scratch_host("up", check=True)
    small, large = (scratch_host.as_user(2001).live() for _ in range(2))
    small.sh(f"head -c 80M /dev/zero > {place}/f")
    large.send(f"head -c 140M /dev/zero > {place}/f")
    assert (large.process.wait(30), f"the ceiling of 200MiB on all your runs' {kind}" in large.end()) == (
        137,
        True,
    )
    assert small.sh("echo alive") == "alive"


def test_short_runs_cannot_keep_more_than_the_ceiling_on_disk(scratch_host, folder):
    scratch_host.configure("[ceilings]\ndisk = '64M'", warm=1)
    scratch_host("up", check=True)
    alice = scratch_host.as_user(2001)
    (work := folder / "w").mkdir()
    results = [alice.sh("head -c 40M /dev/urandom > f", "--workspace", work) for _ in range(6)]
    assert [result.returncode for result in results] == [0, 1, 125, 125, 125, 125]
    assert ("No space left" in results[1].stderr, "administrator's ceiling" in results[1].stderr) == (
        True,
        True,
    )
    assert "cordon prune" in results[2].stderr
    alice("wait", "last")
    assert int(call("du", "-sk", scratch_host.dir / "state/records/2001").stdout.split()[0]) <= 64 << 10
    alice("rm", *(run["id"] for run in alice.json("ps", "--all")), check=True)
    assert alice.sh("head -c 40M /dev/urandom > f", "--workspace", work).returncode == 0


def test_the_ceiling_on_processes_holds_at_admission(cordon, scratch_host):
    assert "ceilings.pids" in cordon.as_user(2001).sh("true", "--pids", "1000000").stderr
    scratch_host.configure("[ceilings]\npids = 1000")
    scratch_host("up", check=True)
    alice = scratch_host.as_user(2001)
    alice.live()
    assert "could have 1,024 processes, and the most is 1,000" in alice.sh("true").stderr
    assert alice.sh("true", "--pids", "488").returncode == 0


def test_verify_proves_every_promise_for_a_member_of_the_group(cordon):
    alice = cordon.as_user(2003)
    assert [(entry["check"], entry["ok"]) for entry in alice.json("verify")] == [
        (check, True) for check in [*(f"P{n}" for n in range(1, 9)), "fork"]
    ]
    assert alice("doctor").returncode == 0
    assert alice.json("ps", "--all") == []


# For each promise: the program to weaken, and the library function to replace in it.
WEAKENINGS = {
    "P1": ("gateway", "void* memmem() { return 0; }"),
    "P2": ("netplane", "int bpf_tc_attach() { return 0; } int bpf_tc_query() { return 0; }"),
    "P3": (
        "netplane",
        """void nftnl_expr_set_u32(void* e, short key, int value) {  /* Every verdict accepts. */
          REAL(nftnl_expr_set_u32)(e, key, strcmp(((char* (*)())dlsym(0, "nftnl_expr_get_str"))(e, 0), "immediate") || key != 3 ? value : 1); }""",
    ),
    "P4": ("launcher", "int seccomp_load() { return 0; }"),
    "P5": (
        "launcher",
        """int open(char* path, int flags, int mode) {
          return REAL(open)(strstr(path, "limit_in_bytes") || strstr(path, "memory.max") ? "/dev/null" : path, flags, mode); }""",
    ),
    "P6": (
        "netplane",
        """int close(int fd) { return REAL(ioctl)(fd, 0xb703) == 0x40000000 ? 0 : REAL(close)(fd); }  /* Keeps each namespace. */
        long mnl_socket_sendto(void* to, short* message, long size) {  /* No link is deleted. */
          return message[2] == 17 ? size : REAL(mnl_socket_sendto)(to, message, size); }""",
    ),
    "P7": (
        "launcher",
        "int mount_setattr(int a, char* b, int c, void* d, long e) { REAL(mount_setattr)(a, b, c, d, e); return 0; }",
    ),
    "P8": ("", "int renameat2() { return 0; }"),
}


@pytest.mark.parametrize("promise", WEAKENINGS)
def test_verify_fails_the_promise_whose_control_is_weakened(scratch_host, folder, promise):
    part, replacement = WEAKENINGS[promise]
    headers = "#include <dlfcn.h>\n" + "#include <string.h>\n" * (promise != "P1")
    source = f"{headers}#define REAL(name) ((long (*)())dlsym(RTLD_NEXT, #name))\n{replacement}"
    call("cc", "-w", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-o", folder / "weak.so", "-", input=source)
    shutil.copytree(LAB / "bin", folder / "bin")
    program = folder / f"bin/cordon-{part}".rstrip("-")
    program.rename(f"{program}.real")
    program.write_text(f'#!/bin/sh\nLD_PRELOAD={folder}/weak.so exec {program}.real "$@"')
    program.chmod(0o755)
    result = scratch_host.host(folder / "bin/cordon", "verify", check=False)
    assert (
        result.returncode,
        [line.split()[1] for line in result.stdout.splitlines() if line.startswith("FAIL")],
    ) == (1, [promise])


def test_programs_that_start_while_a_run_is_frozen_and_thawed_do_not_crash(cordon, work):
    run = cordon.live("--workspace", work)
    run.send(
        "for n in 1 2 3; do (until test -e /tmp/stop; do /bin/true || echo crashed; done; echo ended) & done >/tmp/said 2>&1"
    )
    run.sh("echo new > file")
    for _ in range(40):
        assert "+new" in cordon("diff", run.id, check=True).stdout
    run.send("touch /tmp/stop; wait")
    assert run.sh("cat /tmp/said").split() == ["ended"] * 3


COUNTER = """import mmap
file = open("counts", "w+b")
file.write(bytes(32 << 20))
file.flush()
mapped = mmap.mmap(file.fileno(), 0)
for count in range(1 << 60):
    mapped[:8] = mapped[-8:] = count.to_bytes(8)
    count or print("counting", flush=True)
"""


def test_a_program_that_only_writes_to_a_mapping_stands_still_for_a_capture(cordon, work):
    run = cordon.spawn("run", "--workspace", work, "--name", "counter", "--", "python3", "-c", COUNTER)
    read_line(run.stdout)
    cordon("apply", "counter", check=True)
    counts = (work / "counts").read_bytes()
    assert int.from_bytes(counts[:8]) - int.from_bytes(counts[-8:]) in (0, 1)
    assert any(counts[:8])


def test_a_run_has_only_a_few_requests_at_the_hosts_disk(cordon):
    run = cordon.live()
    mounts = proc(run.launcher_pid, "mountinfo")
    device = re.search(r" (\d+:\d+) / \S+/stage/scratch ", mounts)[1]
    eventually(lambda: Path(f"/sys/dev/block/{device}/queue/nr_requests").read_text() == "4\n")


def test_daemons_in_a_container_get_loop_devices_that_its_dev_lacks(scratch_host, folder):
    script = f"""mount -t tmpfs dev {folder}/dev; cp -a /dev/null /dev/zero /dev/*random /dev/ptmx /dev/loop-control {folder}/dev
        mkdir {folder}/dev/pts; mount --bind /dev/pts {folder}/dev/pts; mount --move {folder}/dev /dev
        cordon run -- sh -c 'echo kept > /tmp/a; cat /tmp/a'; cordon down"""
    (folder / "dev").mkdir()
    assert scratch_host.host("unshare", "--mount", "sh", "-ec", script).stdout == "kept\n"
