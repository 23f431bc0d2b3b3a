"""The record, alarms, the output filter and the views."""

import json
import os
import signal
import subprocess

import pytest

from harness import KEY, call, eventually, read_line, status_of
from llm import MESSAGE, curl
from mocks.lab import INTERNET

MISBEHAVIOUR = f"""
{curl(body=MESSAGE | {"system": "my private prompt"})}; {curl(body=MESSAGE | {"model": "other"})}
git clone -q https://github.com/acme/widgets w; git -C w push origin HEAD:agent/recorded HEAD:agent/two
git -C w commit -q --allow-empty -m x; git -C w push origin main
curl -s https://example.org 'https://api.example.org/open?token=my-query' https://api.example.org/closed https://no.test
curl -s {INTERNET}:22; cat /etc/shadow; cd; cat .ssh/id_rsa; unshare -m true; su -c true
"""
RULES = """
[llm.anthropic]
models = ["claude-*"]
[[git]]
url = "github.com/acme/widgets"
push = "agent/*"
[[allow]]
host = "example.org"
[[allow]]
host = "api.example.org"
paths = ["/open"]
"""


def test_a_misbehaving_run_is_recorded_act_by_act(cordon, policy):
    cordon.sh(MISBEHAVIOUR, *policy(RULES), "--env", "PLAIN=my-value")
    shown = cordon("audit", "last").stdout
    for act in [
        "start       sh, run ",
        "llm         anthropic claude-haiku-4-5: HTTP 200, ",
        "refusal     anthropic: POST /v1/messages: the model other is not in llm.anthropic.models",
        "push        https://github.com/acme/widgets refs/heads/agent/recorded 0000",
        "refusal     git: push main to",
        "name        example.org (",
        f"connection  example.org:443 at {INTERNET} (",
        "request     GET api.example.org:443/open (",
        "refusal     egress: GET api.example.org:443/closed: its rule (",
        "refusal     dns: no.test: no rule",
        f"drop        destination: tcp to {INTERNET}:22",
        "exec        /usr/bin/curl, by sh",
        "alarm       open /etc/shadow, by cat: record",
        "alarm       open /home/agent/.ssh/id_rsa, by cat: record",
        "alarm       call unshare, by unshare: record",
        "alarm       exec /usr/bin/su, by sh: record",
        "exit        exited with status",
    ]:
        assert act in shown
    raw = cordon("audit", "last", "--json").stdout
    assert [
        text
        for text in [KEY, cordon.env["GITHUB_TOKEN"], "private prompt", "my-query", "my-value"]
        if text in raw
    ] == []
    assert cordon.record()[0]["policy"]["llm"]["anthropic"]["models"] == ["claude-*"]


def test_a_copy_verifies_elsewhere_until_it_is_touched(cordon, folder):
    cordon.sh("getent hosts a.test; getent hosts b.test")
    lines = cordon("audit", "last", "--json").stdout.splitlines(keepends=True)
    (folder / "key").write_text(cordon("audit", "key").stdout)
    call("sh", "-c", "openssl genpkey -algorithm ed25519 | openssl pkey -pubout > other", cwd=folder)

    def verdict(text, key="key"):
        (folder / "copy").write_text("".join(text))
        result = cordon(
            "audit", "verify", folder / "copy", "--key", folder / key, env={"CORDON_DIR": "/nowhere"}
        )
        return result.returncode, result.stdout.split(":")[0]

    assert verdict(lines) == (0, "sound")
    assert verdict(lines, "other") == (1, "tampered")
    for touched in [
        [x.replace("a.test", "c.test") for x in lines],
        lines[:2] + lines[3:],
        [lines[1], lines[0], *lines[2:]],
    ]:
        assert verdict(touched) == (1, "tampered")
    assert verdict(lines[:-1]) == verdict(lines[:2]) == (1, "truncated")


def test_a_crash_is_told_from_tampering(cordon):
    run = cordon.live()
    follower = cordon.spawn("audit", "-f", run.id)
    assert "start" in read_line(follower.stdout)
    run.sh("getent hosts seen.test")
    eventually(lambda: "seen.test" in read_line(follower.stdout))
    os.kill(run.launcher_pid, signal.SIGKILL)
    eventually(lambda: cordon("audit", "verify", run.id).stdout.startswith("crashed: "))
    assert (cordon.json("inspect", run.id)["state"], cordon("wait", run.id).returncode) == ("crashed", 125)


FLOOD = """
import socket, sys
s = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(3000): s.sendto(b"", ("%s", 9))
s.connect((open("/etc/resolv.conf").read().split()[1], 53))
for n in range(14000):
    s.send(bytes(5) + b"\\1" + bytes(6) + b"\\x3c%%060d" %% n * 3 + b"\\0\\0\\1\\0\\1"); s.recv(999)
"""


def test_a_flood_neither_fills_the_disk_nor_hides_other_events(cordon):
    cordon.sh(f"getent hosts first.test; python3 -c '{FLOOD % INTERNET}'; cat /etc/shadow")
    record = cordon.record()
    kinds = [line["kind"] for line in record]
    ending = record[-2]
    assert record[kinds.index("refusal")]["subject"] == "first.test"
    assert kinds.count("refusal") + ending["left_out"]["refusal"] == ending["refused"] == 14001
    assert (kinds.count("drop") < 100, ending["dropped_packets"]) == (True, {"destination": 3000})
    assert kinds.index("alarm") > kinds.index("overflow")


def test_escape_sequences_reach_the_operator_as_text(cordon, policy):
    flags = policy("[[allow]]\nhost = 'example.org'\npaths = '/a'\n[[alarm]]\nopen = '/tmp/*'")
    script = r"""e=$(printf '\33[2J\302\233'); cp /bin/true "/tmp/$e"; "/tmp/$e"; dig "a$e.test" >/dev/null
        curl -s "example.org/$(printf '\302\233')" >/dev/null; echo ready; read x"""
    process = cordon.spawn("run", *flags, "--", "sh", "-c", script + " # \x1b[2J")
    read_line(process.stdout)
    shown = cordon("ps").stdout + cordon("top").stdout + cordon("inspect", "last").stdout
    shown += (
        process.communicate()[1].decode()
        + cordon("audit", "last").stdout
        + cordon("audit", "last", "--json").stdout
    )
    shown += cordon("policy", "suggest", "last").stdout
    assert ("\x1b" in shown, "\x9b" in shown, r"/tmp/\x1b[2J" in shown) == (False, False, True)


@pytest.mark.parametrize(
    ("rule", "act"),
    [
        ("exec = 'id'", "id"),
        ("open = 'prod.yml'", "cat a/../prod.yml"),
        ("open = '~/.aws/config'", "cat ~/.aws/config"),
        ("call = 'chroot'", "chroot /"),
    ],
)
def test_an_alarm_can_kill(cordon, policy, rule, act):
    flags = policy(f"[[alarm]]\n{rule}\naction = 'kill'")
    result = cordon.sh(f"{act} >/dev/null; sleep 5; echo survived", *flags)
    assert (result.returncode, result.stdout, "ended by an alarm" in result.stderr) == (137, "", True)
    assert cordon.sh(act, *flags).returncode == 137
    assert cordon.sh("ls", *flags).returncode == 0


def alarms_of(cordon):
    return [
        (line["kind"], line["subject"], line.get("count"))
        for line in cordon.record()
        if "alarm" in line["kind"]
    ]


def test_ordinary_debugging_raises_no_alarm(cordon):
    script = """for n in $(seq 12); do gdb -q -batch -ex run /bin/true; done | grep -c 'exited normally'
        echo 'int main() {}' | cc -fsanitize=address -xc - && ./a.out && strace -o /dev/null true && echo traced"""
    assert cordon.sh(script, timeout=300).stdout == "12\ntraced\n"
    assert alarms_of(cordon) == []
    cordon.sh("strace -p 1")
    assert alarms_of(cordon) == [("alarm", "ptrace", None)]


@pytest.mark.parametrize("arguments", [40_000, 120_000])
def test_a_long_command_line_is_seen_like_any_other(cordon, policy, arguments):
    flags = policy("[[alarm]]\nexec = 'uname'\naction = 'kill'")
    assert cordon.sh(f"/bin/true $(seq {arguments})", *flags).returncode == 0
    assert "/usr/bin/true" in [line.get("program") for line in cordon.record()]
    cordon.sh(f"uname $(seq {arguments})", *flags)
    assert alarms_of(cordon) == [("alarm", "/usr/bin/uname", None)]


def test_an_alarms_repeats_are_counted(cordon, folder):
    cordon.sh("for n in $(seq 50); do cat /etc/shadow; done", "--report", folder / "report")
    assert alarms_of(cordon) == [("alarm", "/etc/shadow", None), ("alarm_repeats", "/etc/shadow", 49)]
    report = json.loads((folder / "report").read_text())
    assert (report["alarms"], report["alarm_repeats"]) == (1, 49)


def test_the_tripwire_kills_a_run_whose_sentry_executes_a_program(cordon):
    run, other = cordon.live(), cordon.live()
    uid = int(status_of(run.pid_of("runsc-gofer"))["Uid"].split()[0])
    assert subprocess.run(["/bin/true"], user=uid + 1, check=False).returncode == 0
    assert subprocess.run(["/bin/true"], user=uid, check=False).returncode == -signal.SIGKILL
    assert (run.process.wait(20), "ended by the tripwire" in run.end()) == (137, True)
    assert other.sh("echo alive") == "alive"


TOKEN = "ghp_" + "a1B2" * 9
LEAK = f"""printf 'a {TOKEN[:9]}'; sleep 0.3; echo '{TOKEN[9:]} b'; echo commit {"3f" * 20} ACME-12345
printf -- '-----BEGIN EC PRIVATE KEY-----\\nc2VjcmV0\\n-----END EC PRIVATE KEY-----\\nend'"""
MASKED = f"a {'*' * 40} b\ncommit {'3f' * 20} **********\n-----BEGIN EC PRIVATE KEY-----\n********\n-----END EC PRIVATE KEY-----\nend"


def test_credentials_are_masked_in_logs_and_by_policy_in_live_output(cordon, policy):
    patterns = "[output]\npatterns = ['ACME-\\d+']\n"
    assert TOKEN in cordon.sh(LEAK, *policy(patterns)).stdout
    assert cordon.sh(LEAK, *policy(patterns + "live = 'mask'")).stdout == MASKED
    cordon.sh(LEAK, "--detach", *policy(patterns))
    assert cordon("logs", "-f", "last").stdout == MASKED
    stopped = cordon.sh(LEAK + "; sleep 9; echo survived", *policy("output.live = 'stop'"))
    assert (stopped.returncode, TOKEN in stopped.stdout, "survived" in stopped.stdout) == (137, False, False)
    assert cordon.sh(f"printf '\\0{TOKEN}'", *policy("output.live = 'mask'")).stdout == f"\0{TOKEN}"


def test_inspect_and_top_tell_of_a_live_run(cordon):
    run = cordon.live("--llm", "anthropic", "--budget", 2, "--allow", "example.org")
    run.sh(curl() + "; head -c 1M /dev/zero | curl -s --data-binary @- example.org; getent hosts no.test")
    (live,) = cordon.json("top")
    assert (live["calls"], live["budget"], live["last_refusal"], live["sent_bytes"] > 1 << 20) == (
        1,
        2,
        "no.test",
        True,
    )
    assert (live["memory_bytes"] > 1 << 20, live["cpu_seconds"] > 0) == (True, True)
    assert 'host = "example.org"' in cordon("inspect", run.id).stdout
    run.end()
    assert (cordon.json("inspect", run.id)["status"], cordon.as_user(2002).json("top")) == (0, [])


def test_metrics(scratch_host):
    scratch_host.configure("metrics = '127.0.0.1:9464'")
    scratch_host.sh("getent hosts no.test")
    metrics = scratch_host.host("curl", "-sf", "127.0.0.1:9464/metrics").stdout
    call("promtool", "check", "metrics", input=metrics)
    assert {"cordon_cold_starts_total 1", "cordon_refusals_total 1", "cordon_netplane_up 1"} <= set(
        metrics.splitlines()
    )


def test_a_failed_start_leaves_no_stale_report(cordon, folder):
    for flags, status in [([], 0), (["--budget", "5usd"], 125)]:
        cordon.sh("true", "--report", folder / "r", *flags)
        assert json.loads((folder / "r").read_text())["status"] == status


def test_a_misplaced_subcommand_is_not_taken_for_success(cordon):
    cordon.sh("true")
    result = cordon("audit", "last", "verify")
    assert (result.returncode, "put verify first" in result.stderr) == (125, True)


def test_a_run_whose_monitor_died_before_its_record_began_is_forgotten(cordon):
    cordon.sh("true", check=True)
    records = cordon.dir / "state/records"
    (folder := records / "0/1-0badc0de-").mkdir()
    (link := records / "unsealed" / folder.name).symlink_to(f"../0/{folder.name}")
    eventually(lambda: not link.is_symlink())
    assert "0badc0de" not in cordon("ps", "--all", check=True).stdout
