"""What a group's columns expect of each other."""

import numpy as np
import pytest

from driftbus_agent.monitor.normal import Kinds, Normal
from driftbus_shared.sums import Sums

WIDTH = 12


@pytest.mark.parametrize("share", [0.02, 0.3, 0.95])
def test_a_row_with_blanks_has_the_same_residuals_in_a_block_as_alone(share):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(900, 3)) @ rng.normal(size=(3, WIDTH))
    table += 0.1 * rng.normal(size=table.shape)
    table[:, 0] = 7.0
    sums = Sums.of([f"x{n}" for n in range(WIDTH)], table[:600], products=True)
    normal = Normal(sums, np.ones(WIDTH, bool), Kinds(*np.zeros((3, WIDTH), bool)))
    normal.refit(normal.measure(), resolution=np.zeros(WIDTH), step=np.ones(WIDTH))
    rows, unsound = table[600:], np.arange(WIDTH) == 1
    rows[rng.random(rows.shape) < share] = rows[:, 2] = np.nan

    block = normal.residuals(rows, unsound)
    alone = [normal.residuals(row[None], unsound) for row in rows]
    assert np.isfinite(block.expected[:, 1:]).all()
    for name in ("size", "score", "unexplained", "expected"):
        wanted = np.concatenate([getattr(one, name) for one in alone])
        np.testing.assert_allclose(getattr(block, name), wanted, rtol=1e-8, atol=1e-9)
    expected = [normal.expected(row, unsound) for row in rows]
    np.testing.assert_allclose(expected, block.expected, rtol=1e-8, atol=1e-9)
