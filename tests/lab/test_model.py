"""A few hundred cases of model.py. slow_model.py has many more."""

from collections import Counter

from model import Model


def test_the_agents_work_and_the_users_merge_as_git_would_merge_them(cordon, folder):
    seen = sum((Model(cordon, folder, seed).play() for seed in [0, 1, 2, 3, 4, 5, 8, 12, 16]), Counter())
    assert all(seen[what] > 0 for what in ["merged", "conflicts", "undone", "killed"]), seen
