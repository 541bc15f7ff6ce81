"""Fixed-point vectors modulo 2^bits, and the masks that hide them.

Member i of a group sends xᵢ + G(bᵢ) + Σ G(sᵢⱼ) over j > i, - Σ G(sᵢⱼ) over j < i. G is ChaCha20,
sᵢⱼ is hashed from the pair's X25519 secret and the invitation, and bᵢ is a seed of its own. The
pairs' masks cancel in the sum, and the members reveal each bᵢ once all parts are in. This is
Bonawitz and others, "Practical Secure Aggregation for Privacy-Preserving Machine Learning" (2017),
without the recovery of members that drop out. The primitives are libsodium's.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from nacl import bindings, exceptions, utils
from numpy.typing import NDArray

from driftbus_shared.masked_sums import MAX_MEMBERS, BadInvitation, Recipe
from driftbus_shared.model import Array

KEY_BYTES = 32
"""Of a private key, a public key and a seed."""

Random: TypeAlias = Callable[[int], bytes]
"""Gives so many random bytes."""
system_random: Random = utils.random

_Integers: TypeAlias = NDArray[Any]
"""Unsigned ones that wrap round by themselves, or above 64 bits, Python's."""


def public_key(private: bytes) -> bytes:
    return bindings.crypto_scalarmult_base(private)


def usable(key: bytes) -> bool:
    """Whether a secret can be agreed with this public key. A few points of the curve give none."""
    try:
        bindings.crypto_scalarmult(bytes(KEY_BYTES), key)
    except exceptions.CryptoError:
        return False
    return True


def fixed_point(numbers: Array | Sequence[Fraction], recipe: Recipe) -> bytes:
    """Raises `ValueError` unless they are as many as the recipe says, and finite."""
    doubles, bound = np.asarray(numbers, np.float64), recipe.bound
    if doubles.shape != (recipe.length,) or not np.isfinite(doubles).all():
        raise ValueError(f"expected {recipe.length} finite numbers")
    if recipe.bits <= 64:
        steps = np.rint(np.ldexp(doubles.clip(-bound, bound), _places(recipe)))
        return bytes(steps.astype(f"<i{recipe.bits // 8}").tobytes())
    exact = doubles.tolist() if isinstance(numbers, np.ndarray) else numbers
    scale = Fraction(2) ** _places(recipe)
    integers = [round(Fraction(min(max(x, -bound), bound)) * scale) for x in exact]
    return _pack(np.array(integers, object), recipe)


def doubles(vector: bytes, recipe: Recipe) -> Array:
    if recipe.bits > 64:
        return np.array(fractions(vector, recipe), np.float64)
    steps = np.frombuffer(vector, f"<i{recipe.bits // 8}").astype(np.float64)
    return np.asarray(np.ldexp(steps, -_places(recipe)))


def fractions(vector: bytes, recipe: Recipe) -> list[Fraction]:
    step, half = Fraction(2) ** -_places(recipe), 1 << recipe.bits - 1
    return [((n ^ half) - half) * step for n in _unpack(vector, recipe).tolist()]


def masked(
    vector: bytes,
    recipe: Recipe,
    seed: bytes,
    private: bytes,
    keys: Sequence[bytes],
    invitation: bytes,
) -> bytes:
    """`keys` are the group's public ones. `invitation` is the same for all, and for no other."""
    total = _unpack(vector, recipe) + _mask(seed, recipe)
    place = keys.index(public_key(private))
    digest = bindings.crypto_generichash_blake2b_salt_personal(invitation)
    for other, key in enumerate(keys):
        if other != place:
            secret = _agreed_secret(private, key)
            shared = bindings.crypto_generichash_blake2b_salt_personal(digest, key=secret)
            mask = _mask(shared, recipe)
            total = total + mask if other > place else total - mask
    return _pack(total, recipe)


def add(one: bytes, other: bytes, recipe: Recipe) -> bytes:
    return _pack(_unpack(one, recipe) + _unpack(other, recipe), recipe)


def without_own_mask(vector: bytes, seed: bytes, recipe: Recipe) -> bytes:
    return _pack(_unpack(vector, recipe) - _mask(seed, recipe), recipe)


@functools.lru_cache(maxsize=MAX_MEMBERS**2)
def _agreed_secret(private: bytes, key: bytes) -> bytes:
    """It costs far more than a mask, and the same members meet in sum after sum. The cache holds
    every pair of a group, since the lab runs them all in one process."""
    try:
        return bindings.crypto_scalarmult(private, key)
    except exceptions.CryptoError:
        raise BadInvitation("no secret can be agreed with one of its keys") from None


def _places(recipe: Recipe) -> int:
    """Binary places, so that the largest group's sum stays under half of the signed range."""
    return recipe.bits - 2 - math.ceil(math.log2(recipe.bound * MAX_MEMBERS))


def _mask(seed: bytes, recipe: Recipe) -> _Integers:
    return _unpack(utils.randombytes_deterministic(recipe.size, seed), recipe)


def _unpack(vector: bytes, recipe: Recipe) -> _Integers:
    width = recipe.bits // 8
    if width <= 8:
        return np.frombuffer(vector, f"<u{width}")
    starts = range(0, len(vector), width)
    return np.array([int.from_bytes(vector[at : at + width], "little") for at in starts], object)


def _pack(integers: _Integers, recipe: Recipe) -> bytes:
    width, modulus = recipe.bits // 8, 1 << recipe.bits
    if width <= 8:
        return integers.astype(f"<u{width}").tobytes()
    return b"".join((n % modulus).to_bytes(width, "little") for n in integers)
