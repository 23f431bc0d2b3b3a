"""Pipes, signals and exit statuses behave as they do outside."""

import os
import random
import signal

import pytest

from harness import eventually, read_line


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -SEGV $$"], 139),
        (["no-such-command"], 127),
        (["/etc/passwd"], 126),
    ],
)
def test_exit_status(cordon, command, status):
    assert cordon("run", "--", *command).returncode == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "give the command after --"),
        (["run", "ls", "-l"], "put -- before the command"),
        (["run", "--memroy", "1G", "--", "true"], "there is no flag --memroy"),
        (["run", "--memory", "lots", "--", "true"], '--memory: "lots" is not a size'),
        (["run", "--in-place", "--", "true"], "--in-place needs --workspace"),
        (["run", "--name", "a/b", "--", "true"], "cannot name a run"),
        (["run", "--policy", "absent.toml", "--", "true"], "absent.toml: No such file"),
        (["kill", "nobody"], "`cordon ps --all` also lists"),
        (["frobnicate"], "see cordon --help"),
    ],
)
def test_cordons_own_failures_are_125_and_say_why(cordon, arguments, message):
    result = cordon(*arguments)
    assert (result.returncode, result.stdout) == (125, "")
    assert message in result.stderr


def test_arguments_arrive_as_they_were_given(cordon):
    words = ["", "--", "[a,b]", "$x 'y'\n", os.fsdecode(b"\xff"), "x" * 100_000]
    result = cordon("run", "--", "printf", "%s\\0", *words, text=False)
    assert result.stdout.split(b"\0")[:-1] == [os.fsencode(word) for word in words]


def test_bytes_pass_unchanged_and_the_streams_stay_apart(cordon):
    data = random.Random(1).randbytes(8 << 20)
    result = cordon.sh("cat /dev/stdin; echo aside > /dev/stderr", input=data, text=False)
    assert (result.stdout == data, result.stderr) == (True, b"aside\n")


def shell(cordon, script, **options):
    return cordon.host("bash", "-c", script, **options).stdout


def test_a_file_as_stdout_is_appended_to_in_order(cordon, folder):
    script = "{ echo 0; cordon run -- sh -c 'echo 1; echo 2 >&2; echo 3'; echo 4; } >log 2>&1; cat log"
    assert shell(cordon, script, cwd=folder).split() == list("01234")


@pytest.mark.parametrize("source", ["seq 5 | {}", "seq 5 > in; {} < in"], ids=["pipe", "file"])
def test_input_that_the_command_does_not_read_is_left_for_the_next(cordon, folder, source):
    readers = "{ cordon run -- true; cordon run -- sh -c 'read -r x; echo inside $x'; cat; }"
    assert shell(cordon, source.format(readers), cwd=folder) == "inside 1\n2\n3\n4\n5\n"


def test_a_closed_pipe_ends_the_command(cordon):
    assert shell(cordon, "cordon run -- yes | head -n 1; echo ${PIPESTATUS[0]}") == "y\n141\n"


def test_output_that_cannot_be_written_is_a_failure(cordon):
    assert shell(cordon, "cordon run -- echo lost 2>&1 >/dev/full; echo $?").endswith(
        "No space left on device; free some, and try again\n125\n"
    )


def test_closed_streams_are_no_trouble(cordon):
    assert shell(cordon, "cordon run -- sh -c 'cat; echo fine' <&- 2>&-") == "fine\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_command(cordon, number):
    process = cordon.spawn("run", "--", "sh", "-c", "echo up; exec sleep 100")
    read_line(process.stdout)
    process.send_signal(number)
    assert process.wait(30) == 128 + number


def test_a_command_can_handle_a_signal_sent_with_kill(cordon):
    process = cordon.spawn("run", "--", "sh", "-c", "trap 'exit 3' TERM; echo up; sleep 100 & wait")
    read_line(process.stdout)
    cordon("kill", "--signal", "term", "last", check=True)
    assert process.wait(30) == 3


def test_an_agent_cannot_hang_its_caller_by_stopping_itself(cordon):
    assert cordon.sh("kill -STOP $$", "--timeout", "1s").returncode == 124


def test_orphans_are_reaped(cordon):
    run = cordon.live()
    run.sh("(sleep 0.1 &); (true &)")
    eventually(lambda: run.sh("ps -e -o comm=").split() == ["init", "sh", "sh", "ps"])


def test_ps_shows_an_odd_command_as_text(cordon):
    process = cordon.spawn(
        "run", "--name", "odd", "--", "sh", "-c", "echo; cat", "\x1b[2J", os.fsdecode(b"\xff")
    )
    read_line(process.stdout)
    assert "'\\x1b[2J' '\\xff'" in cordon("ps").stdout
    assert [(run["name"], run["command"][3:]) for run in cordon.ps()] == [("odd", ["\x1b[2J", "\ufffd"])]
    assert "a run named odd is live" in cordon.sh("true", "--name", "odd").stderr
