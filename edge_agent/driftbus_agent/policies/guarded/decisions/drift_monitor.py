"""A member's two tests of its cluster's model, and the clearance of the samples that pass them.

- *loss rose*: it errs more than it used to. This is a CUSUM of each sample's evidence.
- *own model*: it errs more than the live model, which also learns this device's samples.

Neither holds unfamiliar inputs against it. There it is ignorant, not wrong, and can learn.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership
from driftbus_agent.policies.guarded.decisions.evidence import mean, reason
from driftbus_agent.policies.guarded.decisions.window import RIPE, Window
from driftbus_shared.messages import Reason, Version
from driftbus_shared.model import Array
from driftbus_shared.outputs import answer
from driftbus_shared.spec import MIN_SAMPLES, Scaling

REACH = 2.0
"""A cluster knows inputs within this many deviations of its mean: all of a uniform input's range,
and 95% of a normal one's."""
_RAISED = 0.25
"""Nothing is cleared above this share of the threshold, which no lone wild value reaches."""
_CLEARED_AT_ONCE, _REVIEWED_AT_ONCE = 8, 128
"""Batches, which only save time."""


class Alarm(NamedTuple):
    """After a change, `suspects` are the samples since it most likely began. Without one, all in
    the `window` still holds."""

    reason: Reason
    suspects: list[Sample]
    window: Window | None = None


class DriftMonitor:
    """`held` are samples that the cluster may learn once they are cleared.

    A founder brings its probation's `window`. The challenger's errors there show what is usual for
    the new cluster, so a change just after the founding is not taken for usual.
    """

    def __init__(self, membership: Membership, held: list[Sample], window: Window | None) -> None:
        self._membership = membership
        self._task = membership.spec.data.task
        self._settings = membership.spec.policy.guarded
        self._clears = "clearance" not in self._settings.without
        self._held = held
        self._window = window or Window(membership)
        self._window.score()
        self._measure = self._window.measure
        self._armed = False
        self._usual = 0.0
        self._errors: deque[float] = deque(maxlen=MIN_SAMPLES)
        self._sums: dict[int, tuple[float, int]] = {}
        """Each rise's CUSUM while it is above 0, and the samples since it left 0."""
        self._low = self._high = np.empty(0)
        if window:
            window.keep(min(len(window.own), len(window.y) // 2))
            window.base = window.own
            if membership.base and len(window.y) >= MIN_SAMPLES:
                self._review(membership.base)

    def update(self, sample: Sample, base: Version, output: Array) -> Alarm | None:
        """`output` is that of `base`, the cluster's model."""
        self._held.append(sample)
        error, expected = self._measure.step(answer(self._task, output), sample.y)
        self._errors.append(error)
        if self._armed:
            self._add(self._measure.evidence(error, expected), sample.x)
        highest, age = max(self._sums.values()) if self._sums else (0.0, 0)
        if highest > self._settings.threshold:
            suspects = self._held[-min(age, round(RIPE * self._settings.probation)) :]
            return Alarm(self._why("loss rose", np.array(self._errors), self._usual), suspects)
        self._clear(sample.index, raised=highest > _RAISED * self._settings.threshold)
        window = self._window
        due = len(window.fresh) >= min(max(MIN_SAMPLES, len(window.y) // 2), _REVIEWED_AT_ONCE)
        return self._review(base) if due else None

    def _add(self, steps: list[float], x: Array) -> None:
        if not (self._familiar(x) if steps[0] > 0 else self._sums):
            return
        old, self._sums = self._sums, {}
        for rise, step in enumerate(steps):
            total, age = old.get(rise, (0.0, 0))
            if (total := total + step / self._membership.dependence) > 0:
                self._sums[rise] = total, age + 1

    def _familiar(self, x: Array) -> Array:
        return np.asarray(((self._low <= x) & (x <= self._high)).all(axis=-1))

    def _note_familiar(self, taught: Array, scaling: Scaling) -> None:
        """The cluster knows what the device `taught` it a while ago, and what it is scaled for."""
        if self._membership.spec.rescales:
            taught = np.vstack([taught, scaling.mean + np.outer([-REACH, REACH], scaling.scale)])
        self._low, self._high = taught.min(axis=0), taught.max(axis=0)

    def _clear(self, now: int, raised: bool) -> None:
        """Evidence that stays raised for a whole probation without an alarm holds no longer.

        Until the tests are armed, no alarm can come, and so there is nothing to wait for.
        """
        held, settings = self._held, self._settings
        newest = now - settings.clearance * self._clears
        if not self._armed:
            count = len(held)
        elif len(held) > settings.probation:
            count = _CLEARED_AT_ONCE
        elif (raised and self._clears) or held[0].index > newest - _CLEARED_AT_ONCE:
            return
        else:
            count = sum(sample.index <= newest for sample in held)
        self._membership.train(*held[:count])
        self._window.fresh += held[:count]
        del held[:count]

    def _review(self, base: Version) -> Alarm | None:
        """Cleared samples show what is usual."""
        window, measure, membership = self._window, self._measure, self._membership
        window.score()
        errors = measure.errors(window.base, window.y)
        self._usual = mean(measure, errors)
        membership.dependence = window.dependence(
            measure.calibrate(window.base, window.y, base.loss or 0.0)
        )
        if "novel" in self._settings.without:
            return None
        # A short stretch of a slow stream shows one way of running, not what is usual. And a model
        # that explains nothing has no concept to lose.
        enough = window.ripe or len(errors) >= MIN_SAMPLES * window.dependence(window.y)
        self._armed = enough and window.useful(errors)
        if not self._armed:
            self._sums = {}
        self._note_familiar(window.x[: len(errors) // 2], base.model.scaling)
        return None if window.young(base) else self._outdone(errors)

    def _outdone(self, errors: Array) -> Alarm | None:
        """`errors` are the cluster's model's. The live one is compared on their newer half.

        It starts from the cluster's in each round, so on a device that is far outvoted it never
        explains anything. So where many labels differ from a constant, it need only be better.
        """
        window, measure, half = self._window, self._measure, slice(len(errors) // 2, None)
        own, familiar = measure.errors(window.own, window.y)[half], self._familiar(window.x[half])
        varied = np.count_nonzero(measure.unaided(window.y[half])) >= MIN_SAMPLES
        if not (window.ripe and familiar.sum() >= MIN_SAMPLES and (varied or window.useful(own))):
            return None
        errors, expected = errors[half][familiar], mean(measure, own[familiar])
        expected = max(expected, measure.least(window.y))
        if window.against(errors, expected) > self._settings.threshold * window.dependence(errors):
            return Alarm(self._why("own model", errors, expected), [], window)
        return None

    def _why(self, test: str, errors: Array, expected: float) -> Reason:
        values = {
            "loss": mean(self._measure, errors),
            "expected": expected,
            "samples": len(errors),
        }
        return reason(test, values)
