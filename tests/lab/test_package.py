"""The package and `cmake --install`. tools/test-vm also installs it under systemd."""

import pytest

from harness import TOP, call


@pytest.fixture(scope="module")
def package():
    return TOP / call(TOP / "tools/package", timeout=600).stdout.strip()


def test_the_package_runs_an_agent_with_the_checkout_gone(cordon, package, folder):
    call("dpkg-deb", "-x", package, folder)
    call(
        "cp",
        "-aL",
        TOP / "build/clients/node_modules/@anthropic-ai/claude-code/bin/claude.exe",
        folder / "usr/bin/claude",
    )
    cordon("down", check=True)
    script = f"mount -t tmpfs gone {TOP}; mount -t tmpfs gone $LAB/bin; cordon run --agent claude -- claude -p hi; cordon down"
    result = cordon.host(
        "unshare", "--mount", "sh", "-ec", script, env={"PATH": f"{folder}/usr/bin:/usr/bin"}, cwd="/"
    )
    assert result.stdout == "Hello from the mock provider.\n"
    assert (
        "ExecStart=/usr/lib/cordon/cordon-launcher\n"
        in (folder / "usr/lib/systemd/system/cordon-launcher.service").read_text()
    )


def test_the_archive_installs_runs_without_the_hosts_libraries_and_is_removed(cordon, folder):
    archive = TOP / call(TOP / "tools/package", "archive", timeout=600).stdout.strip()
    call("tar", "-xf", archive, "--strip-components=1", "-C", folder)
    cordon("down", check=True)
    script = """
        mkdir upper spare; mount -t overlay -o lowerdir=/usr/local,upperdir=upper,workdir=spare own /usr/local
        for library in /usr/lib/*/lib{bpf,ldns,nftnl,nghttp2,simdjson}.so.?*; do mount --bind /dev/null $library; done
        ./install && ./install
        cordon run --llm anthropic -- echo it ran
        ./install --remove
        find upper ! -type d"""
    result = cordon.host(
        "unshare",
        "--mount",
        "bash",
        "-ec",
        script,
        env={"PATH": "/usr/local/bin:/usr/bin:/usr/sbin"},
        cwd=folder,
    )
    assert result.stdout.endswith("\nit ran\n")


def test_an_install_has_sound_units_man_pages_and_completions(folder):
    call("cmake", "--install", TOP / "build", "--prefix", folder)
    verified = call("systemd-analyze", "--man=no", "verify", *folder.glob("lib/systemd/system/*"))
    assert "cordon" not in verified.stderr
    assert r"\-\-workspace DIR" in (folder / "share/man/man1/cordon-run.1").read_text()
    assert "cordon audit verify" in (folder / "share/man/man1/cordon-audit.1").read_text()
    for words, completed in [("pru", "prune"), ("run --works", "--workspace"), ("policy sug", "suggest")]:
        script = f""". {folder}/share/bash-completion/completions/cordon
            COMP_WORDS=(cordon {words}); COMP_CWORD={len(words.split())}; _cordon; echo ${{COMPREPLY[@]}}"""
        assert call("bash", "-c", script).stdout.strip() == completed


@pytest.mark.parametrize(
    "name",
    ["cordon", *(f"cordon-{part}" for part in "gateway init inspector launcher netplane supervisor".split())],
)
def test_the_programs_are_hardened(name):
    elf = call("readelf", "-Wdls", TOP / "build/bin" / name).stdout
    assert [mark for mark in ["PIE", "GNU_RELRO", "BIND_NOW", "__stack_chk_fail"] if mark not in elf] == []
    assert " RWE " not in elf
