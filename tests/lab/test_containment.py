"""P4, P5 and P6: what a hostile command cannot do."""

import os
from pathlib import Path

import pytest

from harness import LAB, call, cgroups_named, proc, status_of

FIRST_RUN_UID = 0x70000000


@pytest.fixture
def neighbour(cordon):
    """A run that must come through the test unharmed."""
    run = cordon.live()
    run.sh("echo mine > /work/note")
    yield run
    assert run.sh("cat /work/note; curl -s $CORDON_GATEWAY") == "mine\ncordon: this is your run's gateway"
    assert run.end() == ""


def test_the_agent_is_unprivileged_inside_gvisor(cordon):
    run = cordon.live()
    assert "gVisor" in run.sh("dmesg")
    assert run.sh("id") == "uid=10000(agent) gid=10000(agent) groups=10000(agent)"
    assert set(run.sh("awk '/^Cap/ { print $2 }' /proc/self/status").split()) == {"0" * 16}
    assert (
        run.sh("python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'") == "1"
    )  # No new privileges.
    assert "not permitted" in run.sh("unshare --user --map-root-user true")
    assert run.sh("tr -d '\\0' < /proc/1/cmdline") == "/run/cordon/init"


def test_the_agent_cannot_take_over_its_init(cordon):
    run = cordon.live()
    assert run.sh("python3 -c 'import ctypes; print(ctypes.CDLL(None).ptrace(16, 1, 0, 0))'") == "-1"
    run.sh("kill -TERM 1; kill -INT 1; echo > /proc/1/fd/3")
    assert run.status != 0
    assert run.sh("ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_the_host_side_is_unprivileged_filtered_and_apart(cordon):
    runs = [cordon.live(), cordon.live()]
    uids = set()
    for run in runs:
        sentry, gofer, gateway = run.pid_of("runsc-sandbox"), run.pid_of("runsc-gofer"), run.gateway_pid
        for pid, filters in [(sentry, 2), (gofer, 2), (gateway, 1)]:
            status = status_of(pid)
            assert all(
                int(number) >= FIRST_RUN_UID for number in (status["Uid"] + " " + status["Gid"]).split()
            )
            assert (status["Groups"], status["NoNewPrivs"]) == ("", "1")
            assert int(status["Seccomp_filters"]) >= filters
            uids.add(status["Uid"])
        assert int(status_of(gateway)["CapBnd"], 16) == int(status_of(gateway)["CapPrm"], 16) == 0
        assert os.stat(f"/proc/{gateway}/mem").st_uid == 0  # Which is how "not dumpable" shows.
        assert "--platform=systrap" in proc(run.pids()[0], "cmdline")
    assert len(uids) == 4
    for kind in ["net", "mnt", "pid", "ipc", "uts", "user"]:
        pids = ["self", *(run.pid_of("runsc-sandbox") for run in runs)]
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in pids}) == 3


def test_the_environment_is_built_from_nothing(cordon):
    result = cordon(
        "run",
        "--env",
        "A=b=c",
        "--env",
        "KEPT",
        "--",
        "env",
        env={"AWS_SECRET": "x", "KEPT": "1", "SSL_CERT_FILE": None},
    )
    variables = dict(line.split("=", 1) for line in result.stdout.splitlines())
    assert set(variables) == {
        "A",
        "KEPT",
        "CORDON_GATEWAY",
        "CORDON_RUN",
        "HOME",
        "LANG",
        "PATH",
        "SHELL",
        "USER",
    }
    assert (variables["A"], variables["KEPT"]) == ("b=c", "1")


def test_host_files_cannot_be_read(cordon, folder):
    (folder / "public").write_text("for anyone on the host")
    run = cordon.live()
    for path in [
        folder / "public",
        f"/proc/1/root{folder}/public",
        f"/usr/..{folder}/public",
        "/etc/shadow",
        "/root",
    ]:
        run.sh(f"test -e {path}")
        assert run.status == 1, path
    shown = run.sh("find /home /run /var -mindepth 1 -maxdepth 1 ! -lname ../tmp | sort").split()
    assert shown == ["/home/agent", "/run/cordon", "/var/lock", "/var/run", "/var/tmp"]
    assert cordon.sh("ls /run/cordon/shared", "--mount", f"{folder}:/in").stdout == ""
    assert run.sh("cut -d: -f1 /etc/passwd").split() == ["root", "agent", "nobody"]


def test_proc_and_sys_tell_nothing_of_the_host(cordon):
    run = cordon.live()
    assert run.sh("cd /proc; cat kcore kallsyms keys modules sysrq-trigger timer_list 2>/dev/null") == ""
    assert run.sh("find /sys -type f -printf '%f\n' | sort").split() == ["online", "possible", "present"]
    assert run.sh("find /proc/sys /sys -type f -writable") == ""
    assert run.sh("ps -e -o comm=").split() == ["init", "sh", "sh", "ps"]
    assert str(LAB) not in run.sh("cat /proc/self/mountinfo")


def test_no_file_of_proc_blocks_its_reader(cordon):
    result = cordon.sh(
        "find /proc ! -type d ! -type l -exec cat {} + >/dev/null; echo read", "--timeout", "20s"
    )
    assert result.stdout == "read\n"


def test_only_work_and_scratch_are_writable(cordon, neighbour):
    run = cordon.live()
    folders = "/ /usr /usr/bin /etc /etc/ssl/certs /run/cordon /home /sys /dev /work /tmp /var/tmp /home/agent /dev/shm"
    written = run.sh(f"for dir in {folders}; do touch $dir/mark 2>/dev/null && echo $dir; done")
    assert written.split() == ["/work", "/tmp", "/var/tmp", "/home/agent", "/dev/shm"]
    assert not Path("/usr/mark").exists()
    assert neighbour.sh("find /work /tmp /var/tmp /home /dev/shm -name mark") == ""


def test_nothing_is_left_for_the_next_run(cordon):
    places = "/work /tmp /var/tmp /home/agent /dev/shm"
    assert cordon.sh(f"for dir in {places}; do echo x > $dir/mark; done; setsid sleep 999 &").returncode == 0
    assert cordon.sh(f"find {places} -mindepth 1; pgrep sleep", env={"SSL_CERT_FILE": None}).stdout == ""


def test_forking_without_end_meets_eagain(cordon, neighbour):
    program = """
import os, time
try:
    for count in range(2000):
        if os.fork() == 0:
            time.sleep(60)
except BlockingIOError:
    print(count)
"""
    result = cordon.python(program, "--pids", 64)
    assert (result.returncode, result.stderr) == (0, "")
    assert 55 < int(result.stdout) < 64


def test_the_process_limit_is_met_before_the_sandbox_runs_out_of_host_tasks(cordon):
    result = cordon.sh("for i in $(seq 600); do sleep 60 & done")
    assert (result.returncode, "Cannot fork" in result.stderr, "cordon" in result.stderr) == (2, True, False)


def test_allocating_without_end_is_named(cordon, neighbour):
    result = cordon.python("kept = [b'x' * (1 << 20) for _ in range(2048)]", "--memory", "128M")
    assert result.returncode != 0
    assert "ran out of memory at 128MiB; raise it with --memory" in result.stderr


@pytest.mark.parametrize(
    "fill",
    ["for i in 1 2 3; do head -c 12M /dev/zero > /tmp/$i; done", "seq 9000 | xargs touch"],
    ids=["bytes", "inodes"],
)
def test_filling_the_disk_is_named(cordon, neighbour, fill):
    result = cordon.sh(fill, "--disk", "16M")
    assert "No space left on device" in result.stderr
    assert "ran out of disk; the limit is 16MiB" in result.stderr


def test_scratch_files_do_not_count_as_memory(cordon):
    result = cordon.sh("head -c 400M /dev/zero > /tmp/big", "--memory", "128M")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("keep", ["", "os.unlink(str(number))"], ids=["files", "deleted-but-open"])
def test_filling_an_in_place_workspace_ends_the_run(cordon, folder, keep):
    program = f"""
import os, time
kept = []
for number in range(100):
    kept.append(open(str(number), "wb", buffering=0))
    {keep}
    kept[-1].write(bytes(4 << 20))
    time.sleep(0.05)
"""
    result = cordon.python(program, "--workspace", folder, "--in-place", "--disk", "16M")
    assert result.returncode == 137
    assert "ran out of disk" in result.stderr


@pytest.mark.parametrize(
    "write", ["head -c 200M /dev/zero > a; mv a b", "for n in $(seq 20); do head -c 10M /dev/zero > $n; done"]
)
def test_what_others_free_does_not_hide_an_in_place_runs_writes(cordon, folder, write):
    (work := folder / "w").mkdir()
    call("fallocate", "-l", "500M", folder / "freed")
    run = cordon.live("--workspace", work, "--in-place", "--disk", "16M")
    (folder / "freed").unlink()
    run.send(f"{write}; exit 0")
    assert (run.process.wait(30), "ran out of disk" in run.end()) == (137, True)


def test_a_run_is_not_blamed_for_what_others_write(cordon, folder):
    (folder / "work").mkdir()
    (folder / "work/large").write_bytes(bytes(32 << 20))
    run = cordon.live("--workspace", folder / "work", "--in-place", "--disk", "16M")
    (folder / "elsewhere").write_bytes(bytes(64 << 20))
    assert run.sh("sleep 1; echo alive") == "alive"


def test_the_time_limit_ends_a_command_that_ignores_signals(cordon):
    result = cordon.sh("trap '' TERM INT HUP; sleep 100", "--timeout", "0.5s")
    assert result.returncode == 124
    assert "ran out of time after 0.5s; raise it with --timeout" in result.stderr


def test_programs_see_their_limits(cordon):
    run = cordon.live("--memory", "256M", "--cpus", "0.5")
    assert run.sh("awk '/MemTotal/ { print $2 }' /proc/meminfo") == str(256 * 1024)
    assert run.sh("nproc; getconf _NPROCESSORS_ONLN; ulimit -n").split() == ["1", "1", "1024"]
    groups = cgroups_named(f"cordon-{run.id}")
    quotas = [
        file.read_text()
        for group in groups
        for name in ["cpu.max", "cpu.cfs_quota_us"]
        for file in group.glob(name)
    ]
    assert [quota.split()[0] for quota in quotas] == ["50000"]


def test_the_usual_tools_work(cordon):
    script = """set -e
    git init -q; echo 'int main() { return 7; }' > a.c; git add .; git commit -qm a; cc a.c; ./a.out || echo $?
    ls -l /bin >/dev/null; getent hosts localhost cordon >/dev/null; getent services ssh >/dev/null
    python3 -c 'import multiprocessing, ssl; multiprocessing.Lock(); assert ssl.create_default_context().get_ca_certs()'
    """
    result = cordon.sh(script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "7\n", "")
