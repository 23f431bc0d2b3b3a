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


def test_a_branch_that_both_moved_gets_a_merge(cordon, work):
    cordon.sh("echo new > c; git add .; git commit -qm agents", "--workspace", work)
    sh("echo mine > d; GIT add d; GIT commit -qm users", work)
    assert "agents (c)" in cordon("diff", "last").stderr
    assert "+new" in cordon("diff", "last", "--commits").stdout
    cordon("apply", "last", check=True)
    assert (
        sh("GIT status -s; GIT log -1 --format=%s @^1; GIT log -1 --format=%s @^2", work) == "users\nagents"
    )


def test_the_agents_own_branch_comes_over_beside_the_users_commit(cordon, work):
    cordon.sh(COMMIT, "--workspace", work)
    sh("GIT commit -qm users --allow-empty", work)
    cordon("apply", "last", check=True)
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
        cordon("apply", "last", check=True)
        listing = sh("GIT fsck; GIT for-each-ref --format='%(refname:short) %(subject)'", work)
        assert [line.split()[1] for line in listing.split("\n")] == "second second Merge users second".split()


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
        said="gets a merge",
        state="GIT status -s; GIT ls-files",
        expected="a\nsrc/b\nx\ny",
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
        said="beside your refs/tags/v",
        state="GIT tag",
        expected="v",
    ),
    "branch-clash": Story(
        before="GIT branch f/x",
        inside="git branch -m f/x f",
        status=1,
        said="beside your refs/heads/f/x",
        state="GIT branch",
        expected="f/x\n* main",
    ),
    "clash-fixed": Story(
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
        state="GIT status -sb; GIT log --format=%s",
        expected="## f\nagent\ntmp\nfirst",
    ),
    "unfinished-rebase": Story(
        before="diverge; echo mine >> src/b",
        inside="git rebase --autostash main",
        status=1,
        said="rebase unfinished",
        state="GIT branch --show-current; find .git -name 'rebase-*'; GIT stash list --format=%gs",
        expected="f\nautostash",
    ),
    "finished-rebase": Story(
        before="diverge; GIT rebase main || true",
        inside="git add a; GIT_EDITOR=true git rebase --continue",
        state="GIT status -sb; find .git -name 'rebase-*'; GIT log --format=%s",
        expected="## f\nf\nmain\nfirst",
    ),
    "finished-merge": Story(
        before="diverge; GIT merge main || true",
        inside="echo both > a; git commit -qam merged",
        state="GIT status -sb; find .git -name MERGE_HEAD; GIT log -1 --format=%s",
        expected="## f\nmerged",
    ),
    "half-resolved-merge": Story(
        before="commit z main; commit a main; GIT switch -qc f HEAD~2; commit z f; commit a f; GIT merge main || true",
        inside="echo both > a; git add a",
        state="GIT status -s",
        expected="UU a\nAA z",
    ),
    "committed-settings": Story(
        inside="commit .mcp.json agent; rm .mcp.json",
        said="read them first: .mcp.json",
        state="ls -A",
        expected=".git\na\nsrc",
    ),
    "both-staged": Story(
        before="seq 9 > a; GIT commit -qam nine",
        inside="sed -i s/1/agent/ a; git commit -qam agent",
        after="sed -i s/9/user/ a; GIT add a",
        state="GIT status -s; GIT diff --cached -U0 | tail -n 2",
        expected="M  a\n-9\n+user",
    ),
    "conflicting-commits": Story(
        inside="commit a agent",
        after="commit a user",
        status=1,
        said="refs/heads/main: your commits and the run's conflict in a",
        state="GIT status -s; GIT log -1 --format=%s",
        expected="user",
    ),
    "new-worktree": Story(
        inside="git worktree add -q .worktrees/f; cd .worktrees/f; commit x agent",
        said="only the branches come over",
        state="ls -A; GIT worktree list | wc -l; GIT log -1 --format=%s f",
        expected=".git\na\nsrc\n1\nagent",
    ),
    "checked-out-elsewhere": Story(
        before="GIT worktree add -q ../other",
        inside="git update-ref refs/heads/other $(git commit-tree -p other -m agent other^{tree})",
        said="is kept as refs/heads/cordon/",
        state="GIT -C ../other status -s; GIT log -1 --format=%s other",
        expected="first",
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
        (COMMIT, ".git/refs/heads", "GIT fsck --no-dangling; GIT status -sb; GIT log --format=%s"),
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
    assert (refused.returncode, "Permission denied" in refused.stderr, sh(state, work)) == (125, True, before)
    os.chown(work / roots, ALICE, ALICE)
    assert (alice("apply", "last").returncode, alice("diff", "last").stdout) == (0, "")


def test_a_clone_comes_over_with_its_branches_and_tags(cordon, work):
    cordon.sh("git tag v1; git clone -q . prefs", "--workspace", work, check=True)
    cordon("apply", "last", check=True)
    assert sh("GIT fsck; GIT log --format=%D", work / "prefs") == "HEAD -> main, tag: v1"


def test_a_new_repository_comes_over(cordon, work):
    cordon.sh("git clone -q . n", "--workspace", work)
    cordon("apply", "last", check=True)
    assert sh("GIT status -s; GIT log --format=%s", work / "n") == "first"


FORGERIES = {
    "index": r"""python3 -c "
import hashlib
index = open('.git/index', 'rb').read()[:-20].replace(b'src/b\0', b'../xx\0').replace(b'TREE', b'JUNK')
open('.git/index', 'wb').write(index + hashlib.sha1(index).digest())" """,
    "assume-unchanged": "git update-index --assume-unchanged a",
    "skip-worktree": "git update-index --skip-worktree a",
    "shallow": "git rev-parse HEAD > .git/shallow",
    "exclude": "echo '*' >> .git/info/exclude; echo '* -diff' > .git/info/attributes",
    "replace": "git replace HEAD:a $(echo forged | git hash-object -w --stdin)",
    "loose": r"""id=$(echo next | git hash-object --stdin); fake=$(echo forged | git hash-object -w --stdin)
        at() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }; mkdir -p $(dirname $(at $id)); mv $(at $fake) $(at $id)""",
    "pack": r"""fake=$(echo forged | git hash-object -w --stdin); name=$(echo $fake | git pack-objects -q .git/objects/pack/pack)
        python3 - .git/objects/pack/pack-$name.idx $fake $(git rev-parse HEAD:a) <<'END'
import hashlib, os, struct, sys
path, fake, known = sys.argv[1], *map(bytes.fromhex, sys.argv[2:])
old = open(path, "rb").read()
index = old[:8] + b"".join(struct.pack(">I", n >= known[0]) for n in range(256)) + old[1032:-20].replace(fake, known)
os.remove(path)
open(path, "wb").write(index + hashlib.sha1(index).digest())
END""",
}
PROBE = """GIT ls-files -v; GIT show HEAD:a; GIT log --format=%s; GIT replace -l; echo x > new; GIT status -s new; rm new
GIT cat-file -p $(echo next | GIT hash-object --stdin) || true"""


@pytest.mark.parametrize("way", ["apply", "in-place", "cp", "control"])
def test_nothing_that_would_mislead_git_comes_over(cordon, work, folder, way):
    sh("GIT commit -qm second --allow-empty", work)
    honest, misled = sh(PROBE, work), set()
    for name, forgery in FORGERIES.items():
        call("cp", "-a", work, copy := folder / name)
        if way == "control":
            call("sh", "-c", forgery, cwd=copy)
        elif way == "cp":
            run = cordon.live("--workspace", copy)
            run.sh(forgery)
            cordon("cp", f"{run.id}:.", copy, check=True)
            run.end()
        else:
            cordon.sh(forgery, "--workspace", copy, *["--in-place"] * (way == "in-place"))
            cordon("apply", "last")
        # In place, the agent may take a file out of the index as openly as it may remove it.
        if sh(PROBE, copy).replace("H src/b\n", "") != honest.replace("H src/b\n", ""):
            misled.add(name)
    assert misled == (set(FORGERIES) if way == "control" else set())


def test_a_commit_that_fails_gits_checks_is_left_out_and_the_rest_comes(cordon, work):
    tree = r"(printf '100644 .git\0'; git rev-parse HEAD:a | python3 -c 'import sys; sys.stdout.buffer.write(bytes.fromhex(input()))')"
    bad = f"git branch bad $(git commit-tree -m bad $( {tree} | git hash-object -w -t tree --literally --stdin))"
    cordon.sh(f"{bad}; {COMMIT}", "--workspace", work, check=True)
    result = cordon("apply", "last")
    assert (result.returncode, "refs/heads/bad is left out" in result.stderr) == (1, True)
    assert sh("GIT fsck --strict; GIT branch", work) == "* agent\n  main"


CLONES = {
    "shallow": "GIT clone -q --depth 1 file://$PWD/w clone",
    "shared": "GIT clone -q --shared w clone",
    "sparse": "GIT clone -q --sparse w clone",
    "partial": "GIT -C w config uploadpack.allowFilter true; GIT clone -q --filter=blob:none --sparse file://$PWD/w clone",
    "split-index": "GIT clone -q w clone; GIT -C clone update-index --split-index",
    "sha256": "GIT init -qb main --object-format=sha256 clone; cd clone; echo one > a; GIT add a; GIT commit -qm first",
}


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
def test_every_kind_of_clone(cordon, work, folder, clone):
    sh(f"GIT -C w commit -qm second --allow-empty; {clone}", folder)
    cordon.sh("echo agent >> a; git commit -qam agents", "--workspace", folder / "clone", check=True)
    sh("echo user > u; GIT add u; GIT commit -qm users", folder / "clone")
    cordon("apply", "last", check=True)
    assert (
        sh("GIT fsck --strict; GIT status -s; GIT show HEAD:a HEAD:u", folder / "clone") == "one\nagent\nuser"
    )


@pytest.mark.parametrize("flags", [[], ["--branch", "b"]], ids=["merge", "branch"])
def test_large_files_come_with_their_commits(cordon, work, flags):
    sh("GIT lfs install --local; GIT lfs track *.bin; GIT add .; GIT commit -qm track", work)
    cordon.sh(
        "seq 999 > one.bin; git add .; git commit -qm one; seq 99 > two.bin", "--workspace", work, check=True
    )
    cordon("apply", "last", *flags, check=True)
    finish = "GIT switch -q b" if flags else "GIT add .; GIT commit -qm two"
    assert sh(f"{finish}; GIT lfs fsck; GIT lfs ls-files -n; cat one.bin two.bin | wc -l", work).split()[
        -3:
    ] == ["one.bin", "two.bin", "1098"]


def test_commits_in_a_submodule_come_with_the_parents(cordon, work, folder):
    sh("GIT init -qb main super; cd super; GIT submodule -q add ../w sub; GIT commit -qm add", folder)
    cordon.sh(
        f"set -e; (cd sub; {COMMIT}); git commit -qam bump", "--workspace", folder / "super", check=True
    )
    cordon("apply", "last", check=True)
    assert (
        sh("GIT status -s; GIT log -1 --format=%s; GIT -C sub log -1 --format=%s", folder / "super")
        == "bump\nsecond"
    )


@pytest.mark.parametrize(
    "trick",
    [
        "echo 'gitdir: {}/.git' > y/.git; touch y/.env",
        "echo 'ref: refs/x' > y/HEAD; mkdir y/refs; ln -s {0}/.git/objects y; ln -s {0}/.git/refs/heads y/refs/replace",
    ],
)
def test_in_place_no_link_leads_git_into_another_repository(cordon, work, folder, trick):
    sh("GIT clone -q w other; cd other; echo s3cret > .env; GIT add .; GIT commit -qm env", folder)
    cordon.sh("mkdir y; " + trick.format(folder / "other"), "--workspace", work, "--in-place", check=True)
    assert (cordon.sh("cat y/.env", "--workspace", work).stdout, sh("GIT branch", folder / "other")) == (
        "",
        "* main",
    )


def test_in_place_a_linked_hooks_folder_cannot_be_replaced(cordon, work):
    sh("mkdir own; rm -r .git/hooks; ln -s ../own .git/hooks", work)
    cordon.sh(
        "rm .git/hooks; mkdir .git/hooks; echo x > .git/hooks/pre-commit", "--workspace", work, "--in-place"
    )
    assert not (work / ".git/hooks/pre-commit").exists()


def test_in_place_the_users_other_worktree_survives_a_prune(cordon, work, folder):
    sh("GIT worktree add -q ../other", work)
    cordon.sh("git worktree prune; git gc -q --prune=now", "--workspace", work, "--in-place")
    assert sh("GIT status -sb", folder / "other") == "## other"
