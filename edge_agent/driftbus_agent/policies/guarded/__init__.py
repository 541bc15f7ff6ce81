"""`guarded`: watch frozen models, share only cleared samples, and serve a mixture.

docs/guarded.md explains the policy. This file is its state machine: a device is either a member,
under a `Watch`, or in `Probation`.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, cast


from driftbus_agent.member import Member
from driftbus_agent.policies.guarded.echo import echo_for
from driftbus_agent.policies.guarded.evidence import evidence_for
from driftbus_agent.policies.guarded.experts import Experts
from driftbus_agent.policies.guarded.probation import Origin, Probation, Verdict
from driftbus_agent.policies.guarded.watch import Alarm, Watch
from driftbus_agent.samples import Sample
from driftbus_shared.model import Array


class _Memo(NamedTuple):
    roster: object
    outputs: Array
    blend: Array
    note: tuple[float, ...]


class Guarded:
    def __init__(self, member: Member) -> None:
        member.follows_library = True
        self._member = member
        self._settings = settings = member.spec.policy.guarded
        self._evidence = evidence_for(member.spec.data.task)
        self._experts = Experts(member, self._evidence)
        self._echo = None if "last-label" in settings.without else echo_for(member.spec.data.task)
        self._guards = "clearance" not in settings.without
        self._held: deque[tuple[Sample, float]] = deque(maxlen=settings.probation)
        self._phase: Watch | Probation = Probation(member, self._evidence, None, None)
        self._cluster: int | None = None
        self._revision = -1
        self._verdict: Verdict | None = None
        self._fresh = self._announced = False

    def predict(self, x: Array) -> tuple[Array, object]:
        if self._member.library.revision != self._revision:
            self._catch_up()
        outputs = self._experts.outputs(x)
        served = blend = self._experts.blend(outputs)
        note: tuple[float, ...] = ()
        if self._echo:
            served, note = self._echo.correct(blend)
        return served, _Memo(self._experts.roster, outputs, blend, note)

    def learn(self, sample: Sample, memo: object) -> None:
        if self._member.library.revision != self._revision:
            self._catch_up()
        experts, phase = self._experts, self._phase
        roster, outputs, blend, note = cast(_Memo, memo)
        if roster is not experts.roster:  # The label is late, and other models are seated now.
            outputs = experts.outputs(sample.x)
        if self._echo:
            self._echo.learn(blend, note, sample.y)
        if isinstance(phase, Watch):
            surprises = self._evidence.surprises(outputs, sample.y, phase.expected)
            experts.learn(sample, outputs, blend, surprises)
            self._watch(phase, sample, self._evidence.residual(outputs[0], sample.y), surprises)
        else:
            experts.learn(sample, outputs, blend, None)
            phase.add(sample, outputs[experts.frozen_own].copy())
            self._probe(phase, sample.position)

    def _watch(self, watch: Watch, sample: Sample, residual: float, surprises: list[float]) -> None:
        member, held = self._member, self._held
        held.append((sample, residual))
        if alarm := watch.update(residual, surprises):
            self._leave(watch, sample.position, alarm)
            return
        member.holding = self._guards and watch.raised
        if not member.holding:
            while len(held) > self._guards * self._settings.clearance:
                sample, residual = held.popleft()
                watch.cleared(residual)
                member.learn(sample)

    def _leave(self, watch: Watch, index: int, alarm: Alarm) -> None:
        member = self._member
        origin = Origin.of(member)
        member.alarm(index, alarm.reason)
        member.start_over()
        member.refresh()
        suspects = [sample for sample, _ in self._held][
            -min(alarm.age, self._settings.probation // 4) :
        ]
        self._begin_probation(Probation(member, self._evidence, origin, watch.dependence), suspects)
        self._catch_up()

    def _begin_probation(self, probation: Probation, samples: Sequence[Sample]) -> None:
        self._phase, self._cluster, self._verdict = probation, None, None
        self._fresh = self._announced = self._member.holding = False
        self._held.clear()
        for sample in samples:
            probation.add(sample, None)

    def _probe(self, probation: Probation, index: int) -> None:
        """Founding takes two reviews in a row, the second with freshly fetched models."""
        member = self._member
        second_look = self._fresh and member.can_found
        if not (probation.due or second_look):
            return
        verdict = probation.review()
        self._experts.seat(probation.ranking)
        self._fresh = False
        if verdict is None:
            return
        if verdict.found and not second_look:
            if not member.waiting:
                member.refresh()
                self._fresh = True
            return
        if not self._announced:
            member.stable(index, verdict.reason)
            self._announced = True
        self._verdict = verdict
        if verdict.found:
            member.found(index, verdict.reason, verdict.cluster, verdict.reason.values["own loss"])
            self._fresh = True
        elif verdict.cluster is not None:
            member.join(verdict.cluster, index, verdict.reason)
            self._catch_up()

    def _catch_up(self) -> None:
        """Follow what has changed: a new version, another library, or another cluster."""
        member, base = self._member, self._member.base
        self._revision = member.library.revision
        if member.cluster != self._cluster:
            if base is None:
                self._begin_probation(Probation(member, self._evidence, None, None), ())
            elif isinstance(self._phase, Probation):
                self._begin_watch(self._phase)
            self._cluster = member.cluster
        phase = self._phase
        self._experts.seat(phase.ranking if isinstance(phase, Probation) else None)
        if isinstance(phase, Watch) and base:
            phase.follow(base, [*member.watched, None])

    def _begin_watch(self, probation: Probation) -> None:
        """Hand the probation's samples to the new cluster, the newest only once they are cleared."""
        member, verdict = self._member, self._verdict
        assert member.base is not None
        residuals = verdict.residuals.tolist() if verdict else []
        self._phase = Watch(member.spec, self._evidence, member.base, residuals)
        if verdict and not verdict.found:
            pairs = list(zip(probation.samples[verdict.start :], residuals, strict=False))
            cleared = max(len(pairs) - self._settings.clearance, 0)
            for sample, _ in pairs[:cleared]:
                member.learn(sample)
            self._held.extend(pairs[cleared:])


policy = Guarded
