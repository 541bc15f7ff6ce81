"""After an alarm, or a cold start: does a known cluster fit, or is this a new concept?

Patience is cheap. The mixture serves good predictions meanwhile, and the samples gathered here are
handed to the cluster that the device ends up in.
"""

from typing import NamedTuple

import numpy as np

from driftbus_agent.member import Member
from driftbus_agent.policies.guarded.calibration import dependence
from driftbus_agent.policies.guarded.evidence import Evidence
from driftbus_agent.samples import Sample
from driftbus_shared.messages import Reason
from driftbus_shared.model import Array

_FIRST_CLUSTER = 64
_FOUND_SHARE = 0.3
_FIT = 6.0
_CONTEST = 2.0
_LEAD = 8.0
_REHEARSALS = 1
_REACH = 1.75
_STRAYS = 0.2


class Origin(NamedTuple):
    """The cluster that the device has left, and the box of inputs in which it knew its model."""

    cluster: int
    low: Array
    high: Array

    @classmethod
    def of(cls, member: Member) -> "Origin | None":
        if member.base is None:
            return None
        scaling = member.base.model.scaling
        reach = _REACH * np.array(scaling.scale)
        seen = member.live.recent(member.spec.training.memory)[0]
        if member.spec.model.scaling != "off":
            seen = np.vstack([seen, scaling.mean - reach, scaling.mean + reach])
        return cls(member.base.cluster, seen.min(axis=0), seen.max(axis=0)) if len(seen) else None


class Verdict(NamedTuple):
    """Join `cluster`, or with `found` set, found one and keep `cluster` as the second choice.

    The samples from `start` on belong to the concept, and gave these `residuals` under its model.
    """

    cluster: int | None
    reason: Reason
    start: int
    residuals: Array
    found: bool = False


class Probation:
    """The member's live model is the challenger. It is judged frozen, on later samples."""

    def __init__(
        self, member: Member, evidence: Evidence, origin: Origin | None, dependence: float | None
    ) -> None:
        self.samples: list[Sample] = []
        self.ranking: list[int] = []
        self._member = member
        self._evidence = evidence
        self._origin = origin
        self._dependence = dependence
        self._settings = member.spec.policy.guarded
        self._outputs: list[Array] = []
        self._seen = 0
        self._next_review = 0

    @property
    def due(self) -> bool:
        return self._seen >= self._next_review and len(self._outputs) >= 4

    def add(self, sample: Sample, frozen_output: Array | None) -> None:
        """The output is missing only for the samples from before the alarm."""
        self._seen += 1
        self.samples.append(sample)
        self._member.learn(sample)
        if self._seen <= self._settings.probation:
            self._member.live.rehearse(_REHEARSALS)
        if frozen_output is not None:
            self._outputs.append(frozen_output)
        if len(self.samples) > 2 * self._settings.probation:  # The coordinator is out of reach.
            del self.samples[: self._settings.probation], self._outputs[: -len(self.samples)]

    def review(self) -> Verdict | None:
        member, evidence, settings = self._member, self._evidence, self._settings
        x = np.array([sample.x for sample in self.samples])
        y = np.array([sample.y for sample in self.samples])
        count = len(y)
        late = slice(-min(len(self._outputs), max(count // 2, 4)), None)
        frozen = np.array(self._outputs[late])
        own_residuals = evidence.residuals(frozen, y[late])
        floor = 1e-6 * member.live.learner.model().scaling.target_scale
        own_loss = max(float(np.abs(own_residuals).mean()), floor)
        spacing = self._spacing(own_residuals, own_loss)
        self._next_review = self._seen + int(min(max(16, count / 8, 2 * spacing), 150))

        known = list(member.library.models.values())
        if not known:
            reason = Reason(test="first cluster", values={"own loss": own_loss, "samples": count})
            ready = count >= _FIRST_CLUSTER
            return Verdict(None, reason, count, own_residuals, found=True) if ready else None

        outputs = member.backend.panel([version.model for version in known]).predict_many(x)
        residuals = evidence.residuals(outputs, y)
        usual = max(min(own_loss, float(np.abs(residuals[:, late]).mean(axis=1).min())), floor)
        surprises = evidence.all_surprises(outputs[:, late], y[late], usual)
        order = np.argsort(surprises.mean(axis=1), kind="stable").tolist()
        self.ranking = [known[k].cluster for k in order]
        leads = (
            surprises - evidence.all_surprises(frozen, y[late], usual) - evidence.margin
        ) / spacing
        best = order[0]
        lead, expected = float(leads[best].sum()), known[best].loss
        fit, start = self._fit(
            np.abs(residuals[best]), own_loss if expected is None else max(expected, floor)
        )
        values = {
            "best cluster": known[best].cluster,
            "its loss": float(np.abs(residuals[best, late]).mean()),
            "own loss": own_loss,
            "samples": count,
        } | ({} if expected is None else {"expected": expected})

        def join(test: str, k: int, start: int) -> Verdict:
            reason = Reason(test=test, values=values)
            return Verdict(known[k].cluster, reason, start, residuals[k, start:])

        if fit / spacing >= _FIT and lead < _CONTEST:
            return join("errs as expected", best, start)
        over = self._seen >= settings.probation
        if count >= _FOUND_SHARE * settings.probation and lead >= (_CONTEST if over else _LEAD):
            for k, version in enumerate(known):
                if self._only_inputs_moved(version.cluster, x[late], leads[k]):
                    return join("inputs moved", k, 0)
            reason = Reason(test="challenger won", values=values)
            return Verdict(known[best].cluster, reason, count, own_residuals, found=True)
        return join("probation over", best, count // 2) if over else None

    def _spacing(self, residuals: Array, loss: float) -> float:
        """Samples per independent sample: as known from before the alarm, or as seen since."""
        if "calibration" in self._settings.without:
            return 1.0
        cap = self._evidence.rises(loss)[0].cap
        since = dependence(np.clip(residuals, -cap, cap), self._evidence.variance(loss))
        return since if self._dependence is None else self._dependence

    def _fit(self, losses: Array, expected: float) -> tuple[float, int]:
        """The evidence against even a small rise, in the stretch up to now that has the most."""
        slope, offset, cap = self._evidence.rises(expected)[0]
        against = -np.cumsum((slope * np.minimum(losses, cap) + offset)[::-1])
        length = int(against.argmax()) + 1
        return float(against[length - 1]), len(losses) - length

    def _only_inputs_moved(self, cluster: int, x: Array, leads: Array) -> bool:
        """The old model fails only on inputs that are new to it, which it can simply learn."""
        origin = self._origin
        if origin is None or cluster != origin.cluster:
            return False
        inside = ((x >= origin.low) & (x <= origin.high)).all(axis=1)
        return bool(inside.mean() <= 1 - _STRAYS and leads[inside].sum() < _CONTEST)
