"""That a run sees its folder as it was, at its own path and without its secrets, and what that costs in disk."""

import os
import random

import pytest

from harness import call, eventually, read_line
from repository import ALICE, COMMIT, sh


def layers(host):
    return list(host.dir.glob("state/projects/*/*/layers/*"))


def test_the_run_sees_its_base_whatever_the_user_does(cordon, work):
    sh(
        "GIT switch -qc other; echo other | tee a > src/c; GIT add .; GIT commit -qm other; GIT switch -q main",
        work,
    )
    run = cordon.live("--workspace", work)
    sh("GIT switch -q other; GIT branch -qD main; GIT gc -q --prune=now; echo x >> src/b", work)
    assert run.sh("cat a src/*; git status -sb; git fsck; git log --format=%s") == "one\ntwo\n## main\nfirst"


def test_each_start_sees_the_folder_as_it_is_then(cordon, folder):
    dice, listing = random.Random(1), "find . -printf '%p %y %m %l\\n' | sort; grep -r '' . | sort"
    for number in range(14):
        for _ in range(8):
            one, other = ("/".join(dice.choices("abc", k=dice.randint(1, 3))) for _ in range(2))
            edits = [
                f"mkdir -p {one}/d",
                f"mkdir -p {one}",
                f"echo {number} > {one}",
                f"rm -r {one}",
                f"mv -T {one} {other}",
                f"chmod 750 {one}",
                f"ln -sT x {one}",
            ]
            call("sh", "-c", dice.choice(edits), cwd=folder, check=False)
        assert (
            cordon.sh(listing, "--workspace", folder).stdout.split("\n")[1:]
            == call("sh", "-c", listing, cwd=folder).stdout.split("\n")[1:]
        )


def test_the_workspace_is_at_its_own_path_and_at_work(cordon, work):
    sh(
        "python3 -m venv --without-pip .venv; printf '#!%s/.venv/bin/python\\nprint(7)' $PWD > .venv/bin/tool; chmod +x .venv/bin/tool".replace(
            "python3", "/usr/bin/python3"
        ),
        work,
    )
    assert cordon.sh("pwd; cd /work; pwd -P; .venv/bin/tool", "--workspace", work).stdout.split() == [
        str(work),
        str(work),
        "7",
    ]


def test_a_large_ignored_folder_is_not_copied_and_works_like_any_other(scratch_host, work):
    sh(
        "echo deps > .gitignore; mkdir -p src/deps/x; cd src/deps; seq 2000 | xargs touch; echo lib > x/lib; echo s3cret > .env",
        work,
    )
    run = scratch_host.live("--workspace", work)
    sh("echo later | tee later > src/later", work)
    assert not list(layers(scratch_host)[0].glob("tree/src/deps/*"))
    assert run.sh("cat src/deps/.env later src/later 2>/dev/null; cat src/deps/x/lib") == "lib"
    run.sh("cd src/deps; mv x y; rm 7; echo new > new")
    run.end()
    scratch_host("apply", "last", "--ignored", check=True)
    assert sh("cd src/deps; cat y/lib new .env; ls | wc -l", work).split() == ["lib", "new", "s3cret", "2001"]


def test_bases_are_shared_hold_no_secret_and_go_with_their_last_run(scratch_host, work):
    host = scratch_host
    sh("echo s3cret > .env; head -c 5M /dev/urandom > big", work)
    for number in range(3):
        host.sh("echo x > new", "--workspace", work, "--name", f"r{number}")
        sh(f"echo {number} > a", work)
    assert len(list(host.dir.glob("state/projects/**/big"))) == 1
    assert call("grep", "-r", "s3cret", host.dir / "state", check=False).returncode == 1
    host("rm", "r2", "r1", check=True)
    assert (len(layers(host)), "+x" in host("diff", "r0").stdout) == (1, True)
    host("rm", "r0", check=True)
    assert layers(host) == []


def test_prune_spares_unapplied_work_and_applied_runs_make_room(scratch_host, work):
    scratch_host.configure("ceilings = { records = 3, disk = '64M' }")
    scratch_host("up", check=True)
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    alice = scratch_host.as_user(ALICE)
    for number in range(4):
        alice.sh(f"echo x > {number}", "--workspace", work, check=True)
        if number > 0:
            alice("apply", check=True)
    assert "spared 1 run" in alice("prune", "--older-than", 0).stderr
    assert [(run["has_changes"], run["applied"]) for run in alice.json("ps", "--all")] == [(True, False)]
    alice("prune", "--older-than", 0, "--force", check=True)
    sh("head -c 70M /dev/urandom > big", work)
    assert ("bases, kept" in alice.sh("true", "--workspace", work).stderr, layers(scratch_host)) == (True, [])


@pytest.fixture
def small_host(scratch_host, folder):
    """Its state is on a disk of 400M."""
    call("mkfs.ext4", "-q", "-m", "0", folder / "disk", "400M")
    (state := scratch_host.dir / "state").mkdir()
    call("mount", folder / "disk", state)
    yield scratch_host
    scratch_host.stop_all()
    scratch_host("down")
    call("umount", "-l", state)


def test_a_run_cannot_write_more_than_the_host_can_store(small_host, work):
    result = small_host.sh("echo early > a; yes | head -c 600M > big", "--workspace", work)
    assert ("No space left" in result.stderr, "the host's own is nearly full" in result.stderr) == (
        True,
        True,
    )
    small_host("apply", "last", check=True)
    assert sh("cat a; tr -d 'y\\n' < big | wc -c", work) == "early\n0"


def test_work_survives_a_state_disk_that_fills_under_the_run(small_host, work):
    run = small_host.live("--workspace", work)
    run.sh("echo early > a")
    call("sh", "-c", f"cat /dev/zero > {small_host.dir}/state/filler; sync", check=False)
    eventually(lambda: "No space left" in run.sh("yes | head -c 30M > big; cat big >/dev/null; rm big"))
    run.end()
    os.remove(small_host.dir / "state/filler")
    eventually(lambda: small_host("apply", run.id).returncode == 0)
    assert sh("ls; cat a", work) == "a\nsrc\nearly"


LOGINS = """.claude/.credentials.json .codex/auth.json .config/gh/hosts.yml .docker/config.json .kube/config
.cargo/credentials.toml prod.tfstate prod.tfstate.backup .env~ .ENV #.env# .netrc.bak""".split()


@pytest.mark.parametrize(
    "shared", ["--workspace {}", "--mount {}:/m", "--mount {}/.claude:/m", "--mount {}:/m:rw"]
)
def test_logins_are_hidden_wherever_a_folder_is_shared(cordon, folder, shared):
    for path in [*LOGINS, ".claude/plain"]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text("s3cret\n")
    found = cordon.sh("grep -rls s3cret /m /work/", *shared.format(folder).split()).stdout.split()
    assert [os.path.basename(path) for path in found] == ["plain"]


def test_a_home_is_refused_unless_the_user_insists(cordon, work, folder):
    for home in [work, work / "src"]:
        assert "--allow-home" in cordon.sh("true", "--workspace", work, env={"HOME": home}).stderr
    cordon.sh("true", "--workspace", work, "--allow-home", env={"HOME": work}, check=True)


def test_a_glob_that_hides_nothing_is_named(cordon, work):
    assert "--hide w/a matches nothing" in cordon.sh("true", "--workspace", work, "--hide", "w/a").stderr


def test_what_the_history_has_anyway_is_shown_and_git_works(cordon, work):
    sh("echo A=1 | tee .env.test > .env.ci; GIT add .; GIT commit -qm env; echo B=s3cret >> .env.ci", work)
    script = f"set -e; cat .env.test .env.ci; echo x >> a; git stash -q; git stash pop -q; git commit -qam x; {COMMIT}"
    result = cordon.sh(script, "--workspace", work, "--hide", "src/b", check=True)
    assert (result.stdout, "your changes to .env.ci" in result.stderr) == ("A=1\nA=1\n", True)
    cordon("apply", "last", check=True)
    assert sh("GIT status -s; cat .env.ci", work) == "M .env.ci\nA=1\nB=s3cret"


@pytest.mark.parametrize(
    "move",
    [
        "mv app node_modules",
        "mkdir -p node_modules/x; mv app node_modules/x",
        "mv .git/HEAD h",
        "mv app .cordon-apply-x",
        "mv .kube k",
        "rm .env",
    ],
)
def test_a_run_in_place_cannot_uncover_a_secret_for_the_next(cordon, work, move):
    sh(
        "mkdir app .kube; echo s3cret | tee app/.env .kube/config > real; ln -s real .env; "
        "GIT remote add origin https://me:s3cret@example.org/r",
        work,
    )
    cordon.sh(move, "--workspace", work, "--in-place", check=True)
    for flags in [[], ["--in-place"]]:
        assert cordon.sh("grep -rls s3cret .; cat a", "--workspace", work, *flags).stdout == "one\n"


def test_a_secret_in_another_users_unlisted_folder_is_hidden(cordon, work):
    sh(f"chown -R {ALICE}:{ALICE} .; mkdir -m 711 theirs; echo s3cret > theirs/.env", work)
    assert cordon.as_user(ALICE).sh("cat theirs/.env a", "--workspace", work).stdout == "one\n"


WATCH = """
import ctypes, os
libc = ctypes.CDLL(None)
watch = libc.inotify_init()
libc.inotify_add_watch(watch, b"src", 2)  # IN_MODIFY
print("ready", flush=True)
while True:
    print(os.read(watch, 32)[16:].rstrip(b"\\0").decode() or ".", flush=True)
"""


def test_in_place_the_hosts_edits_reach_a_watcher_inside(cordon, work):
    watcher = cordon.spawn("run", "--workspace", work, "--in-place", "--", "python3", "-c", WATCH)
    assert read_line(watcher.stdout) == "ready"
    for edit, name in [("echo x >> src/b", "b"), ("echo x > src/new", "new"), ("rm src/b", ".")]:
        sh(edit, work)
        assert read_line(watcher.stdout, 10) == name
