"""Granting a live run a repository, packages or a port."""

import os

from harness import NPM, call, eventually, show_npm
from mocks import forge, registry
from repository import ALICE


def test_a_repository_is_granted_and_then_a_push(cordon):
    path = forge.create("acme/granted")
    forge.create("acme/other")
    run = cordon.live("--llm", "anthropic")
    assert "Could not resolve" in run.sh("git clone https://github.com/acme/granted")

    cordon("grant", run.id, "--git", "https://github.com/acme/granted", "--push", "agent/*", check=True)
    output = run.sh("git clone -q https://github.com/acme/granted . && git push -q origin HEAD:agent/x")
    assert run.status == 0, output
    assert "agent/x" in call("git", "-C", path, "branch", env=forge.GIT_ENV).stdout
    assert "403" in run.sh("git ls-remote https://github.com/acme/other")
    assert os.environ["GITHUB_TOKEN"] not in run.sh("env; cat ~/.config/git/config")
    assert "repository https://github.com/acme/granted" in cordon("audit", run.id).stdout
    assert "listed twice" in cordon("grant", run.id, "--git", "https://github.com/acme/granted").stderr


def test_packages_are_granted_with_the_holders_own_settings(cordon, folder):
    base = f"//{registry.HOST}/npm/"
    (folder / ".npmrc").write_text(f"registry=https:{base}\n{base}:_authToken={registry.TOKEN}\n")
    run = cordon.live("--agent", "true", "--llm", "anthropic", *show_npm(), env={"HOME": folder})
    cordon("grant", run.id, "--allow", "example.org", check=True)
    cordon("grant", run.id, "--packages", "npm", check=True)
    assert run.sh(f"{NPM} install @acme/greet >/dev/null && /opt/node node_modules/@acme/greet") == "hi"
    assert registry.TOKEN not in run.sh("env; cat ~/.npmrc")
    assert "allows only GET, HEAD" in run.sh(f"curl -sX PUT https://{registry.HOST}/x")


def test_a_port_is_granted_by_the_owner_alone(cordon):
    alice = cordon.as_user(ALICE)
    run = alice.live()
    run.sh("echo served > f; python3 -m http.server 3000 >/dev/null 2>&1 &")
    assert "only its owner" in cordon("grant", run.id, "--publish", 3300).stderr
    for port in (3301, 3302):
        alice("grant", run.id, "--publish", f"{port}:3000", check=True)
    for port in (3301, 3302):
        eventually(lambda port=port: call("curl", f"localhost:{port}/f", check=False).stdout == "served\n")
    assert "cannot publish on port 3301" in alice("grant", run.id, "--publish", 3301).stderr
    assert run.sh("echo alive") == "alive"


def test_a_tier_and_a_denial_still_win(cordon):
    untrusted = cordon.live("--tier", "untrusted")
    assert "untrusted tier" in cordon("grant", untrusted.id, "--publish", 3303).stderr
    run = cordon.live("--deny", "github.com")
    cordon("grant", run.id, "--git", "https://github.com/acme/widgets")
    run.sh("git ls-remote https://github.com/acme/widgets")
    assert run.status != 0
