"""A copy-on-write workspace, what is hidden in it, and what git must never be made to run."""

import json
import os
import random
import shlex
import signal
import stat

import pytest

from harness import call, eventually
from repository import ALICE, COMMIT, GIT, sh, tree

PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0\n-----END OPENSSH PRIVATE KEY-----\n"


def test_removing_everything_changes_nothing_on_the_host(cordon, work):
    before = tree(work)
    result = cordon.sh("rm -rf /work/* /work/.git; ls -A", "--workspace", work)
    assert (result.stdout, tree(work)) == ("", before)
    assert (
        result.stderr == "cordon: 2 files and the git history changed: cordon diff last, cordon apply last\n"
    )


def test_only_looking_is_no_change(cordon, work):
    result = cordon.sh("git status -s; cat a; touch a; : >> src/b", "--workspace", work)
    assert (result.stdout, result.stderr) == ("one\n", "")


NAMES = ["a", "b", "src", "lib", "with space", "-dash", "üñí", "new\nline", 'q"uote\\', "\udcff"]


def random_edits(dice, count):
    def path():
        return shlex.quote(
            "./" + "/".join(dice.choices(NAMES[: dice.choice([3, len(NAMES)])], k=dice.randint(1, 3)))
        )

    edits = [
        lambda: f"mkdir -p {path()}",
        lambda: f"mkdir -p {path()}",
        lambda: f"printf '{dice.random()}\\0\\377' > {path()}",
        lambda: f"echo {dice.random()} >> {path()}",
        lambda: f"mv -T {path()} {path()}",
        lambda: f"mv -T {path()} {path()}",
        lambda: f"rm -rf {path()}",
        lambda: f"ln -sT nowhere/{dice.randint(0, 2)} {path()}",
        lambda: f"chmod {dice.choice(['700', '755', '750'])} {path()}",
        lambda: f"truncate -s {dice.choice([0, 3, 70_000])} {path()}",
    ]
    return "umask 022\n" + "\n".join(dice.choice(edits)() for _ in range(count)) + "\ntrue"


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_then_apply_equal_the_same_edits_made_directly(cordon, folder, seed):
    dice = random.Random(seed)
    setup, edits = random_edits(dice, 120), random_edits(dice, 70)
    alice = cordon.as_user(ALICE)
    for name in ["direct", "w"]:
        (folder / name).mkdir()
        os.chown(folder / name, ALICE, ALICE)
        alice.host("sh", "-c", setup, cwd=folder / name, errors="replace")
    before = tree(folder / "w")
    alice.host("sh", "-c", edits, cwd=folder / "direct", errors="replace")
    alice.sh(edits, "--workspace", folder / "w", errors="replace")
    assert tree(folder / "w") == before != tree(folder / "direct")
    for _ in range(2):
        assert alice("apply", "last").returncode == 0
        assert tree(folder / "w") == tree(folder / "direct")


def test_the_diff_is_a_patch_that_git_takes(cordon, work, folder):
    cordon.sh(
        "echo more >> a; mv src lib; printf '\\0\\1' > bin; chmod +x a; ln -s a link", "--workspace", work
    )
    patch = cordon("diff", "last", check=True).stdout
    assert "rename from src/b\nrename to lib/b" in patch
    assert "4 files changed, 2 insertions(+)" in cordon("diff", "last", "--stat").stdout
    assert cordon("diff", "last", "link").stdout.count("diff --git") == 1
    assert {"path": "src/b", "change": "deleted", "size": 0} in cordon.json("diff", "last")["files"]
    call("cp", "-a", work, folder / "copy")
    call("git", "apply", cwd=folder / "copy", input=patch)
    cordon("apply", "last", check=True)
    assert tree(work) == tree(folder / "copy")


def test_apply_takes_named_paths(cordon, work):
    cordon.sh("echo 1 > a; mkdir new; echo 2 > new/x; echo 3 > new/y", "--workspace", work)
    cordon("apply", "last", "new/x", check=True)
    assert sh("GIT status -suall", work) == "?? new/x"
    assert "changed nothing at nope" in cordon("apply", "last", "nope").stderr


def test_apply_never_overwrites_what_the_user_changed_during_or_after_the_run(cordon, work):
    run = cordon.live("--workspace", work)
    run.sh("echo agent | tee a made fine; rm -r src")
    sh("echo user > a; echo user > src/added", work)
    run.end()
    sh("echo user > made; echo user > src/b", work)
    before = tree(work)
    result = cordon("apply", "last")
    assert (result.returncode, result.stderr.count("conflict: "), tree(work)) == (1, 4, before)


def test_apply_never_writes_through_a_link_and_strips_setuid(cordon, work, folder):
    (folder / "outside").mkdir()
    sh("echo x > tool; chmod 4755 tool; ln -s ../outside out", work)
    cordon.sh("echo x > src/new; rm out; mkdir out; echo x > out/f; mv tool moved", "--workspace", work)
    sh("rm -r src; ln -s ../outside src", work)
    assert cordon("apply", "last", "--conflicts").returncode == 1
    assert (list((folder / "outside").iterdir()), (work / "out/f").read_text()) == ([], "x\n")
    assert stat.S_IMODE((work / "moved").stat().st_mode) == 0o755


def test_a_rename_that_cannot_be_finished_keeps_its_source(cordon, work):
    cordon.sh("mv a z; mv src lib", "--workspace", work)
    sh("echo user | tee z > lib", work)
    assert (cordon("apply", "last").returncode, sh("cat a src/b z lib", work).split()) == (
        1,
        ["one", "two", "user", "user"],
    )


def test_a_workspace_that_has_moved_is_named(cordon, work, folder):
    cordon.sh("echo x > a", "--workspace", work)
    work.rename(folder / "moved")
    assert f"changes are to {work}, which is gone; move it back" in cordon("apply", "last").stderr


def test_an_interrupted_apply_can_be_run_again(cordon, work):
    cordon.sh(
        "rm a; mkdir a; for n in 1 2 3 4 5; do echo $n > a/$n; done; rm -r src; echo > src",
        "--workspace",
        work,
    )
    for calls in ["mkdirat", "renameat2:when=3"]:
        name, _, when = calls.partition(":")
        inject = f"inject={name}:signal=KILL{when and ':' + when}"
        assert cordon.host("strace", "-e", inject, "cordon", "apply", "last", check=False).returncode != 0
    assert cordon("apply", "last").returncode == 0
    assert sh("cat a/1 a/5; ls -A . a | wc -l", work).split() == ["1", "5", "11"]


@pytest.mark.parametrize("ending", ["timeout", "cli", "launcher", "reboot"])
def test_changes_survive(scratch_host, work, ending):
    host = scratch_host
    run = host.live("--workspace", work, "--timeout", "2s" if ending == "timeout" else "1m")
    run.sh("echo precious > a; mv src lib")
    if ending != "timeout":
        os.kill(run.process.pid if ending == "cli" else run.launcher_pid, signal.SIGKILL)
    run.process.wait(30)
    if ending == "reboot":
        host("down", check=True)
        call("rm", "-r", host.dir / "run")
    eventually(lambda: host("apply", run.id).returncode == 0)
    assert sh("cat a lib/b", work) == "precious\ntwo"
    assert [(entry["has_changes"], entry["applied"]) for entry in host.json("ps", "--all")] == [(True, True)]
    host("prune", check=True)
    assert "has no unit" in host("prune", "--older-than", 1).stderr
    assert host("diff", run.id).returncode == 0
    host("prune", "--older-than", 0, check=True)
    assert "you have no run called" in host("diff", run.id).stderr


def test_writes_count_against_the_disk(cordon, work):
    assert (
        "ran out of disk"
        in cordon.sh("head -c 30M /dev/zero > big", "--workspace", work, "--disk", "16M").stderr
    )


def test_a_mount_below_the_workspace_is_not_seen_through(cordon, work):
    script = "mount -t tmpfs cover src; cordon run --workspace . -- cat src/b"
    result = cordon.host("unshare", "--mount", "sh", "-c", script, cwd=work, check=False)
    assert (result.stdout, "has something mounted below it, at src" in result.stderr) == ("", True)


def test_another_users_changes_are_out_of_reach(cordon, work):
    cordon.sh("echo x > a", "--workspace", work, "--name", "mine")
    for command in ["diff", "apply", "audit", "rm", "logs", "inspect", "wait"]:
        assert "you have no run called" in cordon.as_user(2002)(command, cordon.record()[0]["id"]).stderr


# Each makes the host's git create $MARK, in the folder that is named first.
TRAPS = {
    "hook": (".", "trap_at .git/hooks/pre-commit"),
    "config": (".", 'git config core.fsmonitor "touch $MARK"'),
    "swapped": (
        ".",
        'cp -r .git g; git config -f g/config core.fsmonitor "touch $MARK"; mv .git old && mv g .git',
    ),
    "commondir": (
        ".",
        'cp -r .git g; rm g/HEAD; git config -f g/config core.fsmonitor "touch $MARK"; echo ../g > .git/commondir',
    ),
    "hooks-path": ("configured", "trap_at configured/hooks/pre-commit"),
    "include": ("configured", 'git config -f configured/more.cfg core.fsmonitor "touch $MARK"'),
    "linked-hook": (".", "trap_at check.sh"),
    "new-nested": (
        "n",
        'git init -q n; git -C n config core.fsmonitor "touch $MARK"; trap_at n/.git/hooks/pre-commit',
    ),
    "filter": (".", "trap_at clean.sh"),
    "below-objects": (
        ".git/objects/x",
        'git init -q .git/objects/x; git -C .git/objects/x config core.fsmonitor "touch $MARK"',
    ),
    "bare": (
        "n",
        'git init -q --bare n; cd n; git config core.bare false; git config core.worktree ..; git config core.fsmonitor "touch $MARK"',
    ),
}


@pytest.mark.parametrize("mode", ["apply", "in-place", "control"])
def test_nothing_that_the_hosts_git_would_execute_comes_over(cordon, folder, mode):
    sprung = set()
    for name, (where, trap) in TRAPS.items():
        work, mark = folder / name, folder / f"{name}.mark"
        sh(f"""GIT init -q {name}; cd {name}; GIT init -q configured; mkdir configured/hooks
            GIT -C configured config core.hooksPath hooks; GIT -C configured config include.path ../more.cfg
            printf '#!/bin/sh\\n' > check.sh; chmod +x check.sh; ln -s ../../check.sh .git/hooks/post-commit
            echo cat > clean.sh; chmod +x clean.sh; echo 'f filter=own' > .gitattributes; echo > f
            GIT config filter.own.clean ./clean.sh""", folder)  # fmt: skip
        script = f"""MARK={mark}; trap_at() {{ printf '#!/bin/sh\\ntouch {mark}\\n' > $1; chmod +x $1; }}; {trap}"""
        if mode == "control":
            call("sh", "-c", script, cwd=work)
        else:
            cordon.sh(script, "--workspace", work, *["--in-place"] * (mode == "in-place"))
            cordon("apply", "last")
        if (work / where).exists():
            call(
                "sh",
                "-fc",
                f"{GIT} status; {GIT} add f; {GIT} commit --allow-empty -m x",
                cwd=work / where,
                check=False,
            )
        sprung |= {name} if mark.exists() else set()
    assert sprung == (set(TRAPS) if mode == "control" else set())


@pytest.mark.parametrize(
    "obstacle",
    [
        "chmod 111 n/.git",
        "chmod 555 n/.git",
        "chmod 0 n",
        "chmod 111 .",
        "for top in $(seq 9); do mkdir -p $top/$(printf '%0200d/' $(seq 15)); (cd $top; mkdir d; mv 0* d; "
        "mkdir -p $(printf '%0200d/' $(seq 9)); mv d $(printf '%0200d/' $(seq 9))); done",
    ],
    ids=["unlisted", "read-only", "closed-above", "top", "too-deep"],
)
def test_nothing_keeps_the_sweep_from_a_new_repository(cordon, work, obstacle):
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    script = f"git init -q n; git -C n config core.fsmonitor trap; {obstacle}"
    said = cordon.as_user(ALICE).sh(script, "--workspace", work, "--in-place").stderr
    assert (not (work / "n/.git/config").exists(), "n/.git/config, which is new" in said) == (True, True)
    if obstacle.startswith("chmod"):
        _, mode, path = obstacle.split()
        assert stat.S_IMODE((work / path).stat().st_mode) == int(mode, 8)


def test_in_place_guards_hold_while_the_run_is_live(cordon, work):
    before = tree(work / ".git")
    run = cordon.live("--workspace", work, "--in-place")
    run.sh(
        "git config core.pager x; rm .git/config; mv .git/hooks .git/h; mv .git g; echo > .git/hooks/pre-commit"
    )
    assert {name: tree(work / ".git").get(name) for name in before} == before
    assert not (work / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("flags", [[], ["--in-place"]], ids=["apply", "in-place"])
@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_linked_worktrees_and_submodules(cordon, work, folder, kind, flags):
    sh(
        "GIT -C w worktree add -q ../linked; GIT init -q super; cd super; GIT submodule -q add ../w sub",
        folder,
    )
    linked = folder / ("linked" if kind == "worktree" else "super/sub")
    assert (
        cordon.sh(f"set -e; {COMMIT}; git status -s", "--workspace", linked, *flags, check=True).stdout == ""
    )
    cordon("apply", "last", check=True)
    assert sh("GIT status -sb; GIT log --format=%s", linked) == "## agent\nsecond\nfirst"


def test_a_forged_git_file_shows_no_other_repository(cordon, work, folder):
    sh(f"mkdir forged; echo 'gitdir: {work}/.git' > forged/.git", folder)
    result = cordon.sh("ls /run/cordon/git", "--workspace", folder / "forged")
    assert (result.stdout, "does not name it in turn" in result.stderr) == ("", True)


SEARCH = "mv deep moved; ln .env hard; mv .env e; grep -Rs -e s3cret -e c2VjcmV0 . .git/config"


@pytest.mark.parametrize("flags", [[], ["--in-place"]], ids=["copy", "in-place"])
def test_well_known_secrets_are_hidden_and_announced(cordon, work, flags):
    sh("""mkdir -p deep/er; echo A=s3cret | tee .env deep/er/.env.local > real; ln -s real .envrc; echo A= > .env.example
        GIT remote add origin https://me:s3cret@example.org/r; GIT config http.extraheader 'Authorization: s3cret'
        printf 'color=false\\n//r.test/:_authToken=s3cret\\n' > .npmrc; echo public > cert.pem""", work)  # fmt: skip
    (work / "deep/server.key").write_text(PRIVATE_KEY)
    script = (
        f"cat .env.example cert.pem .npmrc; git remote get-url origin; git add -A && echo added; {SEARCH}"
    )
    result = cordon.sh(script, "--workspace", work, *flags)
    assert result.stdout == "A=\npublic\ncolor=false\nhttps://example.org/r\nadded\n"
    assert (
        "hiding .env, deep/er/.env.local, deep/server.key, real, the credentials in .git/config and 1 more"
        in result.stderr
    )
    cordon("apply", "last")
    assert ((work / ".env").read_text(), (work / "e").exists()) == ("A=s3cret\n", False)
    assert cordon.sh("cat .env", "--workspace", work, "--show", ".env").stdout == "A=s3cret\n"


@pytest.mark.parametrize("closing", ["111 deep", "444 deep", "0 deep/server.key"])
def test_what_cannot_be_searched_is_hidden(cordon, work, closing):
    sh("mkdir deep; echo A=s3cret > deep/.env", work)
    (work / "deep/server.key").write_text(PRIVATE_KEY)
    sh(f"chown -R {ALICE}:{ALICE} .; chmod {closing}", work)
    script = "chmod -R u+rwX deep; cat a deep/.env deep/server.key"
    result = cordon.as_user(ALICE).sh(script, "--workspace", work)
    assert (result.stdout, "hiding deep" in result.stderr) == ("one\n", True)


@pytest.mark.parametrize("glob", ["b", "src", "./src/", "src/*", "**/b", "src/**", "/work/src/b"])
def test_hide(cordon, work, glob):
    assert cordon.sh("cat a src/b", "--workspace", work, "--hide", glob).stdout == "one\n"


def test_a_large_workspace_is_closed_until_it_has_been_searched(cordon, work):
    sh("mkdir deep; echo s3cret | tee .env > deep/.env; seq 9000 | xargs mkdir", work)
    for script in ["cat .env", "cat deep/.env", SEARCH]:
        result = cordon.sh(f"{script}; cat a", "--workspace", work)
        assert (result.stdout, "hiding .env, deep/.env" in result.stderr) == ("one\n", True)


@pytest.mark.parametrize("in_place", ["false", "true"])
def test_a_policy_in_the_workspace_cannot_be_changed(cordon, work, in_place):
    (path := work / "src/p.toml").write_text(text := f"[workspace]\npath = '..'\nin_place = {in_place}\n")
    cordon.sh(
        "echo x >> src/p.toml; rm src/p.toml; mv src old; mkdir src; echo x > src/p.toml", "--policy", path
    )
    cordon("apply", "last")
    assert path.read_text() == text


def test_changes_in_their_first_stored_form_still_apply(cordon, work):
    cordon.sh("echo x > placeholder", "--workspace", work)
    (kept,) = cordon.dir.glob(f"state/records/0/*-{cordon.record()[0]['id']}-")
    absent, present = ({"mode": mode, "size": size, "stamp": ""} for mode, size in [(0, 0), (0o100644, 4)])
    change = {"path": "old", "before": absent, "after": present, "offset": 0, "contested": False}
    stored = {"version": 1, "workspace": str(work), "git_dir": "", "changes": [change]}
    (kept / "changes.json").write_text(json.dumps(["cordon::Changes", stored], separators=",:"))
    (kept / "changes.bin").write_text("kept")
    cordon("apply", "last", check=True)
    assert (work / "old").read_text() == "kept"
