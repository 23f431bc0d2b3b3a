"""A copy of a real node_modules: tools/test tests/lab/slow_many_files.py"""

from test_many_files import count_modules, survey


def test_claude_code_copies_and_searches_a_real_node_project(cordon, ledger):
    files, matching = count_modules()
    copy = "cp -r node_modules /tmp/copy && echo copied $(find /tmp/copy -type f | wc -l)"
    search = "echo matched $(command grep -rl createSvgIcon node_modules /tmp/copy | wc -l)"
    conversation = survey(cordon, ledger, copy, search)
    assert f"copied {files}" in conversation
    assert f"matched {2 * matching}" in conversation
