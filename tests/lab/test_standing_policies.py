"""Policies that need no flag, and what is allowed while a run goes on."""

from harness import eventually
from llm import ask

FETCH = "curl -so /dev/null -w '%{http_code}\\n' http://example.org/"


def explains(home, url, *flags):
    return home("policy", "explain", url, *flags).returncode == 0


def test_policies_stack_and_a_denial_anywhere_wins(home, policy):
    home.sh("""mkdir -p ~/.config/cordon
        printf 'deny = ["b.example.org"]\\nenv = {A = "own", B = "own", C = "own"}\\nllm.openai.max_usd = 1' > ~/.config/cordon/policy.toml
        printf '\\357\\273\\277allow = ["*.example.org"]\\r\\nenv = {B = "project", C = "project"}\\r\\n' > cordon.toml""")
    home("trust", check=True)
    files = [
        *policy("env.C = 'first'\nenv.D = 'first'"),
        *policy("env.D = 'second'\nllm.openai.models = ['m']"),
    ]
    assert home("run", *files, "--", "sh", "-c", "echo $A $B $C $D").stdout == "own project first second\n"
    assert [explains(home, f"{name}.example.org", "--allow", "b.example.org") for name in "ab"] == [
        True,
        False,
    ]
    assert 'models = ["m"]\nmax_usd = 1' in home("policy", "explain", *files).stdout
    assert home("run", "--tier", "untrusted", "--", "sh", "-c", "echo $A").stdout == "\n"


def test_a_projects_policy_counts_only_as_it_was_trusted(home):
    home.sh("""echo 'deny = ["example.net"]' > cordon.toml""")
    assert "does not count until" in home("run", "--", "true").stderr
    home("trust", check=True)
    home.sh("""echo 'allow = ["example.org"]' > cordon.toml""")
    assert "has changed" in home("run", "--workspace", home.project, "--", "true", cwd="/").stderr
    assert (explains(home, "example.org"), explains(home, "example.net", "--allow", "example.net")) == (
        False,
        False,
    )
    home("run", "--workspace", ".", "--", "sh", "-c", "echo > cordon.toml; mkdir d; echo > d/cordon.toml")
    home("apply")
    assert home.sh("cat cordon.toml; ls d 2>/dev/null || true") == 'allow = ["example.org"]'
    home("trust", check=True)
    assert explains(home, "example.org")
    home("trust", "--forget", check=True)
    assert not explains(home, "example.org")


def test_init_looks_at_the_project(home):
    home.sh(
        "touch package-lock.json uv.lock; git remote add origin https://alice:hunter22@github.com/acme/widgets.git"
    )
    text = home("init", check=True).stdout
    assert ('packages = ["npm", "uv"]' in text, "hunter22" in text) == (True, False)
    assert "github.com/acme/widgets" in home("policy", "explain").stdout
    assert "here already" in home("init").stderr


def test_the_user_allows_a_refused_host_without_leaving_the_agent(home):
    screen = home.open_terminal()
    screen.enter("cordon run --agent mine --workspace . --env 'PS1=inside$ ' -- bash --norc")
    screen.shows(r"^inside\$")
    # The agent asks the terminal questions, and prints over the menu, to no effect.
    wait = "until [ -e /tmp/go ]; do sleep 0.2; done"
    screen.enter(f"{FETCH}; {wait}; printf '\\035p\\033[c%s' forged-$((1 + 1)); read -rs -d c")
    screen.shows("^000")
    eventually(lambda: any(line["kind"] == "refusal" for line in home.user.record()))
    screen.press("C-]")
    screen.shows(r"allow example.org\? ")
    home("exec", "last", "--", "touch", "/tmp/go", check=True)
    assert not screen.settles_on("forged-2")
    assert not screen.settles_on("allowed")
    screen.press("p")
    screen.shows(r"allowed example.org.*forged-2.*inside\$")
    screen.enter(FETCH)
    screen.shows("^200")
    assert explains(home, "example.org")


def test_a_feature_can_be_granted_and_revoked(cordon):
    run = cordon.live("--llm", "anthropic")
    body = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [], "novel": 1}
    statuses = [ask(run, body=body).status]
    for verb in ["grant", "revoke"]:
        cordon(verb, run.id, "--feature", "novel", check=True)
        statuses.append(ask(run, body=body).status)
    assert [status == 200 for status in statuses] == [False, True, False]


def test_dockers_flags_work_or_name_what_does(home):
    assert (
        home("run", "--rm", "-it", "-e", "A=1", "-w", "/tmp", "--", "sh", "-c", "echo $A $PWD").stdout
        == "1 /tmp\n"
    )
    assert "no run" in home("audit", "last").stderr
    assert "--mount SRC:DST" in home("run", "-v", ".:/data", "--", "true").stderr
    assert "own flags after --" in home("claude", "-p", "hi").stderr
    assert "--rm leaves" in home("run", "--rm", "--workspace", ".", "--", "touch", "c").stderr


def test_a_repositorys_policy_counts_in_its_subfolders(home):
    home.sh("mkdir sub; printf 'version = 1\\nenv.FROM = \"top\"\\n' > cordon.toml")
    home("trust", check=True)
    assert home("run", "--workspace", "sub", "--", "sh", "-c", "echo $FROM").stdout == "top\n"
