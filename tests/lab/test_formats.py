"""What the first release stored, and the runs that it started, under this one."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import TOP, Cordon, call, daemon_pid, eventually, status_of

SAVED = TOP / "tests/fixtures/version-1"
FOLDERS = Path("/run/fixture")  # Where tests/fixtures/save had them.
EDITS = {
    ("edited", "modified"),
    ("link", "added"),
    ("new/added", "added"),
    ("old/removed", "deleted"),
}


@pytest.fixture
def host(scratch_host, folder):
    """A host with the saved state and configuration, and the workspace as those runs found it."""
    (folder / "fixture/work/old").mkdir(parents=True)
    FOLDERS.mkdir(exist_ok=True)
    call("mount", "--bind", folder / "fixture", FOLDERS)
    (FOLDERS / "work/edited").write_text("one\n")
    (FOLDERS / "work/old/removed").write_text("two\n")
    for name in ["policy.toml", "prices.toml"]:
        shutil.copy(SAVED / name, FOLDERS)
    (scratch_host.dir / "state").mkdir()
    call("tar", "-xf", SAVED / "records.tar.gz", "-C", scratch_host.dir / "state")
    shutil.copy(SAVED / "config.toml", scratch_host.dir)
    yield scratch_host
    call("umount", "-l", FOLDERS)


def test_a_saved_record_log_and_report_open_whole(host):
    stored = next(host.dir.glob("state/records/0/*-ended/record.jsonl")).read_text()
    assert host("audit", "ended", "--json").stdout == stored
    assert host.json("audit", "verify", "ended", "--key", SAVED / "host.pem")["verdict"] == "sound"
    assert len(host("audit", "ended").stdout.splitlines()) == len(stored.splitlines())
    waited = host("wait", "ended", "--json")
    assert (waited.returncode, json.loads(waited.stdout)) == (
        3,
        json.loads((SAVED / "report.json").read_text()),
    )
    logs = host("logs", "ended")
    assert (logs.stdout, logs.stderr.splitlines()[0]) == ("Linux\n", "*" * 17)
    assert host.json("inspect", "ended")["policy"] == json.loads(stored.splitlines()[0])["policy"]
    assert 'host = "uploads.example.org"' in host("inspect", "ended").stdout
    assert 'host = "refused.example.org"' in host("policy", "suggest", "ended").stdout


def test_a_report_has_every_saved_field(host, folder):
    host.sh("true", "--report", folder / "report")
    saved, made = (json.loads(path.read_text()) for path in [SAVED / "report.json", folder / "report"])
    assert {name: type(made[name]) for name in saved if name != "usd"} == {
        name: type(value) for name, value in saved.items() if name != "usd"
    }


def test_a_saved_crash_is_sealed(host):
    assert host.json("audit", "verify", "crashed")["verdict"] == "crashed"


@pytest.mark.parametrize("run", ["ended", "crashed"])
def test_saved_changes_open_whole(host, run):
    assert {(entry["path"], entry["change"]) for entry in host.json("diff", run)["files"]} == EDITS
    assert " one\n+more\n" in host("diff", run).stdout
    host("apply", run, "new", "link", check=True)
    assert ((FOLDERS / "work/new/added").read_text(), os.readlink(FOLDERS / "work/link")) == (
        "added\n",
        "edited",
    )


def test_a_saved_policy_price_list_and_image_cache_are_read(host):
    assert host("policy", "check", FOLDERS / "policy.toml").returncode == 0
    assert host.sh("echo $CI", "--policy", FOLDERS / "policy.toml").stdout == "true\n"
    call("tar", "-xf", SAVED / "image-cache.tar.gz", "-C", FOLDERS)
    images = json.loads(host("image", "ls", "--json", env={"XDG_CACHE_HOME": FOLDERS}).stdout)
    assert [image["from"] for image in images] == [["/run/fixture/layout"]]


def stop_daemon(host, name):
    os.kill(pid := daemon_pid(host, name), signal.SIGTERM)
    eventually(lambda: status_of(pid).get("State", "Z")[0] == "Z")


def test_a_lease_of_a_later_release_keeps_its_link(scratch_host):
    host = scratch_host
    run = host.live()
    stop_daemon(host, "netplane")
    path = host.dir / "run/leases" / run.link
    lease = json.loads(path.read_text())
    path.write_text(json.dumps(lease | {"version": 99}))
    assert "a later Cordon wrote version 99 of lease" in host("up").stderr
    assert run.sh("curl -s $CORDON_GATEWAY") == "cordon: this is your run's gateway"

    lease["body"]["a_later_field"] = [1]
    del lease["body"]["direct"]
    path.write_text(json.dumps(lease))
    host("up", check=True)
    assert run.sh("curl -s $CORDON_GATEWAY") == "cordon: this is your run's gateway"


def test_runs_of_the_first_release_live_through_an_upgrade(cordon, folder, work):
    cordon("down", check=True)
    root = folder / "root"
    call("dpkg-deb", "-x", TOP / "build/release.deb", root)
    (own := folder / "cordon").mkdir()
    (own / "config.toml").write_text("runsc = '/usr/bin/runsc'")  # That release cannot start a current one.
    host = Cordon(
        env=cordon.env | {"PATH": f"{root}/usr/bin:/usr/bin:/usr/sbin", "CORDON_DIR": str(own)},
        started=cordon.started,
    )
    try:
        flags = ["--workspace", work, "--llm", "anthropic", "--allow", "new.run.cordon.internal:80"]
        attached, doomed = host.live(*flags), host.live()
        host("run", "--detach", "--name", "old", *flags, check=True)
        host("exec", "old", "--", "sh", "-c", "echo before > before", check=True)

        # As the package's scripts do under systemd.
        call("dpkg-deb", "-x", TOP / call(TOP / "tools/package", timeout=900).stdout.strip(), root)
        for name in ["launcher", "netplane"]:
            stop_daemon(host, name)
        host("up", check=True)
        assert (root / "usr/lib/cordon/cordon-supervisor").exists()

        new = host.live()
        assert len({run["address"] for run in host.ps()}) == 4
        probe = f"curl -s $CORDON_GATEWAY; curl -s {new.gateway}; echo $?; curl -s 203.0.113.10; echo $?"
        assert attached.sh(probe) == "cordon: this is your run's gateway\n7\n7"
        assert attached.sh("curl -so /dev/null http://example.org; echo $?") == "6"
        host("grant", attached.id, "--allow", "example.org", check=True)
        assert attached.sh("curl -so /dev/null http://example.org; echo $?") == "0"
        assert [run["grants"] for run in host.json("top") if run["id"] == attached.id] == [
            ["example.org:80,443"]
        ]
        host("kill", "--signal", "TERM", doomed.id, check=True)
        assert doomed.process.wait(20) == 143

        attached.sh("echo after >> a")
        said = attached.end()
        assert ("sibling: 1" in said, attached.process.returncode) == (True, 0)
        host("exec", "old", "--", "sh", "-c", "echo after > after", check=True)
        host("kill", "old", check=True)
        assert json.loads(host("wait", "old", "--json").stdout)["cause"] == "cordon kill"
        for run in [attached.id, "old"]:
            assert host.json("audit", "verify", run)["verdict"] == "sound"
            host("apply", run, check=True)
        assert [(work / name).read_text() for name in ["a", "before", "after"]] == [
            "one\nafter\n",
            "before\n",
            "after\n",
        ]
    finally:
        host("down", check=True)
        call("umount", own / "bpf", check=False)
