"""Which cluster a device belongs in. It is a member under a `DriftMonitor`, or in `Probation`.

docs/guarded.md gives the principle, and `evidence` the one statistic that all decisions rest on.
"""

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership
from driftbus_agent.policies.guarded.decisions.drift_monitor import Alarm, DriftMonitor
from driftbus_agent.policies.guarded.decisions.probation import Found, Join, Probation
from driftbus_shared.model import Array


class Decisions:
    def __init__(self, membership: Membership) -> None:
        membership.follows_library = True
        self._membership = membership
        self._phase: DriftMonitor | Probation
        self._ranking: list[int] = []
        self._turn = 0
        self._begin_probation(None)

    def follow(self) -> None:
        """Take up what has changed: a new version, another library, or another cluster."""
        is_member = self._membership.base is not None
        if is_member and isinstance(self._phase, Probation):
            held = self._verdict.samples if isinstance(self._verdict, Join) else []
            won = isinstance(self._verdict, Found) and self._phase.window.ripe
            self._phase = DriftMonitor(self._membership, held, self._phase.window if won else None)
        elif not is_member and isinstance(self._phase, DriftMonitor):
            self._begin_probation(None)
        self._membership.watched = self._to_watch()

    def learn(self, sample: Sample, output: Array | None) -> None:
        """`output` is that of the cluster's model as last received, if the device is in one."""
        phase, base = self._phase, self._membership.base
        if isinstance(phase, Probation):
            phase.add(sample)
            self._probe(phase, sample.index)
        elif base and output is not None and (alarm := phase.update(sample, base, output)):
            self._leave(alarm, sample.index)

    def reconsider(self, index: int) -> None:
        """The second look before a founding needs no new sample."""
        if isinstance(self._phase, Probation):
            self._probe(self._phase, index)

    def _leave(self, alarm: Alarm, index: int) -> None:
        """After a change the live model knows the wrong concept, so a fresh one takes its place."""
        membership = self._membership
        membership.alarm(index, alarm.reason)
        if alarm.window is None:
            membership.start_over()
        membership.refresh()
        self._begin_probation(alarm)

    def _begin_probation(self, alarm: Alarm | None) -> None:
        self._phase = Probation(self._membership, alarm)
        self._verdict: Join | Found | None = None
        self._fetched = False

    def _probe(self, probation: Probation, index: int) -> None:
        """Founding takes two reviews in a row, the second with freshly fetched models."""
        membership = self._membership
        second_look = self._fetched and membership.can_found
        if not (probation.due or second_look):
            return
        verdict = probation.review()
        if probation.ranking != self._ranking:
            self._ranking = probation.ranking
            membership.cache.revision += 1
        self._fetched = isinstance(verdict, Found)
        if verdict is None:
            return
        if self._fetched and not second_look:
            if not membership.waiting:
                membership.refresh()
            return
        if self._verdict is None:
            membership.stable(index, verdict.reason)
        self._verdict = verdict
        if isinstance(verdict, Found):
            membership.found(index, verdict.reason, verdict.best, verdict.loss)
        else:
            membership.join(verdict.cluster, index, verdict.reason)

    def _to_watch(self) -> list[int]:
        """The other clusters that did best, with one place left for the rest to take in turn."""
        membership = self._membership
        places = membership.spec.policy.guarded.watched
        others = [cluster for cluster in membership.cache.models if cluster != membership.cluster]
        if len(others) <= places or not places:
            return others[:places]
        rank = {cluster: place for place, cluster in enumerate(self._ranking)}
        others.sort(key=lambda cluster: (rank.get(cluster, len(rank)), cluster))
        rest = sorted(others[places - 1 :])
        self._turn = next((cluster for cluster in rest if cluster > self._turn), rest[0])
        return [*sorted(others[: places - 1]), self._turn]
