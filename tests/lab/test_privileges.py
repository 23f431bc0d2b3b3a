"""What each part may do on the host, and what root reads."""

import ctypes
import errno
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness import TOP, all_pids, call, daemon_pid, descriptors, proc, read_line, status_of

CAPABILITY_SETS = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]


def capabilities(pid):
    decoded = call("capsh", f"--decode={status_of(pid)['CapPrm']}").stdout
    return set(re.findall(r"cap_(\w+)", decoded))


@pytest.fixture(scope="module")
def inject(tmp_path_factory):
    """Has a live process make a system call, as if it had been taken over. Gives the result, or -errno."""
    library = tmp_path_factory.mktemp("inject") / "inject.so"
    call("cc", "-shared", "-fPIC", "-o", library, TOP / "tests/lab/inject.c")
    function = ctypes.CDLL(library).Inject
    function.restype = ctypes.c_long

    def make_call(pid, number, *arguments):
        """One argument may be bytes, and is then passed as a pointer to them."""
        data = next((argument for argument in arguments if isinstance(argument, bytes)), b"")
        values = (ctypes.c_long * 6)(*(0 if argument is data else argument for argument in arguments))
        return function(
            pid, ctypes.c_long(number), values, arguments.index(data) if data else -1, data, len(data) + 1
        )

    return make_call


WRITE, OPEN, PWRITE, SOCKET, FORK, KILL, FCNTL, FLOCK, FTRUNCATE, OPENAT, FALLOCATE, PWRITEV2 = (
    1, 2, 18, 41, 57, 62, 72, 73, 77, 257, 285, 328,
)  # fmt: skip


def test_the_supervisor_has_no_capability_and_cannot_open_the_key(cordon, inject):
    run = cordon.live()
    status = status_of(run.supervisor_pid)
    assert {int(status[name], 16) for name in CAPABILITY_SETS} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"], status["Groups"]) == ("1", "2", "")
    others = {status_of(pid)["Uid"] for pid in [run.launcher_pid, run.gateway_pid, *run.pids()]}
    assert status["Uid"] not in others

    key = cordon.dir / "state/host.key"
    assert inject(run.launcher_pid, OPEN, bytes(key), os.O_RDONLY) >= 0  # The control: its monitor can.
    assert inject(run.supervisor_pid, OPEN, bytes(key), os.O_RDONLY) == -errno.ENOSYS
    assert inject(run.supervisor_pid, OPENAT, -100, bytes(key), os.O_RDONLY) == -errno.ENOSYS
    for refused in [(SOCKET, 1, 1, 0), (FORK,), (KILL, run.launcher_pid, 0)]:
        assert inject(run.supervisor_pid, *refused) == -errno.ENOSYS
    assert str(key) not in descriptors(run.supervisor_pid).values()
    # Without the filter, its uid would not do either.
    uid = int(status["Uid"].split()[0])
    assert subprocess.run(["cat", key], user=uid, group=uid, capture_output=True, check=False).returncode == 1

    secret = call("openssl", "pkey", "-in", key, "-outform", "DER", text=False).stdout[-32:]
    assert [memory_has(pid, secret) for pid in [run.launcher_pid, run.supervisor_pid]] == [True, False]
    assert run.sh("echo alive") == "alive"


def memory_has(pid, wanted):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw", proc(pid, "maps"), re.M):
            memory.seek(int(start, 16))
            if wanted in memory.read(int(end, 16) - int(start, 16)):
                return True
    return False


def test_the_supervisor_can_only_append_to_the_record(cordon, inject):
    run = cordon.live()
    pid = run.supervisor_pid
    (record,) = (fd for fd, target in descriptors(pid).items() if target.endswith("record.jsonl"))
    path = Path(descriptors(pid)[record])
    before = path.read_bytes()
    for refused in [
        (FTRUNCATE, record, 0),
        (FCNTL, record, 4, 0),  # F_SETFL, to clear O_APPEND.
        (PWRITE, record, b"x", 1, 0),
        (PWRITEV2, record, 0, 0, 0, 0, 0x20),  # RWF_NOAPPEND.
        (FALLOCATE, record, 3, 0, 4096),
        (FLOCK, record, 8),
    ]:
        assert inject(pid, *refused) == -errno.ENOSYS
    assert inject(pid, 8, record, 0, 0) == 0  # lseek
    assert inject(pid, WRITE, record, b"forged\n", 7) == 7
    assert path.read_bytes().startswith(before)
    run.end()
    assert '"tampered"' in cordon("audit", "verify", run.id, "--json").stdout
    assert b'"kind":"seal"' not in path.read_bytes()


@pytest.mark.parametrize(
    "request_",
    ['{"type":"ok","version":2,"body":{}}', '{"type":"launcher.shutdown","version":1,"body":{}}', "x" * 600],
)
def test_a_supervisor_that_asks_for_more_loses_its_run_and_not_the_changes(cordon, inject, work, request_):
    run = cordon.live("--workspace", work)
    run.sh("echo kept > new")
    frame = len(request_).to_bytes(4, "little") + request_.encode()
    inject(run.supervisor_pid, WRITE, 0, frame, len(frame))
    assert (run.process.wait(20), "the run's supervisor sent" in run.end()) == (125, True)
    assert cordon.json("audit", "verify", run.id)["verdict"] == "crashed"
    assert [entry["path"] for entry in cordon.json("diff", run.id)["files"]] == ["new"]


def test_only_the_monitor_of_a_run_is_root(cordon):
    run = cordon.live()
    assert "0" not in {
        status_of(pid)["Uid"].split()[0] for pid in [*run.pids(), run.gateway_pid, run.supervisor_pid]
    }


def test_the_daemons_keep_only_the_capabilities_that_they_use(cordon):
    assert capabilities(daemon_pid(cordon, "netplane")) == {"net_admin", "bpf"}
    assert capabilities(cordon.live().launcher_pid) == set(
        "chown dac_override dac_read_search fowner fsetid kill net_admin setfcap setgid setpcap setuid sys_admin "
        "sys_chroot sys_ptrace".split()
    )


@pytest.mark.parametrize("mode", [[], ["--in-place", "--disk", "16M"]], ids=["copy-on-write", "in place"])
def test_root_reads_nothing_that_the_run_wrote(scratch_host, work, folder, mode):
    """Traces what passes through every process of both daemons, up to each exec."""
    host = scratch_host
    host("up", check=True)
    pids = [
        pid
        for pid in all_pids()
        if re.search(f"cordon-(launcher|netplane)\0--dir\0{host.dir}\0", proc(pid, "cmdline"))
    ]
    command = [
        "strace",
        "-fb",
        "execve",
        "-v",
        "-s",
        "100000",
        "-o",
        folder / "trace",
        *(f"-p{pid}" for pid in pids),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as strace:
        for _ in pids:
            read_line(strace.stderr)
        run = host.live("--workspace", work, "--name", "from-the-caller", *mode)
        run.sh(
            "mkdir qqzz; echo qqzz > qqzz/qqzz; cp /bin/true /tmp/qqzz; /tmp/qqzz; getent hosts qqzz.test; head -c 40M /dev/zero >/tmp/f"
        )
        assert host.json("top")[0]["last_refusal"] == "qqzz.test"
        run.end()
        assert host("audit", run.id).stdout.count("qqzz") >= 2
        assert mode or "qqzz" in host("diff", run.id).stdout
        strace.terminate()
        strace.communicate()
    trace = (folder / "trace").read_text(errors="replace")
    assert ("from-the-caller" in trace, "qqzz" in trace) == (True, False)


def test_instances_in_separate_pid_namespaces_share_no_uid(cordon):
    script = """ip link set lo up; export CORDON_DIR=$(mktemp -d -p $LAB); cp $0 $CORDON_DIR; trap 'cordon down' EXIT
        cordon run --detach >/dev/null; echo $(ps -eo uid= | sort -u); read _; cordon exec last -- echo alive"""
    twins = [
        cordon.spawn_program(
            "unshare",
            "-fnpm",
            "--mount-proc",
            "--kill-child",
            "bash",
            "-c",
            script,
            cordon.dir / "config.toml",
        )
        for _ in range(2)
    ]
    first, second = (set(read_line(twin.stdout).split()) for twin in twins)
    assert (len(first) >= 5, first & second) == (True, {"0"})
    assert [twin.communicate(b"\n", timeout=60)[0] for twin in twins] == [b"alive\n"] * 2


def test_the_daemons_work_below_a_users_closed_folder(scratch_host, folder):
    os.chown(folder, 2001, 2001)
    folder.chmod(0o700)
    assert scratch_host.sh("echo started").stdout == "started\n"


def test_a_file_with_a_capability_can_be_edited_in_a_copy(cordon, work):
    call("setcap", "cap_net_raw+p", work / "a")
    cordon.sh("echo more >> a", "--workspace", work, check=True)
    assert "+more" in cordon("diff", "last").stdout


def test_a_message_that_is_too_large_costs_only_its_own_connection(cordon):
    run = cordon.live()
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(str(cordon.dir / f"run/runs/{run.launcher_pid}/control.sock"))
        control.sendall(b"\xff\xff\xff\x7f")
        assert control.makefile("rb").read().count(b"more than") == 1
    assert run.sh("echo alive") == "alive"


def test_connecting_to_another_run_while_exiting_is_no_failure(cordon):
    script = "for n in 1 2 3 4; do (while :; do curl -s peer.run.cordon.internal; done) & done; sleep 0.3"
    statuses = [cordon.sh(script, "--allow", "peer.run.cordon.internal:80").returncode for _ in range(10)]
    assert statuses == [0] * 10
