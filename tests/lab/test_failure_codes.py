"""A program can tell one failure from another without reading its message."""

import json
import shutil
import socket
import time

import pytest


def error_of(result):
    """The error on stdout, which must be the line on stderr too."""
    error = json.loads(result.stdout)["error"]
    assert (result.returncode, result.stderr) == (125, f"cordon: {error['message']}\n")
    return error


@pytest.mark.parametrize(
    ("arguments", "code", "facts", "advice"),
    [
        (["inspect", "nobody"], "not_found", {"run": "nobody", "scope": "stored"}, "`cordon ps --all` lists"),
        (["ps", "--nonsense"], "invalid_input", {}, "see cordon ps --help"),
        (["audit", "/absent/record"], "system_error", {"errno": "ENOENT"}, "No such file"),
        (["run", "-d", "--memory", "lots"], "invalid_input", {}, "is not a size"),
        (["run", "-d", "--mount", "/proc:/m"], "unshareable_folder", {"why": "idmap"}, "move it to ext4"),
    ],
)
def test_a_command_given_json_prints_its_error_as_json(cordon, arguments, code, facts, advice):
    error = error_of(cordon(*arguments, "--json"))
    assert (error["code"], error["facts"], error["message"].count(advice)) == (code, facts, 1)


def test_failures_that_need_a_live_run(cordon):
    run = cordon.live("--name", "taken")
    error = error_of(cordon("run", "--detach", "--json", "--name", "taken"))
    assert (error["code"], error["message"].endswith("cordon kill taken")) == ("name_in_use", True)
    assert cordon.json("diff", run.id)["files"] == []


def test_daemons_that_are_down(scratch_host):
    error = error_of(scratch_host.as_user(2001)("ps", "--all", "--json"))
    assert (error["code"], error["message"].endswith("cordon up")) == ("daemons_down", True)


@pytest.mark.parametrize(
    ("flags", "script", "code"),
    [
        ([], "exit 3", None),
        (["--timeout", "0.5s"], "sleep 9", "time_limit"),
        (["--output", "1K"], "yes", "output_limit"),
        (["--output", "1K"], "head -c 2K /dev/zero", "output_limit"),
        (["--llm", "openai=https://api.openai.com/v1"], "true", "secret_unavailable"),
    ],
)
def test_the_report_has_a_code(cordon, folder, flags, script, code):
    cordon.sh(script, *flags, "--report", folder / "r", env={"OPENAI_API_KEY": None})
    assert json.loads((folder / "r").read_text())["code"] == code


def test_a_port_that_is_taken(cordon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cordon("run", "--detach", "--json", "--publish", taken.getsockname()[1])
    assert error_of(result)["code"] == "port_in_use"


def test_doctor_boots_a_sandbox_of_its_own_beside_a_warm_one(scratch_host):
    host = scratch_host
    host.configure("", warm=1)
    host("up", check=True)
    host.await_warm()
    assert {finding["code"] for finding in host.json("doctor")} == {None}
    assert "cordon_cold_starts_total 1" in host("metrics").stdout.splitlines()


@pytest.mark.parametrize("command", ["prune", "rm"])
def test_thousands_of_records_are_removed_in_linear_time(scratch_host, command):
    host = scratch_host
    host.sh("true", check=True)
    host("wait", "last", check=True)
    (first,) = (host.dir / "state/records/0").iterdir()
    model = shutil.copytree(first, host.dir / "model")
    host("rm", "last", check=True)

    def seconds_for(count):
        ids = [f"{number:08x}" for number in range(count)]
        for number, run in enumerate(ids):
            shutil.copytree(model, first.with_name(f"{1_600_000_000_000 + number}-{run}-"))
        assert len(host.json("ps", "--all")) == count
        began = time.monotonic()
        host(command, *(ids if command == "rm" else []), check=True)
        seconds = time.monotonic() - began
        assert host.json("ps", "--all") == []
        return seconds

    # Eight times as many would take 64 times as long if it were quadratic.
    assert seconds_for(4000) < 24 * seconds_for(500) + 1
