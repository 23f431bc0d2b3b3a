"""The stock E2B SDKs and MCP clients, against `cordon serve` and `cordon mcp`."""

import json

import pytest

from harness import TOP, WITH_CLIENTS, call, eventually, set_script
from repository import ALICE
from served import JUPYTER


@pytest.fixture
def project(folder):
    (folder / "project").mkdir()
    (folder / "project/sum.py").write_text("def total(a, b):\n    return a - b\n")
    call("chown", "-R", f"{ALICE}:{ALICE}", folder / "project")
    return folder / "project"


@pytest.mark.parametrize("package", ["e2b", "e2b-older"])
def test_the_sdk(server, folder, package):
    (image := folder / "debian").mkdir()
    call("tar", "--no-same-owner", "-xf", TOP / "build/debian.tar", "-C", image)
    call("chown", "-hR", f"{ALICE}:{ALICE}", image)
    tenant = server.tenant("app", "--allow", "*.example.org", "--template", f"debian={image}")
    result = tenant.node("sdk.mjs", package)
    assert result.returncode == 0, result.stdout + result.stderr + server.log.read_text()[-2000:]


@pytest.mark.parametrize("package", ["@e2b/code-interpreter", "code-interpreter-older"])
def test_the_code_interpreter(server, folder, package):
    # Where the server's user can reach it.
    (folder / "jupyter").mkdir()
    call("mount", "--bind", JUPYTER, folder / "jupyter")
    try:
        shown = ["--mount", f"{folder}/jupyter:/opt/jupyter", "--env", "PATH=/opt/jupyter/bin:/usr/bin:/bin"]
        result = server.tenant("app", *shown).node("interpreter.mjs", package)
        assert result.returncode == 0, result.stdout + result.stderr + server.log.read_text()
    finally:
        call("umount", "--lazy", folder / "jupyter")


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_official_mcp_client_fixes_a_file(server, project, transport):
    tenant = server.tenant("app", "--workspace", project)
    over_stdio = [*server.user.prefix, "cordon", "mcp", "--workspace", project]
    result = tenant.node(
        "mcp.mjs", *(over_stdio if transport == "stdio" else [f"{server.printed['E2B_API_URL']}/mcp"])
    )
    assert result.returncode == 0, result.stderr + server.log.read_text()
    eventually(lambda: not server.user.ps())
    assert (project / "sum.py").read_text().endswith("a - b\n")
    first = next(run for run in server.user.json("ps", "--all") if run["workspace"] == str(project))
    server.user("apply", first["id"], check=True)
    assert (project / "sum.py").read_text().endswith("a + b\n")


def test_claude_code_on_the_host_fixes_a_file_through_mcp(cordon, folder, project, ledger):
    set_script(
        ("mcp__box__edit_file", {"path": "sum.py", "old_text": "a - b", "new_text": "a + b"}),
        ("mcp__box__run", {"command": "python3 -Bc 'import sum; print(\"total\", sum.total(2, 3))'"}),
    )
    servers = {"mcpServers": {"box": {"command": "cordon", "args": ["mcp", "--workspace", str(project)]}}}
    variables = {
        "HOME": folder,
        "NODE_EXTRA_CA_CERTS": cordon.env["SSL_CERT_FILE"],
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
    }
    variables["ANTHROPIC_CUSTOM_HEADERS"] = "Accept-Encoding: identity"  # The mock only pretends to compress.
    flags = ["--mcp-config", json.dumps(servers), "--allowedTools", "mcp__box"]
    cordon.host("claude", "-p", "fix it", *flags, env=WITH_CLIENTS | variables, cwd=folder)
    assert "total 5" in ledger.entries("llm")[-1]["raw"]
    eventually(lambda: not cordon.ps())
    assert "+    return a + b" in cordon("diff").stdout
