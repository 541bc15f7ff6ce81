"""Weighing experts by how they have done lately, so that predictions recover before any alarm.

Fixed share (Herbster and Warmuth, "Tracking the Best Expert", 1998): each label multiplies an
expert's weight by its likelihood, and a little weight always flows back to every expert.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from operator import mul

_SHARE = 0.002


class Mixture:
    def __init__(self, names: tuple[int, ...] = ()) -> None:
        self.names: tuple[int, ...] = ()
        self.weights: list[float] = []
        self.choose(names)

    def weight(self, name: int) -> float:
        return self.weights[self.names.index(name)] if name in self.names else 0.0

    def choose(self, names: tuple[int, ...], fresh: int | None = None) -> None:
        """Change the experts. Those that stay keep their weights, unless one is `fresh`."""
        if names != self.names or fresh is not None:
            weights = [self.weight(name) * (name != fresh) + _SHARE for name in names]
            self.names, self.weights = names, [weight / sum(weights) for weight in weights]

    def set_weight(self, name: int, weight: float) -> None:
        """Give one expert this weight, and the rest to the others alike."""
        rest = (1 - weight) / max(len(self.names) - 1, 1)
        self.weights = [weight if one == name else rest for one in self.names]

    def raise_weight(self, name: int, least: float) -> None:
        """Give one expert at least this weight. The others keep their proportions."""
        if (now := self.weight(name)) < least:
            rest, weights = (1 - least) / (1 - now), zip(self.names, self.weights, strict=True)
            self.weights = [least if one == name else weight * rest for one, weight in weights]

    def update(self, names: Sequence[int], likelihoods: list[float], delay: int) -> None:
        """`likelihoods` are those of what `names` really predicted, `delay` labels ago.

        They are tempered by the root of the delay, as in any learning from late feedback. An expert
        that has come since then neither gains nor loses.
        """
        if delay:
            power = (1 + delay) ** -0.5
            likelihoods = list(map(pow, likelihoods, repeat(power)))
        if names != self.names:
            likelihoods = self._for_present_experts(dict(zip(names, likelihoods, strict=True)))
        self.weights = weights = list(map(mul, self.weights, likelihoods))
        keep, floor = (1 - _SHARE) / (sum(weights) or math.inf), _SHARE / len(weights)
        for at, weight in enumerate(weights):
            weights[at] = weight * keep + floor

    def _for_present_experts(self, known: dict[int, float]) -> list[float]:
        total = sum(map(self.weight, known))
        mean = sum(self.weight(n) * value for n, value in known.items()) / total if total else 1
        return [known.get(name, mean) for name in self.names]
