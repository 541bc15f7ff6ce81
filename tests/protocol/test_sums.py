import doctest
import json

import msgpack
import numpy as np
import pytest

from driftbus_shared import codec, sums
from driftbus_shared.config import Frozen
from driftbus_shared.sums import Sums, UnnamedSums

NAMES = ("a", "b", "c", "d")


def draw(rng, missing=0.0):
    rows = rng.normal(size=(rng.integers(20, 80), 4)) @ rng.normal(size=(4, 4))
    rows = rows * 10.0 ** rng.integers(-3, 4, 4) + rng.normal(size=4) * 1e4
    return np.where(rng.random(rows.shape) < missing, np.nan, rows)


def test_the_example_holds():
    assert doctest.testmod(sums) == (0, 3)


@pytest.mark.parametrize("seed", range(20))
def test_parts_add_up_to_the_whole_in_any_order_of_columns(seed):
    rng = np.random.default_rng(seed)
    rows = draw(rng, missing=0.3 * (seed % 2))
    total = Sums.of(NAMES, [], products=True)
    for part in np.split(rows, np.sort(rng.integers(0, len(rows), 4))):
        order = rng.permutation(4)
        total += Sums.of([NAMES[at] for at in order], part[:, order], products=True)

    assert total.count.tolist() == (~np.isnan(rows)).sum(0).tolist()
    np.testing.assert_allclose(total.mean, np.nanmean(rows, 0), rtol=1e-12)
    np.testing.assert_allclose(total.variance, np.nanvar(rows, 0), rtol=1e-6)
    correlation = total.covariance / np.sqrt(np.outer(total.variance, total.variance))
    assert np.linalg.eigvalsh(correlation).min() > -1e-9
    if seed % 2 == 0:
        np.testing.assert_allclose(correlation, np.corrcoef(rows.T), atol=1e-6)
    assert codec.decode(codec.encode(total), Sums) == total
    assert Sums.model_validate(json.loads(json.dumps(total.model_dump()))) == total


def test_a_column_that_one_part_lacks_is_that_of_the_other():
    total = Sums.of("ab", [[1, 10], [3, 30]], True) + Sums.of("ca", [[7, 5]])
    assert total.columns == ("a", "b", "c") and not total.products
    figures = [total.count, total.mean, total.scatter]
    np.testing.assert_allclose(figures, [[3, 2, 1], [3, 20, 7], [8, 200, 0]])
    assert total.select("db") == Sums(
        columns=("d", "b"), count=[0, 2], mean=[0, 20], scatter=[0, 200]
    )


def test_weight_changes_the_counts_alone():
    whole = Sums.of(NAMES, draw(np.random.default_rng(0)), products=True)
    lighter = whole.weighted(np.array([1, 0.5, 0.1, 0]))
    np.testing.assert_allclose(lighter.count, whole.count * [1, 0.5, 0.1, 0])
    np.testing.assert_allclose(lighter.covariance[:3, :3], whole.covariance[:3, :3])
    assert lighter.select("d") == Sums.of("d", [], products=True)
    np.testing.assert_allclose(lighter.at_most(9).count, np.minimum(lighter.count, 9))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"columns": ["a", "a"]}, "named twice"),
        ({"mean": [1]}, "for each column"),
        ({"mean": [{}, 2]}, "list of numbers"),
        ({"scatter": [[1, 0]]}, "for each pair"),
        ({"count": [-1, 1]}, "out of range"),
        ({"count": [1e-300, 1]}, "out of range"),
        ({"mean": [np.nan, 1]}, "not finite"),
        ({"scatter": [-1, 1]}, "out of range"),
        ({"scatter": [[1, np.inf], [np.inf, 1]]}, "not finite"),
        ({"scatter": [[1, 2], [2, 1]]}, "correlation"),
        ({"scatter": [[1, 0.5], [0, 1]]}, "symmetric"),
    ],
)
def test_unsound_values_are_refused(change, cause):
    sound = {"columns": ["a", "b"], "count": [2, 2], "mean": [0, 0], "scatter": [1, 1]}
    with pytest.raises(ValueError, match=cause):
        Sums.model_validate(sound | change)


class Carrier(Frozen):
    sums: UnnamedSums


@pytest.mark.parametrize(("missing", "count"), [(3.0, 3), (np.nan, [3, 2])])
def test_the_short_form_has_no_names_and_one_count_if_that_is_enough(missing, count):
    sent = Sums.of("ab", [[0, 1], [3, missing], [6, 5]])
    payload = codec.encode(Carrier(sums=sent))
    fields = {"count": count, "mean": [3, 3], "variance": sent.variance.tolist()}
    assert msgpack.unpackb(payload)["f"] == [fields]
    assert codec.decode(payload, Carrier).sums == sent.model_copy(update={"columns": ("0", "1")})


@pytest.mark.parametrize(
    "change",
    [{"mean": [1e200]}, {"variance": [1e308]}, {"count": [[9]]}, {"count": None}, {"mean": [0, 0]}],
)
def test_an_unsound_short_form_is_refused(change):
    with pytest.raises(ValueError, match=r"out of range|of one length"):
        Carrier(sums={"count": 50, "mean": [0], "variance": [1]} | change)
