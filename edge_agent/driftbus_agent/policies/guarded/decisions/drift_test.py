"""A member's two tests of its cluster's model, and the release of samples for training.

- *loss rose*: it errs more than it used to. This is a CUSUM of each sample's evidence.
- *own model*: it errs more than the live model, which also learns this device's samples.

Errors on unfamiliar inputs count in neither, since the model has yet to learn those inputs.

A steady offset is no drift, so the member stays. Most of it is taken out of the labels that the
cluster learns, since labels at two levels would spoil the model for the other members.
"""

from bisect import bisect_right
from collections import deque
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.streams import FamiliarInputs
from driftbus_agent.policies import Membership
from driftbus_agent.policies.guarded.decisions.evidence import mean, reason
from driftbus_agent.policies.guarded.decisions.window import OWN_MODEL_SHARE, Window
from driftbus_shared import angles
from driftbus_shared.medians import median
from driftbus_shared.messages import Reason, Version
from driftbus_shared.model import Array
from driftbus_shared.spec import MIN_SAMPLES, Scaling

_RAISED = 0.25
"""No sample is released above this share of the threshold, which no lone wild value reaches."""
_OFFSET_SHARED = 2.0
"""An offset reaches the cluster up to this many times the residuals' spread. Labels that differ by
no more do a model no harm, and an offset that most members have is still learned, step by step."""
_RELEASED_AT_ONCE, _REVIEWED_AT_ONCE = 8, 128
"""Batches, which only save time."""
_INDEX = attrgetter("index")


class Alarm(NamedTuple):
    """After a change, `since_change` has the samples from its likeliest start. An alarm that shows
    no change brings the member's `window`, whose samples are all still valid."""

    reason: Reason
    since_change: list[Sample]
    window: Window | None = None


class DriftTest:
    """`held` are samples that the cluster may learn once later ones have shown no change.

    A founder brings its probation's `window`. The challenger's errors there show what is usual for
    the new cluster, so a change just after the founding is not taken for usual.
    """

    def __init__(self, membership: Membership, held: list[Sample], window: Window | None) -> None:
        self._membership = membership
        self._task = membership.spec.data.task
        self._minus = angles.subtraction(membership.spec.data.circular)
        self._settings = membership.spec.policy.guarded
        self._waits = "clearance" not in self._settings.without
        self._threshold, self._probation = self._settings.threshold, self._settings.probation
        self._clearance = self._settings.clearance * self._waits
        self._held = held
        self._window = window or Window(membership)
        self._window.score()
        self._measure = self._window.measure
        self._cusum_on = False
        self._usual = 0.0
        self._errors: deque[float] = deque(maxlen=MIN_SAMPLES)
        self._sums: dict[int, tuple[float, int]] = {}
        """Each rise's CUSUM while it is above 0, and the samples since it left 0."""
        self._familiar = FamiliarInputs(self._window.x[:0])
        self._labels = 0
        self._scalings: deque[tuple[int, Scaling | None]] = deque()
        """The cluster's latest ones, each with the count of labels at which it was first seen."""
        self._version_since = -1, 0
        """The cluster's version, and the count of labels at which it was first seen."""
        self._offset = 0.0
        self._corrected: dict[int, Sample] = {}
        """By index, the held samples from whose labels the offset has been taken out."""
        if window:
            window.keep(min(len(window.own), len(window.y) // 2))
            window.base = window.own
            if membership.base and len(window.y) >= MIN_SAMPLES:
                self._review(membership.base)

    def update(self, sample: Sample, given: float) -> Alarm | None:
        """`given` is the answer of the cluster's model."""
        self._held.append(sample)
        self._labels += 1
        y, offset = sample.y, self._offset
        # The measured offset lags, so it is applied only to a label that still shows it.
        if offset and abs(self._minus(y - offset, given)) < abs(self._minus(y, given)):
            self._corrected[sample.index] = Sample(
                sample.index, sample.x, y - offset, sample.failed
            )
        error, expected = self._measure.step(given, y)
        self._errors.append(error)
        highest, age = 0.0, 0
        if self._cusum_on:
            steps = self._measure.evidence(error, expected)
            if self._familiar.row(sample.x) if steps[0] > 0 else self._sums:
                self._add_evidence(steps)
            if self._sums:
                highest, age = max(self._sums.values())
        if highest > self._threshold:
            since = self._held[-min(age, round(OWN_MODEL_SHARE * self._probation)) :]
            return Alarm(self._reason("loss rose", np.array(self._errors), self._usual), since)
        if not (count := self._releasable(sample.index, highest > _RAISED * self._threshold)):
            return None
        self._release(count)
        window, base = self._window, self._membership.base
        due = len(window.fresh) >= min(max(MIN_SAMPLES, len(window.y) // 2), _REVIEWED_AT_ONCE)
        if due and base and (alarm := self._review(base)):
            return alarm
        self._membership.labels.release(but=len(self._held))
        return None

    def _add_evidence(self, steps: list[float]) -> None:
        sums, dependence = self._sums, self._membership.dependence
        for rise, step in enumerate(steps):
            total, age = sums.pop(rise, (0.0, 0))
            if (total := total + step / dependence) > 0:
                sums[rise] = total, age + 1

    def _releasable(self, now: int, raised: bool) -> int:
        """How many samples have waited for `clearance` later ones.

        Raised evidence holds them back, for at most a probation's length. While the CUSUM is off,
        no alarm can come, and so none waits.
        """
        held, newest = self._held, now - self._clearance
        if not self._cusum_on:
            return len(held)
        if len(held) > self._probation:
            return _RELEASED_AT_ONCE
        if (raised and self._waits) or held[0].index > newest - _RELEASED_AT_ONCE:
            return 0
        return bisect_right(sorted(map(_INDEX, held)), newest)

    def _release(self, count: int) -> None:
        """Train the live model on the oldest samples that are held."""
        held = self._held
        released = held[:count]
        self._window.fresh += released
        if self._corrected:
            released = [self._corrected.pop(one.index, one) for one in released]
        self._membership.train(*released)
        del held[:count]

    def _review(self, base: Version) -> Alarm | None:
        """Measure on the released samples what errors are usual, and run the *own model* test."""
        window, measure, membership = self._window, self._measure, self._membership
        window.score()
        errors = measure.errors(window.base, window.y)
        self._usual = mean(measure, errors)
        membership.dependence = window.dependence(
            measure.calibrate(window.base, window.y, base.loss or 0.0)
        )
        if "novel" in self._settings.without:
            return None
        # A short stretch of a slow stream shows one way of running, not what is usual. And if a
        # model explains nothing, a rise in its errors shows no change of concept.
        labels = window.on_line(window.y)
        enough = window.long_enough or len(errors) >= MIN_SAMPLES * window.dependence(labels)
        self._cusum_on = enough and window.useful(errors)
        if not self._cusum_on:
            self._sums = {}
        # The cluster has had time to learn the older half of the window.
        scaling = self._learned_scaling(base) if membership.spec.rescales else None
        self._familiar = FamiliarInputs(window.x[: len(errors) // 2], scaling)
        self._offset = 0.0
        if window.undertrained(base) and not self._stalled(base):
            return None
        if self._task == "regression" and self._cusum_on and base.members > 1:
            self._offset = self._excess_offset()
        return self._test_own_model(errors)

    def _stalled(self, base: Version) -> bool:
        """With masked weights, a cluster that has lost its third member is trained no further."""
        if self._version_since[0] != base.version:
            self._version_since = base.version, self._labels
        long = self._labels - self._version_since[1] >= OWN_MODEL_SHARE * self._settings.probation
        return long and self._membership.spec.masks_weights

    def _learned_scaling(self, base: Version) -> Scaling | None:
        """The cluster's own from half a window ago. It takes in new inputs before the model has."""
        scalings, own = self._scalings, None if base.foreign_scaling else base.model.scaling
        if not scalings or scalings[-1][1] != own:
            scalings.append((self._labels, own))
        while len(scalings) > 1 and scalings[1][0] <= self._labels - len(self._window.y) // 2:
            scalings.popleft()
        return scalings[0][1]

    def _excess_offset(self) -> float:
        """The median of the newest residuals on familiar inputs, less the part that is shared."""
        window, count = self._window, round(OWN_MODEL_SHARE * self._settings.probation)
        residuals = (window.y - window.base)[-count:][self._familiar.rows(window.x[-count:])]
        if len(residuals) < count / 2:
            return 0.0
        residuals = window.on_line(residuals)
        level = median(residuals)
        shared = _OFFSET_SHARED * max(median(abs(residuals - level)), self._usual)
        level = float(self._minus(level, 0.0))  # An offset of an angle is the short way round.
        return level - min(max(level, -shared), shared)

    def _test_own_model(self, errors: Array) -> Alarm | None:
        """`errors` are the cluster's model's. The live one is compared on their newer half.

        It starts from the cluster's in each round, so on a device that is far outvoted it never
        explains anything. So where many labels differ from a constant, it need only be better.
        """
        window, measure, half = self._window, self._measure, slice(len(errors) // 2, None)
        own = measure.errors(window.own, window.y)[half]
        familiar = self._familiar.rows(window.x[half])
        varied = np.count_nonzero(measure.constant_errors(window.y[half])) >= MIN_SAMPLES
        if not (
            window.long_enough and familiar.sum() >= MIN_SAMPLES and (varied or window.useful(own))
        ):
            return None
        errors, expected = errors[half][familiar], mean(measure, own[familiar])
        expected = max(expected, measure.least(window.y))
        if window.evidence(errors, expected) > self._settings.threshold * window.dependence(errors):
            return Alarm(self._reason("own model", errors, expected), [], window)
        return None

    def _reason(self, test: str, errors: Array, expected: float) -> Reason:
        values = {
            "loss": mean(self._measure, errors),
            "expected": expected,
            "samples": len(errors),
        }
        return reason(test, values)
