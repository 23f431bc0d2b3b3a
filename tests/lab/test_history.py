"""How a run's git history comes over with `apply`, and that none of the user's is lost."""

import os
from dataclasses import dataclass

import pytest

from harness import call
from repository import ALICE, COMMIT, sh


def test_commits_come_over(cordon, work):
    cordon.sh(f"{COMMIT}; git gc -q", "--workspace", work)
    sh("touch a; GIT status", work)  # Which rewrites the index.
    cordon("apply", "last", check=True)
    assert sh("GIT fsck; GIT status -sb; GIT log --format=%s", work) == "## agent\nsecond\nfirst"


def test_a_branch_that_the_user_moved_is_left_alone(cordon, work):
    cordon.sh("echo new > c; git add .; git commit -qm agents", "--workspace", work)
    sh("GIT commit -qm users --allow-empty", work)
    assert "the checked-out branch is left alone" in cordon("apply", "last").stderr
    commit = cordon.json("diff", "last")["refs"]["refs/heads/main"]
    assert sh(f"GIT log -1 --format=%s; GIT log -1 --format=%s {commit}", work) == "users\nagents"


def test_the_agents_own_branch_comes_over_beside_the_users_commit(cordon, work):
    cordon.sh(COMMIT, "--workspace", work)
    sh("GIT commit -qm users --allow-empty", work)
    assert cordon("apply", "last").returncode == 1
    assert sh("GIT status -sb; GIT log -1 --format=%s agent", work) == "## main\n?? c\nsecond"


@pytest.mark.parametrize("packing", ["true", "GIT gc -q"], ids=["loose", "packed"])
@pytest.mark.parametrize(
    "damage",
    [
        "git branch -qD keep; git tag -d v1; git reflog expire --expire=all --all; git gc -q",
        "rm -rf .git",
        "rm -rf .git/refs .git/packed-refs; echo junk | tee .git/HEAD > .git/logs/HEAD",
        "rm -rf .git/refs .git/packed-refs .git/HEAD; mkdir .git/HEAD; chmod 0 .git",
    ],
)
def test_apply_loses_no_ref_and_no_log(cordon, work, packing, damage):
    sh(f"GIT branch keep; GIT tag v1; {packing}", work)
    before = sh(state := "GIT fsck; GIT show-ref; GIT reflog --all; GIT status -sb; stat -c %a .git", work)
    cordon.sh(damage, "--workspace", work)
    assert cordon.json("diff", "last")["refs"].items() >= {"refs/heads/keep": "", "refs/tags/v1": ""}.items()
    for command in ["diff", "apply"]:
        assert "git: the run removed refs/heads/keep" in cordon(command, "last", check=True).stderr
    assert sh(state, work) == before


def test_a_history_that_was_begun_anew_leaves_the_old_one_in_reach(cordon, work):
    first = sh("GIT rev-parse main", work)
    cordon.sh("rm -rf .git; git init -qb main; git add .; git commit -qm fresh", "--workspace", work)
    assert f"main was rewound or rewritten; it was at {first}" in cordon("apply", "last", check=True).stderr
    assert sh("GIT fsck; GIT log --format=%s; GIT log -g --format=%s", work).split() == [
        "fresh",
        "fresh",
        "first",
    ]


@pytest.mark.parametrize("packing", ["true", "GIT gc -q"], ids=["loose", "packed"])
def test_refs_that_the_run_packed_are_judged_one_by_one(cordon, work, packing):
    sh(f"GIT branch both; GIT branch agents; {packing}", work)
    moves = "git tag new/tag; git branch -f both; git branch -f agents; git checkout -q main; git gc -q"
    cordon.sh(f"{COMMIT}; {moves}", "--workspace", work)
    sh(f"GIT commit -qm users --allow-empty; GIT branch -f both; {packing}", work)
    for _ in range(2):
        assert "refs/heads/both is left alone" in cordon("apply", "last").stderr
        assert sh("GIT fsck; GIT for-each-ref --format='%(refname:short) %(subject)'", work).split("\n") == [
            "agent second",
            "agents second",
            "both users",
            "main users",
            "new/tag second",
        ]


@dataclass
class Story:
    """What the user does before and after a run, and what `apply` then says and leaves."""

    inside: str
    state: str
    expected: str
    before: str = ""
    after: str = ""
    status: int = 0
    said: str = ""


STEPS = """commit() { echo $2 >> $1; GIT add $1; GIT commit -qm $2; }
stash() { echo $1 >> a; GIT stash -qm $1; }
diverge() { commit a main; GIT switch -qc f HEAD~; commit a f; }
"""
STORIES = {
    "gc": Story(
        inside="commit x agent",
        after="GIT gc -q",
        state="GIT status -sb; GIT log -1 --format=%s",
        expected="## main\nagent",
    ),
    "emptied-folders": Story(
        before="GIT branch f/old; for n in $(seq 0 255); do mkdir -p .git/objects/$(printf %02x $n); done",
        inside="git switch -qc f/new; commit x agent",
        after="GIT branch -qD f/old; GIT gc -q",
        state="GIT log -1 --format=%s f/new",
        expected="agent",
    ),
    "staged": Story(inside="echo x > x; git add x", state="GIT status -s", expected="A  x"),
    "commit-and-gc": Story(
        before="GIT gc -q",
        inside="commit x agent",
        after="commit y user; GIT gc -q",
        status=1,
        said="left alone",
        state="GIT log -1 --format=%s",
        expected="user",
    ),
    "other-branch": Story(
        inside="git switch -qc f; commit x agent; git switch -q main",
        after="commit y user",
        state="GIT status -s; GIT log -1 --format=%s f",
        expected="agent",
    ),
    "stash": Story(
        before="stash one",
        inside="git stash pop -q; stash agent",
        after="stash two",
        state="GIT stash list --format=%s",
        expected="On main: agent\nOn main: two\nOn main: one",
    ),
    "dropped-stash": Story(
        before="stash one; stash two",
        inside="git stash drop -q",
        state="GIT log -1 --format=%s stash",
        expected="On main: two",
    ),
    "tag": Story(
        before="GIT tag -am mine v1",
        inside="git tag -fam theirs v1",
        said="refs/tags/v1 was rewound or rewritten",
        state="GIT tag --format='%(subject)'",
        expected="theirs",
    ),
    "tag-clash": Story(
        before="GIT tag v; GIT gc -q",
        inside="git tag -d v; git tag v/rc",
        status=1,
        said="beside your refs/tags/v;",
        state="GIT tag",
        expected="v",
    ),
    "branch-clash": Story(
        before="GIT branch f/x",
        inside="git branch -m f/x f",
        status=1,
        said="beside your refs/heads/f/x;",
        state="GIT branch",
        expected="f/x\n* main",
    ),
    "clash-mended": Story(
        before="GIT branch f",
        inside="git branch -m f f/x; git switch -q f/x",
        after="cordon apply last || GIT branch -qD f",
        state="GIT branch",
        expected="* f/x\n  main",
    ),
    "pruned": Story(
        before="GIT switch -qc t; commit t tmp; GIT switch -q main",
        inside="git switch -qc f t; commit x agent",
        after="GIT branch -qD t; GIT reflog expire --expire=now --all; GIT gc -q --prune=now",
        status=1,
        said="part of its history is not in your repository",
        state="GIT branch",
        expected="* main",
    ),
    "unfinished-rebase": Story(
        before="diverge; echo mine >> src/b",
        inside="git rebase --autostash main",
        status=1,
        said="git stash apply ",
        state="GIT branch --show-current; find .git -name 'rebase-*'",
        expected="f",
    ),
    "finished-rebase": Story(
        before="diverge; GIT rebase main || true",
        inside="git add a; GIT_EDITOR=true git rebase --continue",
        status=1,
        said="git rebase --quit",
        state="GIT rebase --quit; GIT log --format=%s",
        expected="f\nmain\nfirst",
    ),
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_git_work_on_both_sides(cordon, work, story):
    sh(STEPS + story.before, work)
    cordon.sh(STEPS.replace("GIT", "git") + story.inside, "--workspace", work)
    sh(STEPS + story.after, work)
    result = cordon("apply", "last")
    assert (result.returncode, story.said in result.stderr) == (story.status, True), result.stderr
    assert sh(f"GIT fsck --no-dangling; {story.state}", work) == story.expected


def test_a_detached_head_is_named(cordon, work):
    tip = cordon.sh(
        "git checkout -q --detach; git commit -qm x --allow-empty; git rev-parse HEAD", "--workspace", work
    ).stdout
    assert cordon.json("diff", "last")["refs"] == {"HEAD": tip.strip()}


@pytest.mark.parametrize(
    ("edit", "roots", "state"),
    [
        (COMMIT, ".git/objects", "GIT fsck --no-dangling; GIT log --format=%s"),
        (f"{COMMIT}; git gc -q", ".git/objects/pack", "GIT fsck --no-dangling; GIT log --format=%s"),
        ("mv src/b .", ".", "cat src/b"),
    ],
)
def test_a_write_that_fails_loses_nothing(cordon, work, edit, roots, state):
    alice = cordon.as_user(ALICE)
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    before = sh(state, work)
    alice.sh(edit, "--workspace", work, check=True)
    os.chown(work / roots, 0, 0)
    refused = alice("apply", "last")
    assert (refused.returncode, "Permission denied" in refused.stderr, sh(state, work)) == (1, True, before)
    os.chown(work / roots, ALICE, ALICE)
    assert (alice("apply", "last").returncode, alice("diff", "last").stdout) == (0, "")


def test_a_clone_comes_over_with_its_packed_refs(cordon, work):
    cordon.sh("git tag v1; git clone -q . prefs", "--workspace", work, check=True)
    cordon("apply", "last", check=True)
    assert (
        sh("GIT fsck; GIT log --format=%D", work / "prefs")
        == "HEAD -> main, tag: v1, origin/main, origin/HEAD"
    )


def test_a_new_repository_comes_over(cordon, work):
    cordon.sh("git clone -q . n", "--workspace", work)
    cordon("apply", "last", check=True)
    assert sh("GIT status -s; GIT log --format=%s", work / "n") == "first"
