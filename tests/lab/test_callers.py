"""Members of the group use Cordon without sudo, and gain nothing by it."""

import json
import os
import stat

import pytest

from harness import KEY, call

ALICE, BOB, TEAM = 2001, 2002, 3000


@pytest.fixture
def alice(cordon):
    return cordon.as_user(ALICE, f"cordon,{TEAM}")


@pytest.fixture
def home(folder):
    os.chown(folder, ALICE, ALICE)
    return folder


def in_place(folder):
    return "--workspace", folder, "--in-place"


def make(path, mode, uid=0, gid=0):
    path.write_text("content\n")
    os.chown(path, uid, gid)
    path.chmod(mode)


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def test_new_files_are_the_callers(alice, home):
    make(home / "old", 0o600, ALICE, ALICE)
    result = alice.sh("echo more >> old; mkdir dir; touch dir/new; ln -s old link", *in_place(home))
    assert (result.returncode, result.stderr) == (0, "")
    assert {owner(home / name) for name in ["old", "dir", "dir/new", "link"]} == {(ALICE, ALICE)}
    assert (home / "old").read_text() == "content\nmore\n"


def test_for_root_new_files_are_the_folders_owners(cordon, home):
    assert cordon.sh("touch new", *in_place(home)).returncode == 0
    assert owner(home / "new") == (ALICE, ALICE)


def test_ordinary_work_in_a_teams_setgid_folder(alice, home):
    os.chown(home, ALICE, TEAM)
    home.chmod(0o2775)
    result = alice.sh(
        "mkdir dir && chmod 750 dir && touch dir/new && cp -a dir copy && git init -q --shared",
        *in_place(home),
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert owner(home / "copy/new") == (ALICE, TEAM)
    assert stat.S_IMODE((home / "dir").stat().st_mode) == 0o2750


def test_a_workspace_shows_nothing_that_the_caller_could_not_reach(alice, folder):
    make(folder / "public", 0o644)
    make(folder / "roots", 0o600)
    make(folder / "bobs", 0o660, BOB, BOB)
    make(folder / "of-uid-10000", 0o600, 10000, 10000)
    (folder / "closed").mkdir(mode=0o700)
    make(folder / "closed/inner", 0o666)
    (folder / "escape").symlink_to(folder / "roots")
    before = call("ls", "-lR", "--full-time", folder).stdout

    script = """for name in public roots bobs of-uid-10000 closed/inner escape; do
        cat $name >/dev/null && echo read $name; (echo x >> $name) && echo wrote $name
        chmod 777 $name && echo changed $name; rm -f $name 2>/dev/null
    done; touch new"""
    assert alice.sh(script, *in_place(folder)).stdout == "read public\n"
    assert call("ls", "-lR", "--full-time", folder).stdout == before


def test_etc_as_a_workspace_or_mount_shows_nothing_new(alice):
    shown = alice.sh(
        "cat /m/motd >/dev/null; cat /m/shadow; cat /work/shadow; touch /work/x",
        "--mount",
        "/etc:/m",
        *in_place("/etc"),
    )
    assert shown.returncode != 0
    assert shown.stdout == ""


def test_a_folder_that_the_caller_cannot_open_is_refused(alice, folder):
    (folder / "closed").mkdir(mode=0o700)
    make(folder / "closed/inner", 0o644)
    assert "Permission denied" in alice.sh("true", *in_place(folder / "closed")).stderr
    result = alice.sh("cat /m/inner", "--mount", f"{folder}/closed:/m")
    assert result.returncode != 0
    assert result.stdout == ""


@pytest.mark.parametrize("source", ["/proc", "/sys", "/dev/null", "/"])
def test_the_kernels_own_file_systems_cannot_be_mounted(alice, source):
    assert alice.sh("true", "--mount", f"{source}:/m").returncode == 125


def test_read_only_and_covering_mounts_are_kept(cordon, home):
    for name in ["covered", "cover", "frozen"]:
        (home / name).mkdir()
        os.chown(home / name, ALICE, ALICE)
    make(home / "covered/beneath", 0o644, ALICE, ALICE)
    # In a mount namespace that the daemons are not in.
    script = f"""mount --bind cover covered; mount --bind -o ro frozen frozen
        exec setpriv --reuid={ALICE} --regid={ALICE} --groups=cordon \
            cordon run --workspace . --in-place -- sh -c 'ls covered; touch frozen/x fine'"""
    result = cordon.host("unshare", "--mount", "sh", "-ec", script, cwd=home, check=False)
    assert result.stdout == ""
    assert "Read-only file system" in result.stderr
    assert (home / "fine").exists()


def test_a_mount_is_read_only(alice, home):
    make(home / "data", 0o600, ALICE, ALICE)
    result = alice.sh(
        "cat /in/data /one; echo x > /in/data", "--mount", f"{home}:/in", "--mount", f"{home}/data:/one"
    )
    assert result.stdout == "content\n" * 2
    assert "Read-only file system" in result.stderr


def test_a_caller_sees_and_stops_only_their_own_runs(cordon, alice):
    bob = cordon.as_user(BOB)
    hers, his = alice.live("--name", "build"), bob.live("--name", "test")
    assert [run["id"] for run in bob.ps()] == [his.id]
    assert [run["id"] for run in cordon.ps()] == [hers.id, his.id]
    for name in [hers.id, "build"]:
        assert "you have no live run called" in bob("kill", name).stderr
    assert "only root" in bob("down").stderr
    assert bob.host("ls", cordon.dir / "run/runs", cordon.dir / "state", check=False).stdout == ""

    assert bob("kill", "last").returncode == 0
    assert his.process.wait() == 137
    assert hers.sh("echo alive") == "alive"


def test_an_outsider_is_told_how_to_join(cordon):
    result = cordon.as_user(BOB, groups=str(BOB)).sh("true")
    assert result.returncode == 125
    assert "sudo usermod -aG cordon" in result.stderr


def test_a_secret_is_read_as_the_caller(alice, folder):
    make(folder / "key", 0o600)
    (folder / "file.toml").write_text("[llm.anthropic]\nsecret = { file = 'key' }")
    assert "Permission denied" in alice.sh("true", "--policy", folder / "file.toml").stderr
    (folder / "command.toml").write_text(
        "[llm.anthropic]\nsecret = { command = ['sh', '-c', 'id -u >&2; echo key'] }"
    )
    assert alice.sh("true", "--policy", folder / "command.toml").stderr.startswith(f"{ALICE}\n")


def test_a_secret_file_inside_the_workspace_is_refused(cordon, folder):
    (folder / "key").write_text(KEY)
    (folder / "p.toml").write_text("[llm.anthropic]\nsecret = { file = 'key' }")
    result = cordon.sh("cat key", "--policy", folder / "p.toml", *in_place(folder))
    assert KEY not in result.stdout


SPEAK = """
import json, os, socket, struct, sys
launcher = socket.socket(socket.AF_UNIX)
launcher.connect(os.environ["CORDON_DIR"] + "/run/launcher.sock")
launcher.sendall(struct.pack("I", len(sys.argv[1])) + sys.argv[1].encode())
print(launcher.makefile("rb").read()[4:].decode())
"""


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ({"type": "lease.request", "version": 1, "body": {"run": "00000000"}}, "unexpected message"),
        ({"type": "launcher.kill", "version": 1, "body": {"run": "../../netplane"}}, "no live run"),
        ({"type": "launcher.run", "version": 1, "body": {}}, "without all its descriptors"),
        (
            {"type": "launcher.run", "version": 1, "body": {"policy": {"fence": "tight"}}},
            "cannot enforce `fence`",
        ),
        ({"type": "launcher.run", "version": 1, "body": {"name": 1}}, "wrong type"),
        ({"type": "launcher.shutdown", "version": 1, "body": {}}, "only root"),
        ({}, "cannot be read"),
    ],
)
def test_the_launcher_does_not_trust_the_cli(alice, message, answer):
    assert answer in alice.host("/usr/bin/python3", "-c", SPEAK, json.dumps(message)).stdout
