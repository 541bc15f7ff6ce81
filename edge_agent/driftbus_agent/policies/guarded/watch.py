"""The tests that a member runs on its cluster's frozen model. Each is a CUSUM of evidence.

- *known concept*: another cluster's model explains the labels better.
- *own model*: the device's personal model, frozen a while ago, explains them much better.
- *loss rose*: the model errs more than expected, by a little or by a lot.
- *bias*: in regression, it errs to one side.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftbus_agent.policies.guarded.calibration import dependence
from driftbus_agent.policies.guarded.evidence import Evidence
from driftbus_shared.messages import Reason, Version
from driftbus_shared.spec import FleetSpec

_HISTORY = 1024
_RECALIBRATE = 128
_RIVAL_SHARE = 0.72
"""Log-likelihoods of trained models are overconfident, so they count for less than error rates."""
_LARGEST_STEP = 3.5
_OWN_MARGIN = 0.12
_ALLOWANCE = 1.3
_BIAS = 0.8
_BIAS_CAP = 3.0
_RAISED = 0.25


class Alarm(NamedTuple):
    """The change most likely began `age` samples ago."""

    reason: Reason
    age: int


class Watch:
    """`level` is the loss that the device accepted when it joined, if it measured one."""

    def __init__(
        self, spec: FleetSpec, evidence: Evidence, base: Version, residuals: Sequence[float]
    ) -> None:
        settings = spec.policy.guarded
        self.raised = False
        self.dependence = 1.0
        self._evidence = evidence
        self._settings = settings
        self._signed = spec.data.task == "regression"
        self._history = deque(residuals, maxlen=_HISTORY)
        self._level = float(np.abs(residuals).mean()) if len(residuals) else None
        self._unmeasured = 0
        self._base = base
        self._rivals: tuple[int | None, ...] = ()
        self._margins: list[float] = []
        self._calibrate()
        self._own_tests = len(self._rises) + 2 * self._signed
        self._sums = [0.0] * self._own_tests
        self._recent: deque[list[float]] = deque(maxlen=settings.probation)
        self._losses: deque[float] = deque(maxlen=settings.probation)

    def follow(self, base: Version, rivals: Sequence[int | None]) -> None:
        """Take a new version, and the other models that are scored. None is the personal one."""
        self._base = base
        own = self._own_tests
        sums = dict(zip(self._rivals, self._sums[own:], strict=True))
        self._rivals = tuple(rivals)
        self._sums[own:] = [sums.get(rival, 0.0) for rival in rivals]
        margin = self._evidence.margin
        self._margins = [margin + _OWN_MARGIN if r is None else margin for r in rivals]
        self._calibrate()

    def cleared(self, residual: float) -> None:
        """A sample has turned out to belong to this concept, so it shows what is normal."""
        self._history.append(residual)
        self._unmeasured += 1
        if self._unmeasured >= min(_RECALIBRATE, len(self._history) // 2):
            self._calibrate()

    def update(self, residual: float, surprises: list[float]) -> Alarm | None:
        """`surprises` starts with that of the cluster's model, followed by the rivals'."""
        loss, own, weight = abs(residual), surprises[0], self._rival_weight
        steps = [
            slope * (loss if loss < cap else cap) + offset for slope, offset, cap in self._rises
        ]
        if self._signed:
            lean = max(-_BIAS_CAP, min((residual - self._centre) / self.expected, _BIAS_CAP))
            steps += [self._bias_weight * (side * lean - _BIAS / 2) for side in (1, -1)]
        for other, margin in zip(surprises[1:], self._margins, strict=False):
            lead = own - other
            steps.append(weight * ((lead if lead < _LARGEST_STEP else _LARGEST_STEP) - margin))
        sums = [t if (t := a + b) > 0 else 0.0 for a, b in zip(self._sums, steps, strict=True)]
        self._sums = sums
        self._recent.append(sums)
        self._losses.append(loss)
        highest = max(sums)
        self.raised = highest > _RAISED * self._settings.threshold
        return self._alarm(sums.index(highest)) if highest > self._settings.threshold else None

    def _alarm(self, test: int) -> Alarm:
        age = 0
        for sums in reversed(self._recent):
            if test >= len(sums) or not sums[test]:
                break
            age += 1
        observed = float(np.mean(list(self._losses)[-age:]))
        values = {"loss": observed, "expected": self.expected, "samples": age}
        values |= {"evidence": self._sums[test], "dependence": self.dependence}
        if test < self._own_tests:
            name = "loss rose" if test < len(self._rises) else "bias"
        elif (rival := self._rivals[test - self._own_tests]) is None:
            name = "own model"
        else:
            name, values["better cluster"] = "known concept", rival
        return Alarm(Reason(test=name, values=values), age)

    def _calibrate(self) -> None:
        """Expect the cluster's loss, or the device's own if that is higher but within reason."""
        self._unmeasured = 0
        residuals = np.array(self._history)
        sizes = np.abs(residuals)
        shared = self._base.loss
        unknown = self._base.model.scaling.target_scale if self._signed else 0.5
        prior = unknown if shared is None else shared
        own = float(sizes.sum() + 16 * prior) / (len(sizes) + 16)
        if shared is not None:
            own = max(shared, min(own, max(_ALLOWANCE * shared, self._level or 0.0)))
        self.expected = expected = max(own, 1e-6 * unknown)

        without = self._settings.without
        rises = self._evidence.rises(expected)
        leans = np.clip(residuals / expected, -_BIAS_CAP, _BIAS_CAP)
        self._centre = expected * float(leans.sum()) / (len(leans) + 64)
        bias_dependence = 1.0
        if "calibration" not in without:
            capped = np.minimum(sizes, rises[0].cap)
            self.dependence = dependence(capped, self._evidence.variance(expected))
            if self._signed:
                bias_dependence = dependence(leans, 1.5)
        novel = "novel" not in without
        weight = novel / self.dependence
        self._rises = [(slope * weight, offset * weight, cap) for slope, offset, cap in rises]
        self._bias_weight = novel * _BIAS / 1.5 / bias_dependence
        self.dependence = max(self.dependence, bias_dependence)
        self._rival_weight = ("known" not in without) * _RIVAL_SHARE / self.dependence
