"""Pausing, forking and taking snapshots of live runs, with their memory."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from harness import KEY, all_pids, call, daemon_pid, eventually, proc, set_script
from llm import MESSAGE, curl
from repository import ALICE

# It runs each line that it is sent, so a test can ask what a process remembers.
KEEPER = """
import hashlib, os, socket, ssl, urllib.request
state = bytearray(os.urandom(1 << 20) * 100)
trust = ssl.create_default_context()
listener = socket.create_server(("127.0.0.1", 7000))
print("listening", flush=True)
while True:
    with listener.accept()[0] as asker:
        try:
            answer = eval(asker.makefile().readline())
        except Exception as error:
            answer = type(error).__name__
        asker.sendall(str(answer).encode())
"""
SERVERS = """cd /usr/lib/postgresql/*/bin; ./initdb /work/db -N >/dev/null; ./pg_ctl -D /work/db -l /tmp/log start
cd /work; bash -c 'exec -a redis-server redis-check-rdb --save ""' >/dev/null &
exec python3 -c "$0"
"""
SECRET = "tracker-0123456789abcdef"


def inside(user, run, script):
    result = user("exec", run, "--", "bash", "-ec", script)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def ask(user, run, expression):
    relay = 'exec 3<>/dev/tcp/127.0.0.1/7000; echo "$0" >&3; cat <&3'
    return user("exec", run, "--", "bash", "-c", relay, expression, check=True).stdout


def start_keeper(user, *flags, script='exec python3 -c "$0"', env=None):
    run = user("run", "-d", *flags, "--", "sh", "-ec", script, KEEPER, check=True, env=env).stdout.strip()
    eventually(lambda: "listening" in user("logs", run).stdout, 60)
    return run


def fork(user, run, *flags, **options):
    return user("fork", run, *flags, check=True, **options).stdout.split()


def resume(user, run, *flags, **options):
    return user("resume", "-d", run, *flags, check=True, **options).stdout.strip()


def processes_of(run):
    return [pid for pid in all_pids() if f"cordon-{run}" in proc(pid, "cgroup")]


@pytest.fixture
def alice(cordon):
    user = cordon.as_user(ALICE)
    yield user
    for run in user.ps():
        user("kill", run["id"])
    for snapshot in user.json("snapshot", "ls"):
        user("snapshot", "rm", snapshot["name"], check=True)
    user("prune", "--older-than", 0, "--force", check=True)
    assert not list(cordon.dir.glob("state/**/snapshots/*/*"))
    assert {file.read_text() for file in cordon.dir.glob("state/**/snapshots/bytes")} <= {"0"}


def test_python_redis_and_postgres_outlive_the_daemons_and_fork_into_three(cordon, alice):
    first = start_keeper(alice, "--name", "dev", script=SERVERS)
    sql = "psql -h 127.0.0.1 -Atq postgres -c".replace("psql", "/usr/lib/postgresql/*/bin/psql")
    inside(alice, first, f"redis-cli set n 40; {sql} 'create table t (n int); insert into t values (40)'")
    digest = ask(alice, first, "hashlib.md5(state).hexdigest()")

    alice("pause", "dev", check=True)
    eventually(lambda: not processes_of(first) and first not in call("ip", "link").stdout)
    assert [run["state"] for run in alice.json("ps", "--all") if run["id"] == first] == ["paused"]
    assert "spared 1 run" in alice("prune", "--older-than", 0).stderr
    cordon("down", check=True)
    cordon("up", check=True)
    parent = resume(alice, "dev")

    runs = [parent, *fork(alice, "dev", "--count", 3)]
    assert len({run["address"] for run in alice.ps()}) == 4
    for number, run in enumerate(runs):
        assert ask(alice, run, "hashlib.md5(state).hexdigest()") == digest
        ask(alice, run, f"state.__setitem__(0, {number})")
        inside(alice, run, f"redis-cli incrby n {number}; {sql} 'update t set n = n + {number}'")
    for number, run in enumerate(runs):
        found = inside(alice, run, f"redis-cli get n; {sql} 'select n from t'").split()
        assert (found, ask(alice, run, "state[0]")) == ([str(40 + number)] * 2, str(number))
    assert [alice.record(run)[0]["parent"] for run in runs] == [first, parent, parent, parent]


def test_an_interactive_claude_is_paused_resumed_and_forked(cordon, home, ledger):
    screen = home.open_terminal()

    def say(words):
        screen.say("❯", words)  # noqa: RUF001

    set_script(("Bash", {"command": "echo first >> a"}))
    screen.enter("cordon claude --name dev")
    say("remember the aardvark")
    screen.shows("Hello from the mock provider.")
    pid = inside(home, "dev", "pgrep -o claude")
    home("pause", "dev", check=True)
    screen.shows("paused by cordon pause")
    cordon("down", check=True)
    cordon("up", check=True)
    screen.enter("clear; cordon resume")
    eventually(lambda: home("exec", "dev", "--", "true").returncode == 0)
    assert inside(home, "dev", "pgrep -o claude") == pid

    forks = fork(home, "dev", "--count", 3)
    for number, run in enumerate(["dev", *forks]):
        if number > 0:
            screen.close()
            home.open_terminal().enter(f"cordon attach {run}")
        set_script(("Bash", {"command": "true"}), ("Bash", {"command": f"echo copy-{number} >> a"}))
        say(f"and zebra {number}")
        eventually(lambda run=run, number=number: f"+first\n+copy-{number}\n" in home("diff", run).stdout, 60)
        last = [one["raw"] for one in ledger.entries("llm") if f"zebra {number}" in one["raw"]][-1]
        assert ("aardvark" in last, last.count("and zebra")) == (True, 1)
    home("apply", forks[1], check=True)
    assert home.sh("tail -2 a") == "first\ncopy-2"


def test_a_restored_program_uses_what_it_remembers_and_reaches_only_its_own_gateway(alice, policy, ledger):
    rules = "[[allow]]\nhost = 'tracker.example.org'\nsecret = { env = 'TRACKER' }\n[[allow]]\nhost = '*.example.org'"
    parent = start_keeper(alice, "--llm", "anthropic", *policy(rules), env={"TRACKER": SECRET})
    ask(alice, parent, "socket.gethostbyname('keyed.example.org')")
    address = ask(alice, parent, "socket.gethostbyname('www.example.org')")
    ask(alice, parent, "globals().update(held=socket.create_connection(('tracker.example.org', 443)))")
    alice("snapshot", parent, "warm", check=True)
    stored = alice.dir.glob("state/**/snapshots")
    assert call("grep", "-rlF", "-e", KEY, "-e", SECRET, *stored, check=False).stdout == ""

    copy = alice("run", "-d", "--from", "warm", env={"TRACKER": SECRET[::-1]}, check=True).stdout.strip()
    assert ask(alice, copy, "(held.settimeout(5), held.recv(1))").startswith(("Connection", "(None, b'')"))
    assert ask(alice, copy, "socket.gethostbyname('www.example.org')") == address
    get = "urllib.request.urlopen(urllib.request.Request({}), context=trust).status"
    tracker = "'https://tracker.example.org', headers={'Authorization': 'Bearer ' + os.environ['TRACKER']}"
    assert ask(alice, copy, get.format(tracker)) == "200"
    assert ledger.requests[-1]["headers"]["authorization"] == f"Bearer {SECRET[::-1]}"
    headers = "{'x-api-key': os.environ['ANTHROPIC_API_KEY'], 'content-type': 'application/json'}"
    model = f"os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', {json.dumps(MESSAGE).encode()}, {headers}"
    assert ask(alice, copy, get.format(model)) == "200"
    eventually(lambda: [alice.json("inspect", run)["calls"] for run in (parent, copy)] == [0, 1])
    assert ask(alice, parent, get.format(tracker)) == "200"

    denied = alice("run", "-d", "--from", "warm", "--deny", "tracker.example.org", env={"TRACKER": SECRET})
    assert ask(alice, denied.stdout.strip(), get.format(tracker)) != "200"


def test_forks_draw_on_one_budget_unless_given_their_own(alice, ledger):
    parent = start_keeper(alice, "--llm", "anthropic", "--budget", 1)
    spend = curl(
        body=MESSAGE | {"max_tokens": 8000}, greedy=True, delay=0.1, options="-o /dev/null -w '%{http_code} '"
    )
    inside(alice, parent, f"{spend}; {spend}")
    family = [parent, *fork(alice, parent, "--count", 2), *fork(alice, parent, "--files")]
    spenders = [
        alice.spawn("exec", run, "--", "sh", "-c", f"for n in $(seq 12); do {spend} & done; wait")
        for run in family
    ]
    assert {status for one in spenders for status in one.communicate(timeout=90)[0].split()} == {
        b"200",
        b"429",
    }
    eventually(
        lambda: sum(alice.json("inspect", run)["calls"] for run in family) == len(ledger.entries("llm"))
    )
    assert 0.9 < sum(alice.json("inspect", run)["usd"] for run in family) <= 1.001

    alice("pause", family[1], check=True)
    assert inside(alice, resume(alice, family[1]), spend) == "429"
    assert inside(alice, fork(alice, parent, "--budget", 1)[0], spend) == "200"


def test_a_run_with_root_keeps_its_system_and_can_be_given_a_new_command(alice):
    parent = start_keeper(alice, "--root")
    inside(
        alice, parent, "echo one > /etc/mark; echo two > /tmp/mark; echo three > ~/mark; chown 7 /etc/mark"
    )
    alice("snapshot", parent, "env", check=True)
    show = (
        "cat /etc/mark ~/mark; stat -c %u /etc/mark; pgrep -c python3; cat /tmp/mark; sudo -u nobody id -un"
    )
    assert alice.sh(show, "--from", "env").stdout.split() == ["one", "three", "7", "1", "two", "nobody"]
    assert alice.sh(show, "--from", "env", "--files").stdout.split()[:4] == ["one", "three", "7", "0"]
    alice("pause", parent, check=True)
    assert "cordon exec" in alice("resume", parent, "--", "bsah").stderr
    assert inside(alice, resume(alice, parent), show).split() == ["one", "three", "7", "1", "two", "nobody"]


def test_output_and_the_exit_status_carry_on_through_a_save(alice):
    script = "for n in $(seq 400); do echo $n; echo e$n >&2; [ -e go ] || sleep 0.05; done; exit 3"
    run = alice.sh(script, "-d", check=True).stdout.strip()
    alice("snapshot", run, "counting", check=True)
    alice("pause", run, check=True)
    assert alice("wait", run).returncode == 75
    later = resume(alice, run)
    alice("exec", later, "--", "touch", "go")
    assert alice("wait", later).returncode == 3
    assert (alice("logs", run).stdout + alice("logs", later).stdout).split() == [
        str(n) for n in range(1, 401)
    ]
    assert alice("logs", later).stderr.split()[-1] == "e400"


def test_a_shell_keeps_its_job_control_and_its_size(home):
    screen = home.open_terminal()
    screen.enter("cordon run --name dev --env 'PS1=inside$ ' -- bash --norc")
    screen.shows(r"^inside\$")
    screen.enter("kept=$((6 * 7)); echo sleeping; sleep 99")
    screen.shows("^sleeping")
    home("pause", "dev", check=True)
    screen.shows("cordon resume")
    screen.enter("clear; cordon resume dev")
    eventually(lambda: home("exec", "dev", "--", "pgrep", "sleep").returncode == 0)
    screen.press("C-c")
    screen.shows(r"^inside\$")
    screen.enter(
        """sh -c 'trap "stty size | grep ^40 && exit" WINCH; stty size; while sleep 0.1; do :; done'"""
    )
    screen.shows("^50 100")
    screen.tmux("resize-window", "-x", 90, "-y", 40)
    screen.shows(r"^40 90.*^inside\$")
    screen.enter("exit $kept")
    screen.shows(r"outside\$ *$")
    screen.enter("echo status $?")
    screen.shows("status 42")


def test_a_snapshot_of_a_paused_run_has_its_memory_and_leaves_it_paused(alice):
    run = start_keeper(alice)
    alice("pause", run, check=True)
    alice("snapshot", run, "asleep", check=True)
    copy = alice("run", "-d", "--from", "asleep", check=True).stdout.strip()
    assert [ask(alice, one, "len(state) >> 20") for one in [copy, resume(alice, run)]] == ["100"] * 2


def test_a_time_limit_can_pause(alice):
    ended = alice.sh("n=42; sleep 3; echo $n", "--timeout", "2s", "--on-timeout", "Pause", "--name", "slow")
    assert (ended.returncode, "paused by its time limit" in ended.stderr) == (75, True)
    assert alice("resume", "slow", "--timeout", "1m").stdout == "42\n"
    assert "only gVisor" in alice.sh("true", "--on-timeout", "pause", "--runtime", "crun").stderr


def test_a_time_limit_that_passes_before_the_gateway_is_ready_still_pauses(alice, policy):
    late = policy("llm.anthropic.secret.command = ['sh', '-c', 'sleep 2; echo a-key-that-came-late']")
    assert alice.sh("sleep 999", "--timeout", "1ms", "--on-timeout", "pause", *late).returncode == 75


def test_a_resumed_run_that_changed_nothing_is_not_listed_as_applied(cordon, work):
    run = cordon("run", "-d", "--workspace", work, check=True).stdout.strip()
    cordon("pause", run, check=True)
    cordon("kill", resume(cordon, run), check=True)
    assert "partly" not in next(line for line in cordon("ps", "--all").stdout.splitlines() if run in line)


def test_memory_goes_to_another_user_and_what_does_not_suit_offers_the_files(cordon, alice, folder):
    (folder / "lib").mkdir()
    call("cp", "/bin/sleep", folder / "lib/nap")
    run = alice.sh(
        "echo kept > note; /m/nap 99", "-d", "--mount", f"{folder}/lib:/m", check=True
    ).stdout.strip()
    eventually(lambda: alice("exec", run, "--", "pgrep", "nap").returncode == 0)
    alice("snapshot", run, "mounted", check=True)
    assert "cannot be given --root" in alice.sh("true", "--from", "mounted", "--root").stderr
    os.utime(folder / "lib/nap", (1, 1))
    changed = alice.sh("true", "--from", "mounted").stderr
    assert ("/m/nap has changed" in changed, "--files" in changed) == (True, True)
    assert alice.sh("cat note", "--from", "mounted", "--files").stdout == "kept\n"
    assert "memory is left out" in alice("snapshot", "export", "mounted", text=False).stderr.decode()

    alice("snapshot", start_keeper(alice, "--allow", "example.org"), "plain", check=True)
    export = alice("snapshot", "export", "plain", text=False, check=True).stdout
    cordon("snapshot", "import", "theirs", input=export, text=False, check=True)
    try:
        assert "--trust-memory" in cordon("run", "-d", "--from", "theirs").stderr
        copy = cordon("run", "-d", "--from", "theirs", "--trust-memory", check=True).stdout.strip()
        assert ask(cordon, copy, "len(state) >> 20") == "100"
        assert ask(cordon, copy, "socket.gethostbyname('example.org')") == "gaierror"

        (top,) = cordon.dir.glob("state/**/named/theirs")
        note = (top / "snapshot.json").read_text()
        (top / "snapshot.json").write_text(note.replace('"runsc ', '"runsc 1.'))
        assert "was saved by runsc 1." in cordon.sh("true", "--from", "theirs", "--trust-memory").stderr
        (top / "memory/checkpoint.img").write_text("not an image")
        assert "damaged" in cordon.sh("true", "--from", "theirs", "--trust-memory").stderr
        (top / "snapshot.json").write_text(
            json.dumps(json.loads(note) | {"body": json.loads(note)["body"] | {"checksums": {}}})
        )
        assert (
            "could not restore the memory" in cordon.sh("true", "--from", "theirs", "--trust-memory").stderr
        )
    finally:
        cordon("snapshot", "rm", "theirs")


def test_what_cannot_be_saved_says_why_and_the_run_goes_on(alice):
    run = start_keeper(alice)
    visitor = alice.spawn("exec", run, "--", "sh", "-c", "echo; cat")
    visitor.stdout.readline()
    assert "`cordon exec`" in alice("fork", run).stderr
    assert visitor.communicate(b"still here")[0] == b"still here"

    alice("exec", run, "--", "sh", "-c", "exec 3<&0; sleep 99 <&3 >/dev/null 2>&1 &", input="unread")
    assert "</dev/null" in alice("pause", run).stderr
    inside(alice, run, "pkill sleep")
    assert ask(alice, fork(alice, run)[0], "len(state) >> 20") == ask(alice, run, "len(state) >> 20") == "100"


def test_a_sparse_file_fails_the_save_quickly(alice):
    run = start_keeper(alice, "--disk", "256M")
    inside(alice, run, "truncate -s 200M /tmp/holes{1..9}")
    assert "sparse files" in alice("pause", run).stderr
    assert ask(alice, run, "len(state) >> 20") == "100"


def test_a_snapshot_follows_its_policy_file(alice, policy):
    flags = policy("[[allow]]\nhost = 'example.org'")
    alice("snapshot", start_keeper(alice, *flags), "allowed", check=True)
    fetch = ("curl -so /dev/null https://example.org", "--from", "allowed")
    assert alice.sh(*fetch).returncode == 0
    Path(flags[-1]).write_text("")
    assert alice.sh(*fetch).returncode == 6


def kill_when(title, command):
    """Kills the first new process whose command line has `title`, while `command` runs."""
    old = set(all_pids())
    while command.poll() is None:
        for pid in set(all_pids()) - old:
            if title in proc(pid, "cmdline"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    return True
    return False


@pytest.mark.parametrize("step", ["\0pause\0", "\0checkpoint\0", "cordon-inspector"])
def test_a_save_that_loses_a_step_leaves_the_run_alive(cordon, alice, step):
    run = start_keeper(alice)
    inside(alice, run, "head -c 200M /dev/urandom > big")
    saver = cordon.as_user(ALICE).spawn("snapshot", run, "cut")
    assert kill_when(step, saver)
    assert (saver.wait(60), alice.json("snapshot", "ls")) == (125, [])
    assert ask(alice, run, "len(state) >> 20") == "100"


@pytest.mark.parametrize("step", ["\0create\0", "cordon-inspector", "\0restore\0", "reconnect.json"])
def test_a_resume_that_loses_a_step_can_be_tried_again(alice, step):
    run = start_keeper(alice)
    inside(alice, run, "head -c 200M /dev/urandom > big")
    alice("pause", run, check=True)
    resumer = alice.spawn("resume", "-d", run)
    assert kill_when(step, resumer)
    assert resumer.wait(90) == 125
    later = resume(alice, run)
    assert (ask(alice, later, "len(state) >> 20"), inside(alice, later, "stat -c %s big")) == (
        "100",
        str(200 << 20),
    )


def test_a_resume_whose_caller_has_gone_leaves_the_run_paused(alice):
    run = start_keeper(alice)
    alice("pause", run, check=True)
    resumer = alice.spawn("resume", "-d", run)
    (holder,) = eventually(lambda: proc(resumer.pid, f"task/{resumer.pid}/children").split())
    resumer.kill()
    resumer.wait()
    eventually(lambda: not proc(holder, "cmdline"))
    assert ask(alice, resume(alice, run), "len(state) >> 20") == "100"


def test_a_resume_that_loses_the_launcher_forgets_the_paused_run_when_it_is_back(scratch_host):
    host = scratch_host
    run = start_keeper(host)
    host("pause", run, check=True)
    resumer = host.spawn("resume", "-d", run)
    eventually(lambda: list(host.dir.glob("state/records/unsealed/*")))
    os.kill(daemon_pid(host, "launcher"), signal.SIGKILL)
    assert resumer.wait(60) == 0
    later = resumer.stdout.read().decode().strip()
    host("up", check=True)
    eventually(lambda: not list(host.dir.glob(f"state/**/paused/{run}")))
    assert "paused" not in host("ps", "--all").stdout
    assert ask(host, later, "len(state) >> 20") == "100"


def test_a_fork_that_partly_fails_says_how_many_copies_go_on(alice):
    result = alice("fork", start_keeper(alice), "--count", 2, "-p", "17000:7000")
    assert (result.returncode, len(result.stdout.split())) == (125, 1)
    assert "only 1 of 2 copies started" in result.stderr


def test_a_full_disk_fails_the_save_and_leaves_nothing(cordon, alice):
    run = start_keeper(alice)
    alice("snapshot", run, "first", "--files", check=True)
    (drafts,) = cordon.dir.glob(f"state/**/{ALICE}/snapshots/drafts")
    call("mount", "-t", "tmpfs", "-o", f"size=20m,uid={ALICE},gid={ALICE}", "small", drafts)
    try:
        for command in [("snapshot", run, "big"), ("pause", run), ("fork", run)]:
            assert "disk is full" in alice(*command).stderr
        assert not list(drafts.iterdir())
    finally:
        call("umount", drafts)
    assert ask(alice, run, "len(state) >> 20") == "100"


@pytest.mark.parametrize("off", ["eBPF", "nftables"])
def test_a_fork_is_kept_from_its_parents_gateway_by_either_filter(scratch_host, off):
    host = scratch_host
    parent = start_keeper(host)
    (copy,) = fork(host, parent)
    netplane = next(
        pid for pid in all_pids() if f"cordon-netplane\0--dir\0{host.dir}\0" in proc(pid, "cmdline")
    )
    os.kill(netplane, signal.SIGSTOP)  # Or it would put the filter back.
    try:
        if off == "eBPF":
            host.host("tc", "qdisc", "delete", "dev", f"cordon-{copy}", "clsact")
        else:
            host.host("nft", "flush", "ruleset")
        host("exec", copy, "--", "sh", "-c", "curl -sm 2 $CORDON_GATEWAY/from-the-fork")
        inside(host, parent, "curl -s $CORDON_GATEWAY/from-the-parent")
    finally:
        os.kill(netplane, signal.SIGCONT)
    eventually(lambda: "from-the-parent" in host("audit", parent).stdout)
    assert "from-the-fork" not in host("audit", parent).stdout
    assert ("from-the-fork" in host("audit", copy).stdout) == (off == "nftables")


def test_a_published_port_closes_at_once_until_its_server_listens_also_after_a_fork(alice):
    run = alice("run", "-d", "--publish", "3100:3000", check=True).stdout.strip()

    def greeting():
        """This client says nothing first, so nothing of its own wakes the init."""
        with socket.create_connection(("127.0.0.1", 3100), timeout=10) as client:
            return client.recv(9)

    assert greeting() == b""
    fork(alice, run)
    assert greeting() == b""
    server = "import socket; socket.create_server(('', 3000)).accept()[0].send(b'hello')"
    inside(alice, run, f'python3 -c "{server}" </dev/null >/dev/null 2>&1 &')
    eventually(lambda: greeting() == b"hello")
