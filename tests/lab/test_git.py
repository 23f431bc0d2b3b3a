"""The git door, with stock git against real `git http-backend`."""

import base64
import json
import os
import secrets
import shlex
import signal
import time

import pytest

from harness import call, eventually
from mocks import forge, github, lfs

TOKEN = os.environ["GITHUB_TOKEN"]
COMMIT = "date +%N >> file; git commit -qam more"


class Repository:
    def __init__(self, owner="acme", **options):
        self.name = f"{owner}/r{secrets.token_hex(3)}"
        self.url = f"https://github.com/{self.name}"
        self.path = forge.create(self.name, **options)

    def git(self, *arguments):
        return call("git", "-C", self.path, *arguments, env=forge.GIT_ENV).stdout.strip()

    def refs(self):
        return dict(
            line.split()
            for line in self.git("for-each-ref", "--format=%(refname:short) %(objectname)").splitlines()
        )


@pytest.fixture
def repository():
    """With agent/old, a branch that the run did not create, one commit behind main."""
    repository = Repository()
    repository.git("branch", "agent/old", "main~")
    return repository


def clone(cordon, url, *flags, options=""):
    run = cordon.live(*flags)
    output = run.sh(f"git clone -q {options} {url} /work")
    assert run.status == 0, output
    return run


@pytest.fixture
def run(cordon, repository):
    return clone(cordon, repository.url, "--git", repository.url, "--push", "agent/*")


def passes(run, script):
    output = run.sh("set -e; " + script)
    assert run.status == 0, output
    return output


def test_every_form_of_the_url_works_with_no_credential_inside(cordon, repository, ledger):
    run = cordon.live("--git", f"git@github.com:{repository.name}.git")
    for prefix in ["https://github.com/", "git@github.com:", "ssh://git@github.com/"]:
        for suffix in ["", ".git"]:
            url = prefix + repository.name + suffix
            assert (
                passes(run, f"rm -rf c; git clone -q {url} c; cat c/file; git -C c config remote.origin.url")
                == "3" + url
            )
    basic = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    assert {request["headers"]["authorization"] for request in ledger.requests} == {f"Basic {basic}"}
    assert {request["headers"]["git-protocol"] for request in ledger.requests} == {"version=2"}
    everything = run.sh(
        "env; cat ~/.config/git/config c/.git/config; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git -C c fetch"
    )
    assert TOKEN not in everything
    assert basic not in everything


@pytest.mark.parametrize("options", ["--depth 1", "--filter=blob:none", "-c protocol.version=0"])
def test_shallow_partial_and_old_clones_fetch_and_push(cordon, repository, options):
    run = clone(cordon, repository.url, "--git", repository.url, "--push", "main", options=options)
    passes(run, f"{COMMIT}; git push -q")
    assert repository.git("log", "-1", "--format=%s") == "more"
    assert passes(run, "git fetch -q --depth 9; git show HEAD~3:file") == "1"


def test_a_large_fetch_request_is_gzipped_and_passes(run, repository, ledger):
    for number in range(40):
        repository.git("branch", f"b{number}", repository.git("commit-tree", "main^{tree}", "-m", number))
    passes(run, "git fetch -q")
    assert "gzip" in [request["headers"].get("content-encoding") for request in ledger.requests]


def test_only_listed_repositories_and_gits_own_paths(run, repository, ledger):
    before = len(ledger.requests)
    assert f"allow it with --git {repository.url}-2" in run.sh(f"git ls-remote {repository.url}-2")
    base = repository.url
    curl = "curl -s --path-as-is -o /dev/null -w '%{http_code}'"
    advert = "/info/refs?service=git-upload-pack"
    for path in [
        "",
        "/HEAD",
        "/info/refs",
        "/settings",
        "/../widgets" + advert,
        advert + "%26x",
        "/info/lfs/locks",
    ]:
        assert run.sh(f"{curl} {base}{path}") == "403", path
    assert len(ledger.requests) == before
    assert run.sh(f"{curl} {base}{advert}") == "200"


def test_submodules_that_the_policy_lists(cordon, repository):
    module = Repository()
    both = ["--git", repository.url, "--git", module.url]
    run = clone(cordon, repository.url, *both, "--push", "main")
    passes(run, f"git submodule -q add ../{module.name.split('/')[1]} m; git commit -qm m; git push -q")
    recursive = f"git clone -q --recursive git@github.com:{repository.name} c && cat c/m/file"
    assert cordon.sh(recursive, *both).stdout == "3"
    assert f"--git {module.url}" in cordon.sh(recursive, "--git", repository.url).stderr


def test_the_runs_own_branch_is_its_to_rewind_and_delete(run, repository):
    passes(run, f"{COMMIT}; git push -q origin HEAD:agent/new; git push -qf origin HEAD~2:agent/new")
    assert repository.refs()["agent/new"] == repository.refs()["agent/old"]
    passes(run, "git push -q origin :agent/new")
    assert "agent/new" not in repository.refs()
    assert "3 refs pushed, 0 refusals" in run.end()


FAST_FORWARDS = {
    "new commits": f"git checkout -q agent/old; {COMMIT}; {COMMIT}",
    "to a commit that the server has": "true",
    "by way of commits that the server has": COMMIT,
    "a merge": "git checkout -q --orphan other; git commit -qm o; git merge -q --allow-unrelated-histories -s ours -m m origin/agent/old",
    "commits that are deltas": 'git checkout -q agent/old; for n in $(seq 12); do git commit -q --allow-empty -m "$(seq 500) $n"; done',
    "larger than git's buffer": f"git checkout -q agent/old; head -c 20M /dev/urandom > file; {COMMIT}",
}


@pytest.mark.parametrize("work", FAST_FORWARDS)
def test_a_fast_forward_of_another_branch_passes(run, repository, ledger, work):
    passes(run, FAST_FORWARDS[work])
    before = len(ledger.requests)
    passes(run, "git push -q origin HEAD:agent/old")
    assert repository.refs()["agent/old"] == run.sh("git rev-parse HEAD")
    asked_the_server = any(
        request["path"].endswith("/git-upload-pack") for request in ledger.requests[before:]
    )
    assert asked_the_server == ("the server has" in work)


REFUSED = {
    "another branch": (f"{COMMIT}; git push origin main", "--push main"),
    "a large push": (f"head -c 5M /dev/urandom > file; {COMMIT}; git push origin main", "--push main"),
    "a tag": ("git tag agent/t; git push origin agent/t", "--push refs/tags/agent/t"),
    "a deletion": ("git push origin --delete agent/old", "--allow-delete"),
    "a rewind": ("git push -f origin HEAD~2:agent/old", "--allow-force"),
    "a rewrite": (
        f"git reset -q --hard HEAD~2; {COMMIT}; git push -f origin HEAD:agent/old",
        "--allow-force",
    ),
    "a new root": (
        "git checkout -q --orphan o; git commit -qm o; git push -f origin HEAD:agent/old",
        "--allow-force",
    ),
    "one bad ref of two": (f"{COMMIT}; git push origin HEAD:agent/new HEAD:main", "--push main"),
}


@pytest.mark.parametrize("push", REFUSED)
def test_git_prints_why_a_push_is_refused_and_the_flag_allows_it(cordon, run, repository, ledger, push):
    script, flag = REFUSED[push]
    before = repository.refs()
    output = run.sh(script)
    assert "[remote rejected]" in output
    assert flag in output
    assert flag in run.end()
    assert repository.refs() == before
    assert not [request for request in ledger.requests if request["path"].endswith("/git-receive-pack")]

    passes(clone(cordon, repository.url, "--git", repository.url, "--push", "agent/*", *flag.split()), script)
    assert repository.refs() != before


def test_push_options_are_refused(run):
    assert "push options" in run.sh("git push -o merge_request.create origin HEAD:agent/new")


def test_a_branch_stops_being_the_runs_own_when_someone_else_moves_it(run, repository):
    passes(run, "git push -q origin HEAD~:refs/heads/agent/new")
    repository.git("branch", "-f", "agent/new", "main")
    assert "--allow-force" in run.sh("git push -f origin HEAD~2:agent/new")


def test_claiming_to_create_a_branch_does_not_make_it_the_runs_own(run, repository):
    def command(old, new):
        line = f"{old} {new} refs/heads/agent/old\0 report-status"
        return f"{len(line) + 4:04x}{line}0000".replace("\0", "\\0")

    refs, zero = repository.refs(), "0" * 40
    token = '-H "$(git config --get-urlmatch http.extraHeader $CORDON_GATEWAY/git/)"'
    post = (
        f"curl -s {token} --data-binary @- $CORDON_GATEWAY/git/github.com/{repository.name}/git-receive-pack"
    )
    claim = run.sh(
        f"(printf '{command(zero, refs['main'])}'; git pack-objects -q --stdout </dev/null) | {post}"
    )
    assert "ng refs/heads/agent/old failed to update ref" in claim
    assert "--allow-delete" in run.sh(f"printf '{command(refs['main'], zero)}' | {post}")
    assert "refused whole" in run.sh(f"printf 'nonsense' | {post}")
    assert repository.refs() == refs


def test_a_sha256_repository(cordon):
    repository = Repository(object_format="sha256")
    repository.git("branch", "old", "main~")
    run = clone(cordon, repository.url, "--git", repository.url, "--push", "*")
    passes(run, f"{COMMIT}; git push -q origin main main:old")
    assert "--allow-force" in run.sh("git push -f origin main~:main")


def test_without_push_a_repository_is_for_fetching_only(cordon, repository):
    assert "for fetching only" in clone(cordon, repository.url, "--git", repository.url).sh(
        "git push origin HEAD:x"
    )


def test_another_forge_gets_only_its_own_secret(cordon, repository, folder):
    url = f"https://gitlab.test/{repository.name}"  # Which redirects unless the URL ends in .git.
    assert "wants a credential" in cordon.sh(f"git clone {url}", "--git", url).stderr
    (folder / "p.toml").write_text(f"[[git]]\nurl = '{url}'\npush = 'x'\nsecret = {{ env = 'GITHUB_TOKEN' }}")
    passes(clone(cordon, url, "--policy", folder / "p.toml"), "git push -q origin HEAD:x")


def test_a_public_repository_needs_no_secret_and_a_moved_one_says_so(cordon):
    url, moved = Repository("public").url, "https://github.com/moved/widgets"
    result = cordon.sh(
        f"git clone {moved}; git clone {url}", "--git", url, "--git", moved, env={"GITHUB_TOKEN": None}
    )
    assert result.returncode == 0
    assert "has moved to https://github.com/acme/widgets.git" in result.stderr


def test_lfs_passes_and_its_links_and_credentials_stay_outside(cordon, run, repository, ledger):
    add = "git lfs install --local; git lfs track '*.bin'; head -c 3M /dev/urandom > a.bin; git add .; git commit -qm lfs"
    trace = passes(run, f"{add}; GIT_TRACE=1 GIT_CURL_VERBOSE=1 git push origin HEAD:agent/lfs")
    reader = clone(
        cordon, f"git@github.com:{repository.name}", "--git", repository.url, options="-b agent/lfs"
    )
    assert reader.sh("sha256sum a.bin") == run.sh("sha256sum a.bin")

    assert "/info/lfs/transfers/" in trace
    assert not [text for text in [lfs.STORE, lfs.STORE_SECRET, "signature="] if text in trace]
    to_store = [
        (r["method"], r["headers"].get("authorization")) for r in ledger.requests if r["host"] == lfs.STORE
    ]
    assert to_store == [("PUT", lfs.STORE_SECRET), ("GET", None)]
    assert "for fetching only" in reader.sh("git lfs push --all origin")


class App:
    def __init__(self, folder):
        self.key, self.policy = folder / "app.pem", folder / "app.toml"
        call("openssl", "genrsa", "-traditional", "-out", self.key, 2048)
        call("openssl", "rsa", "-in", self.key, "-pubout", "-out", github.APP_PUBLIC_KEY)

    def flags(self, *entries):
        app = f"github_app = {github.APP}\nsecret = {{ file = 'app.pem' }}"
        self.policy.write_text(
            "".join(f"[[git]]\nurl = '{url}'\npush = {push}\n{app}\n" for url, push in entries)
        )
        return "--policy", self.policy


@pytest.fixture
def app(folder):
    yield App(folder)
    github.SETTINGS.unlink(missing_ok=True)


def tokens(ledger, kind):
    return [entry["token"] for entry in ledger.entries(kind)]


@pytest.mark.parametrize(
    ("host", "api"), [("github.com", "api.github.com"), ("github.corp.test", "github.corp.test")]
)
def test_an_apps_tokens_are_as_narrow_as_can_be_and_revoked(cordon, app, repository, ledger, host, api):
    url, other = f"https://{host}/{repository.name}.git", f"https://{host}/acme/widgets"
    run = clone(cordon, url, *app.flags((url, ["agent/*"]), (other, [])))
    passes(run, f"git push -q origin HEAD:agent/new; git ls-remote {other}")
    assert [(entry["host"], entry["scope"]) for entry in ledger.entries("minted")] == [
        (api, {"repositories": [repository.name.split("/")[1]], "permissions": {"contents": "write"}}),
        (api, {"repositories": ["widgets"], "permissions": {"contents": "read"}}),
    ]
    assert tokens(ledger, "revoked") == []
    run.end()
    assert tokens(ledger, "revoked") == tokens(ledger, "minted")


@pytest.mark.parametrize("victim", ["cli", "gateway", "launcher"])
def test_the_token_is_revoked_whichever_part_is_killed(cordon, app, repository, ledger, victim):
    run = cordon.live(*app.flags((repository.url, [])))
    os.kill(
        {"cli": run.process.pid, "gateway": run.gateway_pid, "launcher": run.launcher_pid}[victim],
        signal.SIGKILL,
    )
    assert eventually(lambda: tokens(ledger, "revoked")) == tokens(ledger, "minted")


def test_a_token_that_expires_is_renewed_and_an_outage_is_shown_and_survived(cordon, app, repository, ledger):
    github.SETTINGS.write_text(json.dumps({"lifetime": 3}))
    run = clone(cordon, repository.url, *app.flags((repository.url, ["agent/*"])))
    github.SETTINGS.write_text(json.dumps({"status": 503}))
    time.sleep(3)
    assert "GitHub answered 503" in run.sh("git push origin HEAD:agent/new")
    github.SETTINGS.unlink()
    passes(run, "git push -q origin HEAD:agent/new")
    assert len(tokens(ledger, "minted")) >= 2


def test_an_app_that_cannot_work_stops_the_run_before_it_starts(cordon, app):
    def failure(url):
        result = cordon.sh("echo started", *app.flags((url, [])))
        assert (result.returncode, result.stdout) == (125, "")
        return result.stderr

    assert "is not installed on the repository" in failure("https://github.com/other/widgets")
    call("openssl", "genrsa", "-out", app.key, 2048)
    assert "GitHub answered 401" in failure("https://github.com/acme/widgets")
    app.key.write_text("not a key")
    assert "is not an RSA key in PEM" in failure("https://github.com/acme/widgets")


# Each push waits for its pack, which comes only once both have passed the first check of their refs.
TWO_PUSHES = r"""
import hashlib, http.client, sys, time
name, old, new = sys.argv[1:]
pack = b"PACK\0\0\0\2\0\0\0\0"
pack += hashlib.sha1(pack).digest()
pushes = [http.client.HTTPSConnection("github.com") for _ in range(2)]
for number, push in enumerate(pushes):
    line = f"{old} {new} refs/heads/granted/{number}\0 report-status".encode()
    commands = b"%04x%s0000" % (len(line) + 4, line)
    push.request("POST", f"/{name}/git-receive-pack", commands, {"Content-Length": len(commands + pack)})
time.sleep(0.5)
for push in pushes:
    push.send(pack)
print(sum(b"ok refs" in push.getresponse().read() for push in pushes))
"""


def test_parallel_pushes_spend_a_grant_once(cordon, repository):
    for number in range(2):
        repository.git("branch", f"granted/{number}", "main~")
    refs = repository.refs()
    run = cordon.live("--git", repository.url)
    cordon("grant", run.id, "--push", "granted/*", "--once", check=True)
    assert (
        run.sh(f"python3 -c {shlex.quote(TWO_PUSHES)} {repository.name} {refs['granted/0']} {refs['main']}")
        == "1"
    )
