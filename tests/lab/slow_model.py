"""Over 10,000 cases of model.py: tools/test tests/lab/slow_model.py -s"""

from collections import Counter

import pytest

from model import Model


@pytest.mark.parametrize("batch", range(20))
def test_five_hundred_cases(cordon, folder, batch):
    seen, seed = Counter(), 1000 * (batch + 1)
    while seen["cases"] <= 500:
        print("seed", seed := seed + 1)
        seen += Model(cordon, folder, seed).play()
    print(dict(seen))
    assert all(seen[what] > 0 for what in ["merged", "conflicts", "undone", "killed"])
