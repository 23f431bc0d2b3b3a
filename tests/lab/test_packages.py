"""--packages, with each real package manager. None gets a setting from the test, only from the caller's own files."""

import json
import shutil

import pytest

from harness import CLIENTS, CONDA, LAB, NPM, call, show_npm, show_program
from mocks import registry

BASE = f"//{registry.HOST}/npm/"
LOGIN = f"me:{registry.TOKEN}@{registry.HOST}"
NPMRC = f"registry=https:{BASE}\n{BASE}:_authToken={registry.TOKEN}\n"
WITH_NODE = *show_npm(), "--mount", f"{CLIENTS}:/clients"
YARN = "node /clients/yarn/bin/yarn.js"
BERRY = "YARN_NODE_LINKER=node-modules node /clients/@yarnpkg/cli-dist/bin/yarn.js"
PNPM = "node /clients/pnpm/bin/pnpm.cjs"
BUN = "/clients/@oven/bun-linux-x64-baseline/bin/bun"


@pytest.fixture
def static():
    registry.STATIC.mkdir()
    yield registry.STATIC
    shutil.rmtree(registry.STATIC)


def assert_is_fenced(run):
    """The control for each: no credential inside, no writing, and no other host."""
    assert run.sh(f"(env; cat $(find ~ -type f -size -99k)) | grep -ac {registry.TOKEN}") == "0"
    assert "allows only GET, HEAD" in run.sh(f"curl -sX PUT https://{registry.HOST}/x")
    assert "Could not resolve" in run.sh("curl https://example.org")


def test_npm_reads_the_callers_registry_with_its_token_and_cannot_publish(cordon, folder, ledger):
    base = f"//{registry.HOST}/npm/"
    (folder / ".npmrc").write_text(f"registry=https:{base}\r\n{base}:_authToken={registry.TOKEN}\r\n")
    run = cordon.live("--packages", "npm", *show_npm(), env={"HOME": str(folder)})
    assert run.sh(f"{NPM} install @acme/greet >/dev/null && /opt/node node_modules/@acme/greet") == "hi"
    assert registry.TOKEN not in run.sh("env; cat ~/.npmrc")
    assert "403" in run.sh(f"cd node_modules/@acme/greet; {NPM} version 2.0.0; {NPM} publish")
    assert {request["method"] for request in ledger.requests} == {"GET"}


def test_pip_go_and_cargo_read_the_callers_registries(cordon, folder):
    (folder / ".cargo").mkdir()
    (folder / ".cargo/config.toml").write_text(
        f"[source.crates-io]\nreplace-with = 'corp'\n[source.corp]\nregistry = 'sparse+https://{registry.HOST}/open/'\n[build]\njobs = 1"
    )
    env = {
        "HOME": str(folder),
        "PATH": f"{LAB}/bin:/usr/bin:/bin",
        "PIP_INDEX_URL": f"https://me:{registry.TOKEN}@{registry.HOST}/simple",
        "GOPROXY": f"https://{registry.HOST}/open,direct",
        "GOSUMDB": "off",
    }
    run = cordon.live("--packages", "pip, go", "--packages", "Cargo", env=env)
    assert run.sh("/usr/bin/python3 -m pip install -q --target . greet && python3 greet.py") == "hi"
    assert registry.TOKEN not in run.sh("env")
    assert run.sh("go list -m -versions acme.test/greet") == "acme.test/greet v1.0.0"
    assert f'registry = "sparse+https://{registry.HOST}/open/"' in run.sh("cat ~/.cargo/config.toml")
    assert "Could not resolve" in run.sh("curl https://pypi.org")


@pytest.mark.parametrize(
    ("name", "file", "text", "tool"),
    [
        ("npm", ".npmrc", NPMRC, YARN),
        ("npm", ".npmrc", NPMRC, BERRY),
        ("npm", ".npmrc", NPMRC, "/opt/conda/bin/deno"),
        ("pnpm", ".npmrc", NPMRC, PNPM),
        (
            "yarn",
            ".yarnrc.yml",
            f"npmScopes:\r\n  acme:\r\n    npmRegistryServer: 'https:{BASE}'\r\n    npmAuthToken: ${{TOKEN}}\r\n",
            BERRY,
        ),
        ("bun", ".bunfig.toml", f"[install]\nregistry = {{ url = 'https:{BASE}', token = '$TOKEN' }}", BUN),
    ],
    ids=["yarn 1", "yarn 4", "deno", "pnpm", "yarn's own file", "bun's own file"],
)
def test_the_other_javascript_managers(cordon, folder, name, file, text, tool):
    (folder / file).write_text(text)
    env = {"HOME": str(folder), "TOKEN": registry.TOKEN}
    run = cordon.live("--packages", name, *WITH_NODE, "--mount", f"{CONDA.parent}:/opt/conda", env=env)
    add = f"{tool} add {'npm:' * ('deno' in tool)}@acme/greet"
    shown = run.sh(f"echo '{{}}' > package.json; {add} && node node_modules/@acme/greet")
    assert shown.endswith("\nhi"), shown
    assert_is_fenced(run)


def test_yarn_reaches_its_default_registry_only_if_no_other_is_chosen(cordon, folder):
    add = f"{YARN} add --registry https://registry.yarnpkg.com @acme/greet"
    env = {"HOME": str(folder), "npm_config_globalconfig": "/nonexistent"}
    assert cordon.sh(add, "--packages", "npm", *WITH_NODE, env=env).returncode == 0
    (folder / ".npmrc").write_text(NPMRC)
    assert (
        "Could not resolve"
        in cordon.sh("curl https://registry.yarnpkg.com", "--packages", "npm", env=env).stderr
    )


def test_npm_installs_globally_and_trusts_the_run_whatever_its_cafile(cordon, folder):
    (folder / ".npmrc").write_text(f"{NPMRC}cafile={LAB}/ca.pem\n")
    env = {"HOME": str(folder), "SSL_CERT_FILE": None}  # So only the cafile tells the gateway whom to trust.
    script = f"echo cafile=/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt >> ~/.npmrc; {NPM} install -g @acme/greet >&2 && ~/.local/bin/greet"
    result = cordon.sh(script, "--packages", "npm", *show_npm(), env=env)
    assert result.stdout == "hi\n", result.stderr
    other = cordon.sh(
        "curl -s $ANTHROPIC_BASE_URL/v1/models -H x-api-key:$ANTHROPIC_API_KEY",
        "--packages",
        "npm",
        "--llm",
        "anthropic",
        env=env,
    )
    assert "not trusted" in other.stdout  # The registry's CA vouches for no other host.


@pytest.mark.parametrize("name", ["uv", "pip"])
def test_uv(cordon, folder, name):
    (folder / ".netrc").write_text(
        f"machine other.test login a password b\nmachine {registry.HOST}\n  login me\n  password {registry.TOKEN}\n"
    )
    (folder / ".config/uv").mkdir(parents=True)
    (folder / ".config/uv/uv.toml").write_text(
        f"[[index]]\nurl = 'https://{registry.HOST}/simple'\ndefault = true\n"
    )
    env = {"HOME": str(folder), "PATH": f"{LAB}/bin:/usr/bin:/bin"}
    if name == "pip":
        env["PIP_INDEX_URL"] = f"https://{registry.HOST}/simple"
    run = cordon.live("--packages", name, "--mount", f"{CONDA.parent}:/opt/conda", env=env)
    assert run.sh("/opt/conda/bin/uv pip install -q --target . greet && python3 greet.py") == "hi"
    assert_is_fenced(run)


def test_a_download_that_is_redirected_to_a_bucket_opens_no_more_of_it(cordon, folder, ledger):
    env = {"HOME": str(folder), "GOPROXY": f"https://{LOGIN}", "GOSUMDB": "off", "GOPRIVATE": "corp.test"}
    run = cordon.live("--packages", "go", env=env)
    fetch = "curl -s -H 'X-Data: private' $GOPROXY/acme.test/greet/@v/v1.0.0.zip"
    assert run.sh(fetch) == f"hello from {registry.BUCKET}"
    assert set(ledger.requests[-1]["headers"]) == {"host", "user-agent", "accept-encoding"}
    assert run.sh(f"{fetch}?to=elsewhere") == ""
    assert "Could not resolve" in run.sh(f"curl https://{registry.BUCKET}")
    assert "corp.test" in run.sh("go list -m corp.test/secret/name@latest")
    assert not any("secret" in request["path"] for request in ledger.requests)
    assert (
        "the policy denies"
        in cordon.sh(fetch.replace("-s", "-sL"), "--packages", "go", "--deny", "203.0.113.10", env=env).stdout
    )


def test_a_forges_token_opens_only_its_packages(cordon, folder, ledger):
    env = {
        "HOME": str(folder),
        "GOPROXY": "https://me:a-forge-token@example.org/api/v4/projects/7/packages/go",
    }
    shown = cordon.sh(
        "curl -s $GOPROXY/a ${GOPROXY%/packages/go}/variables", "--packages", "go", env=env
    ).stdout
    assert ("does not allow GET" in shown, [request["path"] for request in ledger.requests]) == (
        True,
        ["/api/v4/projects/7/packages/go/a"],
    )


def test_a_redirect_leads_to_no_private_address(cordon, folder, resolve):
    resolve(registry.BUCKET, "10.9.0.10")
    env = {"HOME": str(folder), "GOPROXY": f"https://{LOGIN}"}
    assert "is private" in cordon.sh("curl -s $GOPROXY/a.zip", "--packages", "go", env=env).stdout


@pytest.mark.parametrize("form", ["list", "sources"])
def test_apt(cordon, folder, static, form):
    call("sh", "-ec", f"""
        mkdir -p p/DEBIAN etc/sources.list.d; echo hi > p/greeting
        printf 'Package: greet\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: b\\n' > p/DEBIAN/control
        dpkg-deb -b p {static}/greet.deb; export GNUPGHOME=$PWD; cd {static}; dpkg-scanpackages . | sed 's,: ./,: ,' > Packages
        gpg --batch --passphrase '' --quick-gen-key lab ed25519; gpg --export > {folder}/key.gpg
        printf 'Date: %s\\nSHA256:\\n %s %s Packages\\n' "$(date -Ru)" $(sha256sum < Packages | cut -c-64) $(wc -c < Packages) |
          gpg --clearsign > InRelease
        gpgconf --kill all""", cwd=folder)  # fmt: skip
    url = f"https://{registry.HOST}/static"
    sources = {"list": f"deb [signed-by={folder}/key.gpg] {url} /  # ours\n# deb https://example.org /\n",
               "sources": f"Types: deb\nURIs: {url}\nSuites: /\nSigned-By: {folder}/key.gpg\n"}  # fmt: skip
    (folder / f"etc/sources.list.d/corp.{form}").write_text(sources[form])
    (folder / "etc/auth.conf").write_text(
        f"machine {registry.HOST}/static login me password {registry.TOKEN}\n"
    )
    (folder / "apt.conf").write_text(f'Dir::Etc "{folder}/etc";')
    run = cordon.live("--packages", "apt", env={"APT_CONFIG": str(folder / "apt.conf")})
    shown = run.sh("apt-get update -qq && apt-get download -qq greet && dpkg -x greet*.deb . && cat greeting")
    assert shown == "hi"
    assert_is_fenced(run)


def test_conda(cordon, folder, static):
    index = {
        "name": "greet",
        "version": "1",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
        "noarch": "generic",
    }
    (folder / "info").mkdir()
    (folder / "info/index.json").write_text(json.dumps(index))
    (static / "tools/noarch").mkdir(parents=True)
    package = static / "tools/noarch/greet-1-0.tar.bz2"
    call(
        "sh",
        "-ec",
        f"echo hi > greeting; echo greeting > info/files; tar -cjf {package} info greeting",
        cwd=folder,
    )
    listed = index | {"size": package.stat().st_size, "md5": call("md5sum", package).stdout[:32]}
    (static / "tools/noarch/repodata.json").write_text(json.dumps({"packages": {package.name: listed}}))
    (folder / ".condarc").write_text(f"channels: [tools]\nchannel_alias: https://{LOGIN}/static\n")
    run = cordon.live("--packages", "conda", *show_program("micromamba"), env={"HOME": str(folder)})
    shown = run.sh("/opt/micromamba create -yp ./env greet && cat env/greeting")
    assert shown.endswith("hi"), shown
    assert_is_fenced(run)


def test_maven(cordon, folder, static):
    def pom(body):
        return f"<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>{body}</project>"

    parent = "<groupId>acme</groupId><artifactId>parent</artifactId><version>1</version>"
    (static / "acme/parent/1").mkdir(parents=True)
    (static / "acme/parent/1/parent-1.pom").write_text(pom(parent))
    (folder / ".m2").mkdir()
    (folder / ".m2/settings.xml").write_text(f"""<?xml version="1.0"?><settings><!-- ours -->
        <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>https://{registry.HOST}/static</url></mirror></mirrors>
        <servers><server><id>corp</id><username>me</username><password>${{env.TOKEN}}</password></server></servers>
        <profiles><profile><id>p</id><properties><gpg.passphrase>{registry.TOKEN}</gpg.passphrase></properties></profile></profiles>
        </settings>""")
    run = cordon.live("--packages", "maven", env={"HOME": str(folder), "TOKEN": registry.TOKEN})
    shown = run.sh(
        f"echo '{pom(f'<parent>{parent}</parent><artifactId>child</artifactId>')}' > pom.xml; mvn -B validate"
    )
    assert "BUILD SUCCESS" in shown
    assert_is_fenced(run)


def test_gem(cordon, folder, static):
    spec = (
        'Gem::Specification.new("greet", "1") { |s| s.summary = s.author = "a"; s.files = ["lib/greet.rb"] }'
    )
    call("sh", "-ec", f"""mkdir lib {static}/gems; echo 'puts "hi"' > lib/greet.rb; echo '{spec}' > greet.gemspec
        /usr/bin/gem build -o {static}/gems/greet-1.gem; /usr/bin/gem generate_index -d {static}""", cwd=folder)  # fmt: skip
    (folder / ".gemrc").write_text(f"---\n:sources:\n- https://{LOGIN}/static/\n")
    run = cordon.live("--packages", "gem", env={"HOME": str(folder)})
    shown = run.sh("gem install -N greet && ruby -e 'require \"greet\"'")
    assert shown.endswith("\nhi"), shown
    assert_is_fenced(run)
