"""The device's share in the shared model under a privacy budget. docs/privacy.md has the guarantee.

A labelled row is added to the open block, once. A full block gets its noise, once, and joins the
earlier ones. Every part is the sum of the noised blocks, so sending it again tells nothing new.
Which rows a block has, and when it is full, depends on counts and times, and on no value.
"""

import logging
import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from driftbus_agent.core.outbox import Outbox
from driftbus_agent.features.history import clock_inputs
from driftbus_shared import angles
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import Addend, BadInvitation, Recipe, Samples, Subject
from driftbus_shared.masks import Random
from driftbus_shared.model import Array
from driftbus_shared.noise import DiscreteGaussian
from driftbus_shared.noised_sum import SUBJECT, UNIT, NoisedSum
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

_FIRST_BLOCK = 4
"""Labels for each unit of the noise's standard deviation. A later block doubles the labels."""


class Blocks(Frozen):
    """The sum of so many blocks, with so many `labels` in all, as 64-bit integers."""

    numbers: bytes = b""
    count: int = 0
    labels: int = 0


class BudgetState(Frozen):
    """The blocks are those of the `NoisedSum` called `name`. The rest outlasts every spec.

    `draws` counts the blocks of the device's life. Of the `rows` of `stream`, none from the index
    `uncounted` on is in a block. `time` is the latest data time. `summed` is the epoch of the
    coordinator that last opened a part, and that part's labels.
    """

    name: bytes = b""
    open: Blocks = Blocks()
    noised: Blocks = Blocks()
    summed: tuple[int, int] = (0, 0)
    draws: int = 0
    stream: int = 0
    rows: int = 0
    uncounted: int = 0
    time: float | None = None


class NoisedSummand:
    """Noise may leave only once it is `stored`: after a crash, its rows would get another draw.
    A device that never restarts from an earlier state may clear `waits_for_disk`."""

    def __init__(
        self,
        spec: FleetSpec,
        outbox: Outbox,
        random: Random,
        state: BudgetState,
        stream: int,
        rows: int,
    ) -> None:
        self.sum = NoisedSum(spec)
        self.waits_for_disk = True
        self.repeats = Tally(log, "kept a row out of the shared model, as it may be a repeat")
        if state.name != self.sum.name:
            state = BudgetState(**state.model_dump(exclude={"open", "noised", "summed"}))
        self._data, self._outbox = spec.data, outbox
        self.noise = DiscreteGaussian(self.sum.variance, random)
        self._open, self._labels = self._integers(state.open), state.open.labels
        self._noised, self._stored = state.noised, Blocks()
        self._summed, self._draws, self._time = state.summed, state.draws, state.time
        self._stream, self._rows = stream, rows
        # After a crash, a row that is in a block may wait for its label again. And one that waits
        # from after the checkpoint is not in `time`, so a repeat of it would pass for new.
        same = (state.stream, state.rows) == (stream, rows)
        self._first = self._uncounted = state.uncounted if same else rows

    def observe(
        self, readings: list[float], time: float | None, held: Collection[str] = ()
    ) -> Array | None:
        """The inputs that this row alone gives, with NaN for the others, if it may be counted."""
        data, self._rows = self._data, self._rows + 1
        if data.time:
            if time is None or (self._time is not None and time <= self._time):
                self.repeats.add("time", f"its time is not after {self._time}, the latest so far")
                return None
            self._time = time
        x: list[float] = []
        for name, value in zip(data.features, readings, strict=True):
            value = math.nan if name in held else value
            if words := data.words(name):
                x += [value == at for at in range(len(words))]
            else:
                x += angles.point(value) if data.form(name) else [value]
        clock = clock_inputs(data.history.clock if data.history else (), time)
        return np.array(x + [math.nan] * (data.inputs - len(x) - len(clock)) + clock, float)

    def add(self, index: int, x: Array, y: float) -> None:
        """At most once for a row in one run, and whatever the monitor makes of it."""
        if index < self._first:
            self.repeats.add("restart", f"sample {index} is from before the last start")
            return
        self._open += self.sum.contribution(x, y)
        self._labels, self._uncounted = self._labels + 1, max(self._uncounted, index + 1)
        earlier = self._noised
        if self._labels >= max(earlier.labels, _FIRST_BLOCK * self.sum.deviation, MIN_SAMPLES):
            total = self._integers(earlier) + self._open + [self.noise.draw() for _ in self._open]
            labels = earlier.labels + self._labels
            self._noised = Blocks(numbers=_packed(total), count=earlier.count + 1, labels=labels)
            self._open, self._labels, self._draws = np.zeros_like(total), 0, self._draws + 1

    @property
    def unsaved(self) -> bool:
        return self._stored.count < self._noised.count

    def stored(self, state: BudgetState) -> None:
        """`state` is on the disk, together with how far the input had been read."""
        self._stored = state.noised

    def state(self) -> BudgetState:
        return BudgetState(
            name=self.sum.name,
            open=Blocks(numbers=_packed(self._open), labels=self._labels),
            noised=self._noised,
            summed=self._summed,
            draws=self._draws,
            stream=self._stream,
            rows=self._rows,
            uncounted=self._uncounted,
            time=self._time,
        )

    # As a `Summand`

    def news(self) -> dict[Subject, Samples]:
        return {SUBJECT: self._samples(self._sendable)}

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        if (subject, recipe.length, recipe.terms) != (SUBJECT, 1 + self.sum.length, self.sum.name):
            raise BadInvitation("it is for other columns, ranges or another budget")
        if not (blocks := self._sendable).count:
            return None
        numbers = np.append(blocks.count, self._integers(blocks) / UNIT)
        return Addend(numbers, self._samples(blocks), blocks.labels)

    def spent(self, subject: Subject, mark: int) -> None:
        self._summed = self._outbox.epoch, min(mark, self._noised.labels)

    @property
    def _sendable(self) -> Blocks:
        return self._stored if self.waits_for_disk else self._noised

    def _samples(self, blocks: Blocks) -> Samples:
        epoch, summed = self._summed
        return Samples(
            max(blocks.labels - summed * (epoch == self._outbox.epoch), 0), blocks.labels
        )

    def _integers(self, blocks: Blocks) -> NDArray[np.int64]:
        return np.frombuffer(blocks.numbers or bytes(8 * self.sum.length), "<i8").astype(np.int64)


def _packed(integers: NDArray[np.int64]) -> bytes:
    return integers.astype("<i8").tobytes()
