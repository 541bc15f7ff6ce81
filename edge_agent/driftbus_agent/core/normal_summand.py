"""The device's part in what the fleet knows to be normal."""

from driftbus_agent.core.exit import release_statistics
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.monitor.monitor import Monitor
from driftbus_shared import normal_sum
from driftbus_shared.findings import Normal
from driftbus_shared.masked_sums import Addend, Recipe, Samples, Subject, renewable
from driftbus_shared.masks import Random


class NormalSummand:
    def __init__(self, monitor: Monitor, outbox: Outbox, random: Random) -> None:
        self._monitor, self._outbox, self._random = monitor, outbox, random

    def news(self) -> dict[Subject, Samples]:
        return {Subject("normal"): self._samples()}

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        if not renewable(samples := self._samples()):
            return None
        exact, terms = self._monitor.normals(), recipe.read(normal_sum.Terms)
        sums = [part for one in exact for part in (one.relations, one.peaks)]
        sums, weight = release_statistics(sums, recipe, self._random)
        normals = [Normal(relations=r, peaks=p) for r, p in zip(sums[::2], sums[1::2], strict=True)]
        numbers = normal_sum.numbers(normals, terms, weight, alone=recipe.alone)
        return Addend(numbers, samples, samples.total)

    def spent(self, subject: Subject, mark: int) -> None:
        self._monitor.normal_summed(mark, self._outbox.epoch)

    def _samples(self) -> Samples:
        outbox = self._outbox
        return Samples(0, 0) if outbox.rewinding else self._monitor.normal_rows(outbox.epoch)
