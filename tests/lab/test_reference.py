"""The manual's page of every key and flag."""

import re

from harness import TOP, call

PAGE = TOP / "docs/reference.md"


def test_the_page_is_up_to_date():
    assert call(TOP / "tools/reference", "--print").stdout == PAGE.read_text(), "run tools/reference"


def test_the_page_has_every_key_of_the_hosts_configuration(scratch_host):
    section = PAGE.read_text().split("\n## Host configuration\n")[1].split("\n## ")[0]
    for header, text in zip(["", "[ceilings]"], section.split("\n### "), strict=True):
        (scratch_host.dir / "config.toml").write_text(f"{header}\nzzzzzzzz = 1")
        accepted = re.search(r"the choices are ([\w, ]+)", scratch_host("doctor").stdout)[1].split(", ")
        assert set(re.findall(r"^\| `\[?(\w+)", text, re.MULTILINE)) == set(accepted)
