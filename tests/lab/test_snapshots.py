"""Snapshots of a run's files."""

import json
import re

import pytest

from harness import KEY, TOP, call
from repository import ALICE

FILL = """for top in ~ /work /tmp /var/tmp; do cd $top; mkdir -p d/e; echo $top > d/e/f; ln d/e/f d/hard; ln -s e/f d/link
touch d/empty d/empty2; truncate -s 9M d/hole; chmod 555 d/e; touch -d 2020-01-01 d/e/f d/e d; done"""
LIST = """for top in ~ /work /tmp /var/tmp; do cd $top; find d -type l -printf '%p %l\\n' -o -type d -printf '%p %m %TY\\n' \\
-o -printf '%p %m %n %s %TY\\n' | sort; cat d/link; done"""


@pytest.fixture
def alice(cordon):
    user = cordon.as_user(ALICE)
    yield user
    for snapshot in user.json("snapshot", "ls"):
        user("snapshot", "rm", snapshot["name"], check=True)
    user("prune", "--older-than", 0, "--force", check=True)
    assert not list(cordon.dir.glob("state/**/snapshots/*/*"))


@pytest.mark.parametrize("flags", [(), ("--root",), ("--runtime", "crun")])
def test_a_live_runs_files_start_others_that_then_diverge(alice, flags):
    run = alice.live("--llm", "anthropic", *flags)
    run.sh(FILL)
    before = run.sh(LIST)
    assert "cannot be saved" in alice("snapshot", run.id, "one").stderr
    alice("snapshot", run.id, "one", "--files", check=True)
    run.sh("echo later > ~/d/link")
    for _ in range(2):
        copy = alice.sh(f"{LIST}; echo changed > /tmp/d/link; echo $ANTHROPIC_API_KEY", "--from", "one")
        assert (copy.stdout.strip(), copy.stderr) == (before, "")
    assert run.sh("cat /tmp/d/link") == "/tmp"
    assert call("grep", "-rlF", KEY, *alice.dir.glob("state/**/snapshots"), check=False).stdout == ""


def test_an_ended_runs_system_outlives_the_run_and_the_snapshot(alice):
    alice.sh(
        "head -c 9M /dev/urandom > /opt/big; echo one > /etc/mark; echo note > ~/note", "--root", check=True
    )
    alice("snapshot", "last", "env", check=True)
    alice("rm", "last", check=True)
    show = "cat /etc/mark ~/note; wc -c < /opt/big"
    first = alice.sh(f"{show}; echo two > /etc/mark", "--from", "env", "--name", "copy")
    assert first.stdout == alice.sh(show, "--from", "env").stdout == f"one\nnote\n{9 << 20}\n"
    assert {f.stat().st_nlink for f in alice.dir.glob("state/**/named/env/system/*")} == {1}
    alice("snapshot", "rm", "env", check=True)
    assert alice("resume", "copy", "--", "sh", "-c", show).stdout == first.stdout.replace("one", "two")


def test_copies_have_the_changes_on_their_base_and_each_can_be_applied(home):
    home("run", "--workspace", ".", "--", "sed", "-i", "s/1/one/", "a", check=True)
    home("snapshot", "last", "start", check=True)
    home.sh("echo mine > later")
    home("run", "--workspace", ".", "--", "true", check=True)
    home("prune", "--older-than", 0, "--force", check=True)
    for name, edit in [("x", "s/5/five/"), ("y", "s/9/nine/")]:
        result = home(
            "run", "--from", "start", "--name", name, "--", "sh", "-c", f"ls; sed -i {edit} a", cwd="/"
        )
        assert result.stdout == "a\nb\n", result.stderr
    for name in "xy":
        home("apply", name, check=True)
    assert home.sh("cat a").split() == ["one", *"234", "five", *"678", "nine"]
    assert "must stay" in home("run", "--from", "start", "--workspace", "../dotfiles", "--", "true").stderr
    home("snapshot", "rm", "start", check=True)


def test_a_cache_is_neither_saved_nor_written_to(alice):
    with_cache = alice.live("--cache", "npm")
    with_cache.sh("echo cached > ~/.npm/a; echo own > ~/b")
    alice("snapshot", with_cache.id, "with", "--files", check=True)
    assert alice.sh("cat ~/.npm/a ~/b", "--from", "with").stdout == "own\n"
    without = alice.live()
    without.sh("mkdir ~/.npm; echo poison > ~/.npm/a")
    alice("snapshot", without.id, "without", "--files", check=True)
    assert alice.sh("cat ~/.npm/a", "--from", "without", "--cache", "npm").stdout == "cached\n"


def test_a_real_node_modules_goes_to_another_user_by_export_and_import(cordon, alice):
    source = TOP / "build/projects/dashboard/node_modules/date-fns"
    listing = "cat /etc/mark; find /work -type f | sort | xargs cksum | cksum"
    run = cordon.live("--root", "--mount", f"{source}:/in")
    expected = run.sh(f"cp -r /in /work/m; echo mark > /etc/mark; {listing}")
    cordon("snapshot", run.id, "theirs", "--files", check=True)
    assert "no snapshot named theirs" in alice.sh("true", "--from", "theirs").stderr
    exported = cordon("snapshot", "export", "theirs", text=False).stdout
    cordon("snapshot", "rm", "theirs", check=True)
    assert b"--root" in alice("snapshot", "import", "mine", input=exported, text=False, check=True).stderr
    assert alice.sh(listing, "--from", "mine").stdout.strip() == expected


def rewritten(exported, **fields):
    header, size, rest = exported.split(b"\n", 2)
    note = json.loads(rest[: int(size)])
    note["body"] |= fields
    text = json.dumps(note).encode()
    return b"%s\n%d\n%s%s" % (header, len(text), text, rest[int(size) :])


def test_an_import_is_not_believed(alice, folder):
    alice.sh("echo saved > ~/a", "--keep-home", check=True)
    alice("snapshot", "last", "good", check=True)
    good = alice("snapshot", "export", "good", text=False).stdout
    for bad, said in [
        (good[:-9], "cut short"),
        (good.replace(b"saved\n", b"other\n"), "checksums"),
        (rewritten(good, checksums={"../../x": ""}), "a file that none has"),
        (rewritten(good, checksums={"changes.json": ""}), "a file that none has"),
        (b"\x1f\x8b" * 99, "not from"),
    ]:
        assert said in alice("snapshot", "import", "bad", input=bad, text=False).stderr.decode()
    assert [snapshot["name"] for snapshot in alice.json("snapshot", "ls")] == ["good"]

    sly = rewritten(good, image=str(folder), workspace=str(folder))
    alice("snapshot", "import", "sly", input=sly, text=False, check=True)
    assert "if you trust that" in alice.sh("true", "--from", "sly").stderr


def test_a_failed_save_leaves_the_run_alive_and_no_snapshot(alice):
    run = alice.live()
    run.sh("echo x > ~/closed; chmod 0 ~/closed")
    assert re.search("closed: Permission denied", alice("snapshot", run.id, "a", "--files").stderr)
    assert (alice.json("snapshot", "ls"), run.sh("chmod 600 ~/closed; echo alive")) == ([], "alive")
    alice("snapshot", run.id, "a", "--files", check=True)
    assert "have a snapshot named a" in alice("snapshot", run.id, "a", "--files").stderr
    assert "cannot name" in alice("snapshot", run.id, "../a", "--files").stderr
    run.end()
    assert "nothing of run" in alice("snapshot", run.id, "b").stderr


@pytest.mark.parametrize("paths", [["/../../work/.envrc"], ["/link", "/link/.envrc"], ["/absent/x"]])
def test_an_archive_writes_nowhere_but_in_its_folder(alice, work, paths):
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    alice.sh("true", "--keep-home", check=True)
    alice("snapshot", "last", "bad", check=True)
    files = [{"path": path, "mode": 0o120777, "target": "/work"} for path in paths]
    text = json.dumps({"type": "saved_files", "version": 1, "body": {"files": files}})
    next(alice.dir.glob("state/**/named/bad/home")).write_text(f"{text}{len(text):016}")
    result = alice.sh("true", "--from", "bad", "--workspace", work, "--in-place")
    assert ("is damaged" in result.stderr, sorted(f.name for f in work.iterdir())) == (
        True,
        [".git", "a", "src"],
    )


def test_a_secret_that_was_shown_is_not_shown_again_unasked(home):
    home.sh("echo secret > .env")
    flags = "--show", ".env", "--mount", f"{home.path}/bin:/mine:rw"
    home("run", "--workspace", ".", *flags, "--", "touch", "c", check=True)
    home("snapshot", "last", "shown", check=True)
    home.sh("rm .env")
    assert "give --show" in home("run", "--from", "shown", "--", "cat", ".env").stderr
    assert home("run", "--from", "shown", "--show", ".env", "--", "cat", ".env").stdout == "secret\n"
    home("snapshot", "rm", "shown", check=True)
