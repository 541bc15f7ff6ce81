"""Fixed point and masks, without any message."""

from fractions import Fraction

import numpy as np
import pytest

from driftbus_coordinator.core.sum_news import form_groups
from driftbus_shared import masks
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import MAX_PART, BadInvitation, Recipe, Samples, pack_terms


def parts_of(vectors, recipe, invitation=b"one"):
    random = np.random.default_rng(0).bytes
    privates, seeds = ([random(32) for _ in vectors] for _ in range(2))
    keys = [masks.public_key(private) for private in privates]
    return seeds, [
        masks.masked(masks.fixed_point(vector, recipe), recipe, seed, private, keys, invitation)
        for vector, seed, private in zip(vectors, seeds, privates, strict=True)
    ]


def opened(seeds, parts, recipe):
    total = bytes(recipe.size)
    for seed, part in zip(seeds, parts, strict=True):
        total = masks.without_own_mask(masks.add(total, part, recipe), seed, recipe)
    return total


@pytest.mark.parametrize("bits", [32, 64, 128])
def test_the_largest_group_adds_up_within_the_stated_step_and_beyond_the_bound_is_cut(bits):
    recipe = Recipe(length=6, bits=bits, bound=1000.0)
    vectors = np.random.default_rng(1).uniform(-1000, 1000, (64, 6))
    vectors[:, 0], vectors[:, 1] = 1e300, -1e9
    total = masks.doubles(opened(*parts_of(vectors, recipe), recipe), recipe)
    error = max(32 * 1000 / 2 ** (bits - 9), 1e-10)
    assert total == pytest.approx(vectors.clip(-1000, 1000).sum(0), abs=error, rel=0)


def test_wide_integers_keep_a_small_spread_beside_a_huge_mean():
    recipe = Recipe(length=3, bits=512, bound=1e76)
    readings = [Fraction(10**25 + offset) for offset in (-1, 0, 1)]
    vectors = [[x, x * x, Fraction(-1, 2**200)] for x in readings]
    first, second, tiny = masks.fractions(opened(*parts_of(vectors, recipe), recipe), recipe)
    assert (first, second - first * first / 3, tiny) == (3 * 10**25, 2, Fraction(-3, 2**200))


def test_with_every_seed_known_any_part_or_pair_of_parts_is_still_noise():
    recipe = Recipe(length=4000, bits=32, bound=1.0)
    seeds, parts = parts_of(np.zeros((3, 4000)), recipe)
    for members in (1, 2):
        rest = np.frombuffer(opened(seeds[:members], parts[:members], recipe), np.uint8)
        assert np.unpackbits(rest).reshape(-1, 32).mean(0) == pytest.approx(0.5, abs=0.04)
    assert not any(opened(seeds, parts, recipe))
    assert not set(parts) & set(parts_of(np.zeros((3, 4000)), recipe, b"another")[1])


@pytest.mark.parametrize("numbers", [[1.0], [1.0, np.nan], [np.inf, 1.0]])
def test_numbers_that_do_not_fit_the_recipe_are_refused(numbers):
    with pytest.raises(ValueError, match="expected 2 finite numbers"):
        masks.fixed_point(np.array(numbers), Recipe(length=2, bits=32, bound=1.0))


def test_terms_come_back_and_damaged_or_oversized_ones_are_a_bad_invitation():
    class Terms(Frozen):
        text: str

    def read(terms):
        return Recipe(length=1, bits=32, bound=1.0, terms=terms).read(Terms)

    packed = pack_terms(Terms(text="a" * 1000))
    assert len(packed) < 100 and read(packed).text == "a" * 1000
    for terms in (b"", b"nonsense", packed[:12], pack_terms(Terms(text="a" * 5 * MAX_PART))):
        with pytest.raises(BadInvitation):
            read(terms)


@pytest.mark.parametrize("seed", range(40))
def test_groups_are_disjoint_and_each_has_its_members_and_samples(seed):
    rng = np.random.default_rng(seed)
    new = rng.geometric(rng.choice([0.01, 0.3, 0.8]), rng.choice([3, 5, 70, 400])) - 1
    holders = {f"d{n}": Samples(count, count + 1) for n, count in enumerate(new.tolist())}
    groups = form_groups(holders, int(rng.choice([3, 8, 64])))
    names = [name for group in groups for name in group.members]
    assert len(names) == len(set(names))
    assert all(3 <= len(group.members) <= 64 and group.new >= 30 for group in groups)
    assert bool(groups) == (np.sort(new)[-64:].sum() >= 30)
