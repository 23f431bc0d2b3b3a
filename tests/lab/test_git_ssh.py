"""Git over SSH, to a real sshd, with the caller's ssh-agent."""

import pytest

from harness import LAB, OUTSIDE, call, eventually
from mocks import forge
from mocks.lab import INTERNET
from test_git import COMMIT, Repository, passes

# As a forge does, it runs only git's own services, below its folder of repositories.
SHELL = f"""#!/bin/sh
echo "$SSH_ORIGINAL_COMMAND agent=$SSH_AUTH_SOCK" >> {LAB}/sshd/commands
eval "set -- $SSH_ORIGINAL_COMMAND"
path=${{2#/}}; path=${{path%.git}}.git
[ ! -e {LAB}/sshd/old ] || unset GIT_PROTOCOL
case $1 in
  git-lfs-authenticate) printf '{{"href": "https://github.com/%s/info/lfs", "header": {{"Authorization": "Basic %s"}}}}' \\
    "$path" "$(cat {LAB}/sshd/login)" ;;
  *) exec "$1" "{forge.ROOT}/$path" ;;
esac
"""


@pytest.fixture
def user(cordon):
    """A caller with a key in an agent, and no token."""
    folder = LAB / "sshd"
    if not folder.exists():
        folder.mkdir()
        (folder / "shell").write_text(SHELL)
        call("sh", "-ec", """
            chmod +x shell; mkdir -p /run/sshd; echo 'git:*:0:0::/:/bin/sh' >> /etc/passwd
            grep -q ^sshd: /etc/passwd || echo 'sshd:*:65533:65534::/run/sshd:/bin/false' >> /etc/passwd
            for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done
            echo "github.com,[ssh.github.com]:2443 $(cat host.pub)" > /etc/ssh/ssh_known_hosts
            echo 'ForwardAgent yes' > /etc/ssh/ssh_config.d/lab.conf
            printf x:%s $GITHUB_TOKEN | base64 -w0 > login""", cwd=folder)  # fmt: skip
    (folder / "commands").write_text("")
    settings = [f"ListenAddress={INTERNET}", "Port=22", "Port=2443", f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no",
                "AcceptEnv=GIT_PROTOCOL", f"ForceCommand={folder}/shell", "PidFile=none"]  # fmt: skip
    cordon.spawn_program(
        *OUTSIDE, "/usr/sbin/sshd", "-Df", "/dev/null", "-h", folder / "host", *(f"-o{x}" for x in settings)
    )
    (folder / "agent").unlink(missing_ok=True)
    cordon.spawn_program("ssh-agent", "-Da", folder / "agent")
    cordon.env = {name: value for name, value in cordon.env.items() if name != "GITHUB_TOKEN"}
    cordon.env["SSH_AUTH_SOCK"] = str(folder / "agent")
    eventually(lambda: cordon.host("ssh-add", folder / "user", check=False).returncode == 0)
    eventually(lambda: call(*OUTSIDE, "ss", "-Hltn", "sport = 22").stdout)
    yield cordon
    (folder / "old").unlink(missing_ok=True)


def commands():
    return (LAB / "sshd/commands").read_text().splitlines()


@pytest.fixture
def repository():
    repository = Repository()
    repository.git("branch", "agent/old", "main~")
    repository.ssh = f"git@github.com:{repository.name}.git"
    return repository


@pytest.mark.parametrize("inside", ["ssh", "url"])
def test_pushes_pass_the_same_gate_and_the_key_stays_outside(user, repository, ledger, inside):
    run = user.live("--git", repository.ssh, "--push", "agent/*")
    remote = getattr(repository, inside)
    assert passes(run, f"git clone -q {remote} .; git remote get-url origin") == remote
    assert commands() == [
        f"git-upload-pack '{repository.name}.git' agent="
    ]  # One login, and no agent goes along.
    passes(
        run, f"head -c 5M /dev/urandom > large; git add large; {COMMIT}; git push -q origin HEAD:agent/new"
    )
    passes(
        run,
        "git push -q origin origin/main:agent/old; git push -q origin HEAD:agent/gone; git push -q origin :agent/gone",
    )
    before = repository.refs()
    assert (before["agent/new"], before["agent/old"], "agent/gone" in before) == (
        run.sh("git rev-parse HEAD"),
        before["main"],
        False,
    )
    assert "allow it with --push main" in run.sh("git push origin HEAD:main")
    assert "--allow-force" in run.sh("git push -f origin HEAD~3:agent/old")
    assert "--allow-delete" in run.sh("git push origin :agent/old")
    assert "allow it with --git https://github.com/acme/widgets" in run.sh(
        "git clone git@github.com:acme/widgets"
    )
    assert "Connection reset" in run.sh("ssh -o BatchMode=yes git@github.com id")
    assert (repository.refs(), ledger.requests, run.sh("env | grep -c SSH_AUTH")) == (before, [], "0")
    assert "4 refs pushed" in run.end()


@pytest.mark.parametrize("inside", ["ssh", "url"])
@pytest.mark.parametrize("older", ["client", "server"])
def test_the_older_protocol_negotiates_and_deepens(user, repository, inside, older):
    if older == "server":
        (LAB / "sshd/old").touch()
    run = user.live("--git", repository.ssh)
    if older == "client":
        passes(run, "git config --global protocol.version 0")
    passes(run, f"git clone -q --depth 1 {getattr(repository, inside)} .; git fetch -q --unshallow")
    commit = r"commit refs/heads/main\ncommitter a <a@b> %s +0000\ndata 0\n"
    commits = f"printf '{commit}from HEAD^0\\n' 2000000000; printf '{commit}' $(seq 2000000001 2000000069)"
    assert passes(run, f"({commits}) | git fast-import --quiet; git rev-list --count origin/main..") == "70"
    newest = repository.git("commit-tree", "-p", "main", "-m", "theirs", "main^{tree}")
    repository.git("update-ref", "refs/heads/main", newest)
    assert passes(
        run, "git fetch -q; git fsck; git rev-parse origin/main; git rev-list --count origin/main"
    ).split() == [newest, "4"]


def test_lfs_gets_its_credential_over_ssh(user, repository, ledger):
    run = user.live("--git", repository.ssh, "--push", "main")
    passes(run, f"""git clone -q {repository.ssh} a; cd a; git lfs install --local; git lfs track '*.bin'; echo large > x.bin
        git add .; git commit -qm x; git push -q; cd ..; GIT_TRACE=1 GIT_CURL_VERBOSE=1 git clone -q {repository.ssh} b 2>trace""")  # fmt: skip
    assert run.sh("cat b/x.bin") == "large"
    assert (LAB / "sshd/login").read_text() not in run.sh("cat trace")
    assert ledger.requests


def test_a_forges_other_ssh_host_is_the_same_repository(user, repository):
    given = f"ssh://git@ssh.github.com:2443/{repository.name}"
    assert (
        user.sh(
            f"git clone -q {given} a && git clone -q {repository.url} b && cat a/file b/file", "--git", given
        ).stdout
        == "33"
    )


def test_without_a_key_a_public_repository_is_fetched_and_a_private_one_says_why_not(user, repository):
    public = Repository("public")
    run = user.live(
        "--git",
        f"git@github.com:{public.name}",
        "--git",
        repository.ssh,
        "--push",
        "x",
        env={"SSH_AUTH_SOCK": ""},
    )
    passes(run, f"git clone -q git@github.com:{public.name} .")
    for command in [f"git clone {repository.ssh}", "git push origin HEAD:x"]:
        assert "ssh failed outside the sandbox" in run.sh(command)
    assert "Permission denied (publickey" in run.end()


def test_an_unknown_host_key_or_a_denial_stops_the_login(user, repository):
    unknown = f"git@gitlab.test:{repository.name}.git"
    assert "Host key verification failed" in user.sh(f"git clone {unknown}", "--git", unknown).stderr
    assert (
        "the policy denies"
        in user.sh(f"git clone {repository.ssh}", "--git", repository.ssh, "--deny", "github.com:22").stderr
    )
    assert (
        "the policy denies"
        in user.sh(f"git clone {repository.ssh}", "--git", repository.ssh, "--deny", "203.0.113.0/24").stderr
    )
    assert commands() == []


def test_a_host_with_no_door_gets_the_real_ssh(user, repository):
    result = user.sh("git clone git@gitlab.test:a/b", "--git", repository.ssh, "--allow", "gitlab.test:22")
    assert "Host key verification failed" in result.stderr
    assert [line["host"] for line in user.record() if line["kind"] == "connection"] == ["gitlab.test"]
