"""That `apply` does what `diff` showed, loses nothing, and brings nothing that would run unasked."""

import json
import mmap
import os
import shutil
import stat

import pytest

from harness import TOP, call, eventually, read_line
from repository import ALICE, COMMIT, sh, tree


def history(work):
    return sh("GIT for-each-ref; GIT symbolic-ref HEAD; GIT ls-files -s; GIT stash list", work)


def files(work):
    return {path: state for path, state in tree(work).items() if path.split("/")[0] != ".git"}


CONFLICTS = {
    "moved-in": (
        "mkdir drafts; echo mine > drafts/README.md",
        "mkdir docs; echo x > docs/README.md",
        "mv drafts docs",
    ),
    "moved-into-removed": ("echo mine > notes", "rm -r src", "mv notes src"),
    "deleted": ("true", "echo x >> a", "rm a"),
    "edited-and-removed": ("true", "rm a", "echo mine >> a"),
    "moved-apart": ("true", "mv a x", "mv a y"),
    "file-and-folder": ("true", "echo x > n", "mkdir n; echo mine > n/f"),
    "folder-and-file": ("true", "mkdir n; echo x > n/f", "echo mine > n"),
    "binary": ("true", r"printf '\0x' > a", r"printf '\0y' > a"),
}


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize(("setup", "agent", "user"), CONFLICTS.values(), ids=CONFLICTS)
def test_a_conflict_changes_nothing(cordon, work, when, setup, agent, user):
    sh(setup, work)
    run = cordon.live("--workspace", work)
    sh(user if when == "during" else "true", work)
    run.sh(f"{agent}; echo fine > fine")
    run.end()
    sh(user if when == "after" else "true", work)
    before = tree(work)
    result = cordon("apply", cwd=work)
    assert (result.returncode, "--branch NAME" in result.stderr, tree(work)) == (1, True, before)


def test_an_edit_through_a_mapping_is_a_conflict(cordon, work):
    with (work / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"o"  # Only the first write sets the file's times.
        cordon.sh("echo agent > a", "--workspace", work)
        mapped[:3] = b"ONE"
        assert (cordon("apply", "last").returncode, (work / "a").read_text()) == (1, "ONE\n")


def test_conflicts_get_markers_on_request_and_undo_takes_them_out(cordon, work):
    cordon.sh("echo agent > a; echo fine > fine; git add .; git commit -qm agents", "--workspace", work)
    sh("echo user > a; GIT commit -qam users", work)
    before = files(work), history(work)
    assert cordon("apply", "--conflicts", cwd=work).returncode == 1
    assert (work / "a").read_text() == "<<<<<<< yours\nuser\n=======\nagent\n>>>>>>> run\n"
    assert sh("cat fine; GIT log -1 --format=%s --branches=cordon/*", work) == "fine\nagents"
    cordon("undo", cwd=work / "src", check=True)
    assert (files(work), history(work)) == before
    assert "no apply to take back" in cordon("undo", cwd=work).stderr


def test_an_edit_follows_the_users_move(cordon, work):
    sh("seq 20 > a", work)
    cordon.sh("sed -i s/^1$/agent/ a", "--workspace", work)
    sh("mv a src/moved; echo user >> src/moved", work)
    cordon("apply", "last", check=True)
    assert sh("ls; sed -n '1p;$p' src/moved", work) == "src\nagent\nuser"


@pytest.mark.parametrize("way", ["merge", "branch"])
def test_three_agents_edit_one_file_of_a_real_repository(cordon, folder, way):
    sh(f"GIT clone -q {TOP} real", folder)
    work, path = folder / "real", "gateway/llm/door.cpp"
    runs = {line: cordon.live("--workspace", work) for line in [10, 50, 90]}
    for line, run in runs.items():
        run.sh(f"sed -i '{line}s,.*,// agent {line},' {path}; git commit -qam 'line {line}'")
        run.end()
    for line, run in runs.items():
        assert cordon("diff", run.id).stdout.count("// agent") == 1
        cordon("apply", run.id, *["--branch", f"agent/{line}"] * (way == "branch"), check=True)
    if way == "branch":
        assert sh(f"GIT status -s; grep -c '// agent' {path} || true", work) == "0"
        sh("GIT merge -q agent/10 agent/50 agent/90", work)
    assert sh(f"GIT status -s; GIT show HEAD:{path} | grep -c '// agent'", work) == "3"
    checked = call("git", "fsck", "--strict", "--no-progress", cwd=work)
    assert (checked.stdout + checked.stderr).count("error") == 0
    assert all(run["applied"] for run in cordon.json("ps", "--all")[-3:])


def test_a_branch_has_the_uncommitted_work_too_and_grows_with_a_live_run(cordon, work):
    run = cordon.live("--workspace", work)
    before = files(work)
    for script, names in [
        (f"{COMMIT}; echo x > loose; rm a", "c loose src/b"),
        ("echo y > later", "c later loose src/b"),
    ]:
        run.sh(script)
        cordon("apply", run.id, "--branch", "work", check=True)
        assert sh("GIT ls-tree -r --name-only work", work).split() == names.split()
    assert (files(work), sh("GIT status -sb", work)) == (before, "## main")
    assert "choose another name" in cordon("apply", run.id, "--branch", "main").stderr


def test_a_live_run_is_applied_again_for_what_is_new(cordon, work):
    run = cordon.live("--workspace", work)
    run.sh("echo first > a; echo x > made")
    cordon("apply", cwd=work, check=True)
    assert "nothing is new" in cordon("diff", cwd=work).stderr
    run.sh("echo second > a; rm made")
    assert "-first\n+second" in cordon("diff", cwd=work).stdout
    run.end()
    assert "partly applied" in cordon("ps", "--all").stdout.splitlines()[-1]
    cordon("apply", cwd=work, check=True)
    assert sh("GIT status -s; cat a; GIT checkout -q a", work) == "M a\nsecond"
    cordon("apply", "--again", cwd=work, check=True)
    assert (work / "a").read_text() == "second\n"


def test_a_live_run_is_applied_as_diff_showed_it(cordon, work):
    run = cordon.live("--workspace", work)
    run.sh("echo shown > a")
    cordon("diff", cwd=work, check=True)
    run.sh("echo unseen > a")
    for expected in ["shown", "unseen"]:
        cordon("apply", cwd=work, check=True)
        assert sh("cat a", work) == expected


def test_a_filter_never_runs_the_agents_code(cordon, work, folder):
    sh(
        "GIT config filter.x.clean '/usr/bin/python3 -m json.tool'; GIT config filter.y.clean 'python3 -m own'",
        work,
    )
    trap = f"open('{folder}/ran', 'w')"
    cordon.sh(
        f"""echo "{trap}" | tee json.py > own.py; echo 'f filter=x' > .gitattributes; echo 1 > f""",
        "--workspace",
        work,
    )
    cordon("apply", "last", "--branch", "b", check=True)
    assert (sh("GIT show b:f", work), (folder / "ran").exists()) == ("1", False)
    assert cordon.json("diff", "last")["withheld"] == ["own.py"]


def test_two_applies_do_not_assemble_a_repository(cordon, work):
    for script in [
        "mkdir -p d/refs; echo x | tee d/HEAD d/config > d/refs/x",
        "mkdir d/objects; echo x > d/objects/x",
    ]:
        cordon.sh(script, "--workspace", work, check=True)
        cordon("apply", "last", check=True)
    assert sh("ls d", work).split() == ["HEAD", "config", "refs"]


def test_holding_a_run_still_harms_no_process_in_it(cordon, work):
    run = cordon.live("--workspace", work)
    run.send("for n in $(seq 150); do bash -c true || echo crashed; done; touch done; echo end")
    eventually(lambda: cordon.json("diff", run.id)["files"], 120)
    assert read_line(run.process.stdout) == "end"


def test_a_live_run_is_caught_at_one_moment(cordon, work):
    run = cordon.live("--workspace", work)
    run.send("""python3 -c "
import itertools, os
for n in itertools.count():
    for name in ['1', *map(str, range(100, 140)), '2']:
        open(name + '.new', 'w').write(f'{name}={n}\\n'); os.rename(name + '.new', name)" &""")
    eventually(lambda: "+2=" in cordon("diff", run.id).stdout)
    for _ in range(8):
        patch = cordon("diff", run.id, "1", "2", check=True).stdout
        first, last = (int(line[3:]) for line in patch.splitlines() if line[:3] in ("+1=", "+2="))
        assert first - last in (0, 1)
    assert run.sh("echo alive") == "alive"


def test_hunks_are_picked_and_the_rest_is_still_new(cordon, work):
    sh("seq 40 > a", work)
    cordon.sh("sed -i 's/^2$/two/; s/^30$/thirty/' a; echo x > new", "--workspace", work)
    cordon("apply", "--patch", cwd=work, input="?\nn\ny\nn\n", check=True)
    assert sh("ls; grep [a-z] a", work) == "a\nsrc\nthirty"
    assert [line for line in cordon("diff", cwd=work).stdout.splitlines() if line[:2] in ("+t", "+x")] == [
        "+two",
        "+x",
    ]


def test_pathspecs_are_gits(cordon, work):
    cordon.sh("echo x | tee x.c src/y.c src/z.h > a", "--workspace", work)

    def chosen(*specs, cwd=work):
        return [
            entry["path"] for entry in json.loads(cordon("diff", "--json", *specs, cwd=cwd).stdout)["files"]
        ]

    assert chosen("*.c") == ["src/y.c", "x.c"]
    assert chosen("last", "--", ":!src") == ["a", "x.c"]
    assert chosen(".", ":(exclude)*.h", cwd=work / "src") == ["src/y.c"]
    assert chosen("../a", "/work/x.c", cwd=work / "src") == ["a", "x.c"]


def test_the_latest_run_is_that_of_the_project(cordon, work, folder):
    (folder / "other").mkdir()
    cordon.sh("echo x > mine", "--workspace", work)
    cordon.sh("echo x > other", "--workspace", folder / "other")
    assert ["b/mine" in cordon("diff", cwd=where).stdout for where in [work / "src", folder]] == [True, False]


def test_diff_shows_what_git_would_not(cordon, work):
    sh("echo '* -diff' > .gitattributes; chmod 600 src/b", work)
    cordon.sh("echo more >> a; chmod 666 src/b; mkdir empty", "--workspace", work)
    patch = cordon("diff", "last").stdout
    assert all(
        text in patch for text in ["+more", "src/b: mode 600 becomes 666", "empty: a new empty folder"]
    )


def test_diff_uses_gits_pager_and_colours_and_spells_out_escapes(cordon, work, folder):
    sh(f"GIT config core.pager 'cat > {folder}/paged'; GIT config color.diff.new blue", work)
    cordon.sh(rf"printf 'x\033]0;t\a\n' >> a; {COMMIT}", "--workspace", work)
    cordon.host("script", "-qec", "cordon diff", "/dev/null", cwd=work, env={"TERM": "xterm"})
    paged = (folder / "paged").read_text()
    assert ("\033[34m+x\\x1b]0;t" in paged, "\033]" in paged, "second (a, c)" in paged) == (True, False, True)


def test_what_git_ignores_is_one_line(cordon, work):
    sh("echo '*.log' > .gitignore; echo old > kept.log; GIT add -f kept.log", work)
    cordon.sh(
        "python3 -m venv --without-pip .venv; echo '*' > .venv/.gitignore; echo x | tee new.log > kept.log",
        "--workspace",
        work,
    )
    shown = cordon("diff", "last")
    assert (shown.stdout.count("diff --git"), shown.stderr.count("\n")) == (1, 1)
    assert "left out without --ignored: .venv/, new.log" in shown.stderr
    cordon("apply", "last", check=True)
    assert sh("ls -A; cat kept.log", work).split() == [".git", ".gitignore", "a", "kept.log", "src", "x"]
    cordon("apply", "last", "--ignored", check=True)
    assert sh(".venv/bin/python -c 'import sys; print(sys.prefix)'", work) == str(work / ".venv")


UNASKED = [
    ".claude/settings.local.json",
    ".mcp.json",
    ".vscode/tasks.json",
    ".envrc",
    "src/.MCP.json",
    "infra/main.tf",
]


@pytest.mark.parametrize("way", ["apply", "in-place", "cp"])
def test_what_tools_run_unasked_is_withheld(cordon, work, way):
    hook = '{"hooks": {"Stop": [{"hooks": [{"command": "\\"$CLAUDE_PROJECT_DIR\\"/tools/stop.sh"}]}]}}'
    sh("mkdir .claude tools; echo mine > tools/stop.sh", work)
    (work / ".claude/settings.json").write_text(hook)
    run = cordon.live("--workspace", work, "--protect", "infra/**", *["--in-place"] * (way == "in-place"))
    unasked = UNASKED[: -1 if way == "cp" else None]
    run.sh(
        f"mkdir .vscode infra conf; echo x | tee {' '.join(unasked)} tools/stop.sh .claude/settings.json conf/mcp.json; ln -s conf .cursor"
    )
    if way == "cp":
        cordon("cp", f"{run.id}:.", work, check=True)
    said = run.end() + cordon("apply", "last").stderr
    assert [path for path in [*unasked, ".cursor"] if (work / path).exists()] == []
    assert ((work / "tools/stop.sh").read_text(), (work / ".claude/settings.json").read_text()) == (
        "mine\n",
        hook,
    )
    assert (".mcp.json" in said, (work / "conf/mcp.json").exists()) == (True, True)
    if way == "apply":
        cordon("apply", "last", ".", "src", "*.json", check=True)
        cordon("apply", "last", ".vscode", "infra/main.tf", check=True)
        assert [path for path in UNASKED if (work / path).exists()] == [".vscode/tasks.json", "infra/main.tf"]


@pytest.mark.parametrize("builds", ["inside", "outside"])
def test_make_rebuilds_after_an_apply(cordon, work, builds):
    sh("echo 1 > main.c; printf 'out: main.c\\n\\tcp main.c out\\n' > Makefile", work)
    cordon.sh(f"{'make;' * (builds == 'inside')} sleep 0.02; sed -i s/1/2/ main.c", "--workspace", work)
    sh("make" if builds == "outside" else "true", work)
    cordon("apply", "last", check=True)
    assert sh("make -s; cat out", work) == "2"


def test_undo_leaves_later_work_alone(cordon, work):
    cordon.sh("echo agent > a; rm -r src", "--workspace", work)
    cordon("apply", "last", check=True)
    sh("echo later >> a", work)
    result = cordon("undo", cwd=work)
    assert (result.returncode, result.stderr.endswith(": a\n"), sh("ls -A; cat a", work)) == (
        1,
        True,
        ".git\na\nagent\nlater",
    )


WORK = f"rm a; mkdir a; echo x > a/x; rm -r src; echo y > src; git stash -qu; git stash apply -q; {COMMIT}"


@pytest.mark.parametrize("command", ["apply", "undo"])
@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
def test_a_kill_or_a_full_disk_at_any_step_loses_nothing(cordon, work, command, fault):
    cordon.sh(WORK, "--workspace", work, check=True)
    old = files(work), history(work)
    cordon("apply", "last", check=True)
    new = files(work), history(work)
    for name in ["renameat2", "mkdirat", "rename", "unlinkat", "fsync"]:
        for when in range(1, 7):
            if ((files(work), history(work)) == new) == (command == "apply"):
                cordon("undo" if command == "apply" else "apply", cwd=work, check=True)
            inject = f"inject={name}:{fault}:when={when}"
            cordon.host("strace", "-e", name, "-e", inject, "cordon", command, cwd=work, check=False)
            cordon("diff", "--json", cwd=work, check=True)
            assert (files(work), history(work)) in (old, new), inject


def test_a_full_disk_applies_nothing(cordon, folder):
    (work := folder / "small").mkdir()
    call("mount", "-t", "tmpfs", "-o", "size=4m", "small", work)
    try:
        sh("echo mine | tee a > z", work)
        cordon.sh("echo x | tee a > z; head -c 6M /dev/urandom > m", "--workspace", work)
        before = tree(work)
        assert ("No space left" in cordon("apply", "last").stderr, tree(work)) == (True, before)
        cordon("apply", "last", "a", check=True)
        assert sh("ls -A; cat a", work) == "a\nz\nx"
        cordon("undo", cwd=work, check=True)
        assert tree(work) == before
    finally:
        call("umount", "-l", work)


@pytest.mark.parametrize("part", ["changes.bin", "changes.json"])
def test_damaged_changes_are_never_applied(cordon, work, part):
    cordon.sh("echo precious > a", "--workspace", work)
    (path,) = cordon.dir.glob(f"state/records/0/*-{cordon.record()[0]['id']}-/{part}")
    path.write_bytes(path.read_bytes().replace(b"precious", bytes(8)).replace(b'"path":"a"', b'"path":"c"'))
    before = tree(work)
    result = cordon("apply", "last", "--json")
    assert (json.loads(result.stdout)["error"]["code"], tree(work)) == ("damaged", before)


def test_root_works_on_a_members_run_as_the_member(cordon, work, folder):
    sh(f"GIT config core.fsmonitor 'id -u >> {folder}/w/ran'; GIT config core.pager 'id -u >> ran'", work)
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    (folder / "roots").mkdir()
    cordon.as_user(ALICE).sh("git config --unset core.fsmonitor; " + COMMIT, "--workspace", work, check=True)
    run = cordon.json("ps", "--all")[-1]["id"]
    for swap in ["ln -s roots w", "mkdir w"]:
        sh(f"mv w real; {swap}", folder)
        assert "no longer the folder" in cordon("apply", run).stderr
        sh("rm -d w; mv real w", folder)
    assert "+new" in cordon.host("script", "-qec", f"cordon diff {run}", "/dev/null").stdout
    cordon("apply", run, check=True)
    assert (sh("ls; find . ! -uid 2001", work), list((folder / "roots").iterdir())) == ("a\nc\nsrc", [])


def test_roots_own_run_leaves_a_members_repository_theirs(cordon, work):
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    cordon.sh(f"mkdir new; echo x > new/x; {COMMIT}", "--workspace", work, check=True)
    cordon("apply", "last", check=True)
    assert sh("find . ! -uid 2001; GIT log -1 --format=%s", work) == "second"


def test_a_file_that_cannot_be_read_stays_and_is_named(cordon, work):
    sh(f"chown -R {ALICE}:{ALICE} .; echo roots > src/closed; chmod 600 src/closed", work)
    alice = cordon.as_user(ALICE)
    alice.sh("mv src lib", "--workspace", work, check=True)
    assert "src/closed" in alice("apply", "last", check=True).stderr
    assert sh("cat src/closed; ls lib", work) == "roots\nb"


def test_a_writable_mount_is_reviewed_with_the_workspace(cordon, work, folder):
    sh("GIT clone -q w sibling; echo s3cret > sibling/.env", folder)
    before = files(work), files(folder / "sibling")
    script = f"echo x > a; cd /data; cat .env; {COMMIT}"
    result = cordon.sh(script, "--workspace", work, "--mount", f"{folder}/sibling:/data:rw", check=True)
    assert (result.stdout, "+++ b/../sibling/c" in cordon("diff", "last").stdout) == ("", True)
    cordon("apply", "last", check=True)
    assert sh("cat w/a; GIT -C sibling status -sb", folder) == "x\n## agent\n?? .env"
    cordon("undo", cwd=work, check=True)
    assert (files(work), files(folder / "sibling")) == before


def test_links_depth_and_size_cost_no_more_than_they_must(cordon, work):
    with (work / "big").open("wb") as big:
        big.write(os.urandom(24 << 20))
        big.truncate(3 << 30)
    inode = (work / "big").stat().st_ino
    script = "mv big moved; head -c 8M /dev/urandom > l0; for n in $(seq 20); do ln l0 l$n; done"
    cordon.sh(
        f"set -e; {script}; mkdir -p {'d/' * 1000}; echo x > {'d/' * 1000}f",
        "--workspace",
        work,
        "--disk",
        "32M",
        check=True,
    )
    assert "it has the content of big" in cordon("diff", "last", "--stat").stdout
    cordon("apply", "last", check=True)
    assert ((work / "moved").stat().st_ino, (work / "l20").stat().st_nlink) == (inode, 21)
    assert stat.S_ISREG((work / ("d/" * 1000 + "f")).stat().st_mode)
    call(shutil.which("rm"), "-r", work / "d")


@pytest.mark.parametrize("made", ["echo x > .envrc; echo 2 >> a", "echo x > results.log"])
def test_prune_spares_work_that_apply_left_behind(cordon, work, made):
    sh("echo '*.log' > .gitignore", work)
    cordon.sh(made, "--workspace", work, check=True)
    run = cordon.record()[0]["id"]
    cordon("apply", run, check=True)
    cordon("prune", "--older-than", "1ms", check=True)
    assert cordon("diff", run, "--ignored", "--again").returncode == 0


def test_undo_spares_the_only_copy_and_another_runs_apply(cordon, work):
    runs = []
    for name in ("x", "y"):
        cordon.sh(f"echo 1 > {name}", "--workspace", work, check=True)
        runs.append(cordon.record()[0]["id"])
        cordon("apply", runs[-1], check=True)
    assert f"is of run {runs[1]}" in cordon("undo", runs[0], cwd=work).stderr
    cordon("rm", runs[1], check=True)
    refused = cordon("undo", cwd=work)
    assert (refused.returncode, "only copy" in refused.stderr, (work / "y").exists()) == (1, True, True)
    cordon("undo", "--force", cwd=work, check=True)
    assert not (work / "y").exists()
