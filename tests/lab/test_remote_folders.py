"""Folders on a file system with no idmapped mounts and no atomic exchange. bindfs is FUSE, and NFS is the same in both."""

import os

import pytest

from harness import call
from repository import ALICE, COMMIT, sh, tree


@pytest.fixture
def remote(work, folder):
    """`work`, through FUSE."""
    sh("echo node_modules > .gitignore; mkdir node_modules; cd node_modules; seq 1500 | xargs touch", work)
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    (path := folder / "remote").mkdir()
    call("bindfs", work, path)
    yield path
    call("umount", "-l", path)


def kill_apply(user, folder, when):
    """At that one of the plain renames that stand in for an exchange."""
    strace = "strace", "-e", "renameat", "-e", f"inject=renameat:signal=KILL:when={when + 1}"
    user.host(*strace, "cordon", "apply", cwd=folder, check=False)


def test_a_workspace_is_run_on_applied_to_and_undone(cordon, remote, work):
    alice = cordon.as_user(ALICE)
    before = {name: state for name, state in tree(work).items() if ".git/" not in name}
    script = f"ls node_modules | wc -l; echo agent > a; rm src/b; {COMMIT}"
    assert alice.sh(script, "--workspace", remote, check=True).stdout == "1500\n"
    alice("apply", cwd=remote, check=True)
    assert sh("cat a c; GIT log -1 --format=%s; GIT status -s", work) == "agent\nnew\nsecond"
    alice("undo", cwd=remote, check=True)
    assert {name: state for name, state in tree(work).items() if ".git/" not in name} == before


def test_changes_go_only_to_what_was_mounted_then(cordon, remote, work, folder):
    cordon.sh("echo agent > new", "--workspace", remote, check=True)
    (other := folder / "other").mkdir()
    call("bindfs", "-o", "nonempty", other, remote)
    refused = cordon("apply", "last")
    call("umount", remote)
    assert ("mount it again" in refused.stderr, os.listdir(other)) == (True, [])
    call("umount", "-l", remote)
    call("bindfs", work, remote)
    cordon("apply", "last", check=True)
    assert (work / "new").read_text() == "agent\n"


def test_a_kill_at_any_step_of_an_exchange_loses_nothing(cordon, remote, work):
    alice = cordon.as_user(ALICE)
    alice.sh("echo agent | tee a > src/b", "--workspace", remote, check=True)
    for when in range(1, 7):
        kill_apply(alice, remote, when)
        alice("diff", "--json", cwd=remote, check=True)
        assert sh("cat a src/b", work) == "one\ntwo", when
    alice("apply", cwd=remote, check=True)
    assert sh("cat a src/b", work) == "agent\nagent"


def test_a_mount_shows_what_every_user_can_read_and_in_place_is_refused(cordon, remote):
    os.chmod(remote / "src/b", 0o600)
    alice = cordon.as_user(ALICE)
    assert alice.sh("cat /m/a /m/src/b; touch /m/new; ls /m/new", "--mount", f"{remote}:/m").stdout == "one\n"
    assert "without idmapped mounts" in alice.sh("true", "--workspace", remote, "--in-place").stderr
    (remote / ".env").write_text("SECRET=canary")
    assert ".env cannot be kept hidden" in alice.sh("true", "--mount", f"{remote}:/m").stderr
    assert alice.sh("cat /m/.env /m/a", "--mount", f"{remote}:/m:rw").stdout == "one\n"


def test_a_file_that_is_made_again_after_a_crash_does_not_cost_the_users_version(cordon, remote, work):
    alice = cordon.as_user(ALICE)
    alice.sh("echo agent > a", "--workspace", remote, check=True)
    kill_apply(alice, remote, 2)
    assert not (work / "a").exists()
    (remote / "a").write_text("again")
    alice("diff", "--json", cwd=remote, check=True)
    assert sorted(path.read_text() for path in work.glob("a*")) == ["again", "one\n"]
