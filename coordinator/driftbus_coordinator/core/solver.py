"""Each cluster's shared model: when its next generation is due, and solving it from the sums."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ROLLBACKS, SHARED, SUM_COUNTER
from driftbus_coordinator.core.sum_news import SumNews
from driftbus_coordinator.core.summation import Group, OpenedSum
from driftbus_shared import shared_model
from driftbus_shared.masked_sums import MIN_MEMBERS, Recipe, Subject, pack_terms
from driftbus_shared.noised_sum import NoisedSum
from driftbus_shared.spec import Scaling
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

_MEMORIES = 3
"""Earlier labels count for at most this many times those that the members remember. So a mature
cluster has a generation once nearly all that they remember is new."""
_LEAST_SHARE = 0.3
"""After a warm start or restarts, the members remember few labels. They refit a model only once
they have this share of those that it rests on."""
_NOISED_GROWTH = 0.15
"""A generation of noised sums is due when this share of their labels is new."""


class _Terms(shared_model.Recipe):
    follows: int
    """The serial of the shared model that it builds on, or 0."""


class _Arrivals(NamedTuple):
    """The `new` labels of a subject have come until `last`, `since` the end of the earlier ones."""

    new: int
    since: float
    last: float


class Solver:
    def __init__(self, fleet: Fleet, news: SumNews) -> None:
        self._fleet, self._news = fleet, news
        self._arrivals: dict[Subject, _Arrivals] = {}
        self._suspects: dict[Subject, str] = {}
        self._void = Tally(log, "a generation of a shared model is void")

    def plan(self, subject: Subject, groups: Sequence[Group]) -> Recipe | None:
        fleet, cluster, data = self._fleet, subject.cluster, self._fleet.spec.data
        if not fleet.spec.has_shared_models or (not cluster and fleet.state.clusters):
            return None
        groups = [group for group in groups if group.new >= shared_model.fewest_labels(data)]
        new, record = sum(group.new for group in groups), fleet.records(SHARED).get(str(cluster))
        previous, total = fleet.shared_model(cluster), sum(group.total for group in groups)
        if previous and total < min(_LEAST_SHARE * previous.labels, shared_model.MEMORY):
            return None
        earlier = min(record.labels if record else 0, _MEMORIES * total)
        due = shared_model.due(data, new, earlier + new, idle=self._idle(subject))
        if not (due and (scaling := self._scaling(cluster))):
            return None
        last_group = fleet.records(SUM_COUNTER).get("group", {"last": 0})["last"]
        seed, fewest = fleet.state.epoch << 53 | last_group, min(group.new for group in groups)
        recipe = shared_model.make_recipe(fleet.spec, previous, scaling, seed, fewest)
        if rollback := fleet.records(ROLLBACKS).get(str(cluster)):
            recipe = recipe.model_copy(update={"rolled_back": rollback["version"]})
        return Recipe(
            length=recipe.length,
            bits=32,
            bound=shared_model.LARGEST_NUMBER,
            least_new=recipe.new_labels,
            terms=pack_terms(_Terms(**dict(recipe), follows=self._serial(cluster))),
        )

    def take(self, subject: Subject, recipe: Recipe, sums: Sequence[OpenedSum]) -> None:
        """Sums on a model that a rollback or a merge has replaced meanwhile are dropped."""
        fleet, terms = self._fleet, recipe.read(_Terms)
        cluster = subject.cluster or min(fleet.state.clusters, default=0)
        self._reset_arrivals(subject)
        if terms.follows != self._serial(cluster):
            return
        # A sum starts with its count of labels. With a wrong mask in it, that is random.
        sound = [one.numbers for one in sums if one.numbers[0] <= one.total + 1]
        sound = [numbers for numbers in sound if shared_model.possible(terms, numbers)]
        self._size_groups(subject, sums, len(sound))
        if model := shared_model.solve(terms, sound):
            record = fleet.records(SHARED).get(str(cluster))
            labels = (record.labels if record else 0) + sum(one.new for one in sums)
            fleet.set_shared(cluster, model, labels)
        else:
            self._void.add("unusable", f"cluster {cluster}: a member's part was damaged")

    def _size_groups(self, subject: Subject, sums: Sequence[OpenedSum], sound: int) -> None:
        """If no sum was `sound`, smaller groups leave fewer in the company of a broken member.

        A group that is too small to halve leaves out each member in turn. Once that helps, the
        member is let in again, and is the first to be left out next time.
        """
        self._news.left_out.pop(subject, None)
        if sound == len(sums):
            self._news.group_sizes.pop(subject, None)
        elif not sound:
            largest = max(len(one.members) for one in sums)
            self._news.group_sizes[subject] = max(largest // 2, MIN_MEMBERS)
            members = sorted(name for one in sums for name in one.members)
            if len(members) < 2 * MIN_MEMBERS:
                last = self._suspects.get(subject, "")
                suspect = next((name for name in members if name >= last), members[0])
                self._news.left_out[subject] = self._suspects[subject] = suspect

    def _serial(self, cluster: int) -> int:
        record = self._fleet.records(SHARED).get(str(cluster))
        return record.serial if record else 0

    def _scaling(self, cluster: int) -> Scaling | None:
        live = self._fleet.state.clusters.get(cluster)
        other = live.model.scaling if live else self._fleet.spec.model.fixed
        return self._fleet.scaling or other

    def _reset_arrivals(self, subject: Subject) -> None:
        if seen := self._arrivals.get(subject):
            self._arrivals[subject] = _Arrivals(0, seen.last, seen.last)

    def _idle(self, subject: Subject) -> bool:
        """Whether no label has come for twice as long as they had been coming.

        Members of a mature cluster tell their news seldom, so a fixed time would not do.
        """
        fleet, now = self._fleet, self._fleet.now
        new = sum(samples.new for samples in self._news.by_subject.get(subject, {}).values())
        seen = self._arrivals.get(subject)
        if seen is None or seen.new != new or seen.last > now:
            seen = self._arrivals[subject] = _Arrivals(new, seen.since if seen else now, now)
        return not fleet.lately(seen.last) and now - seen.last > 2 * (seen.last - seen.since)


class NoisedSolver(Solver):
    """Under a privacy budget. Each part has all that its device has ever noised, so a generation
    builds on no earlier one."""

    def __init__(self, fleet: Fleet, news: SumNews) -> None:
        super().__init__(fleet, news)
        self._sum = NoisedSum(fleet.spec)

    def plan(self, subject: Subject, groups: Sequence[Group]) -> Recipe | None:
        new, total = sum(group.new for group in groups), sum(group.total for group in groups)
        due = new >= _NOISED_GROWTH * total or self._idle(subject)
        return self._sum.recipe if due and self._enough(total) else None

    def take(self, subject: Subject, recipe: Recipe, sums: Sequence[OpenedSum]) -> None:
        self._reset_arrivals(subject)
        if recipe.terms != self._sum.name:  # The ranges or the budget have changed meanwhile.
            return
        sound = [one for one in sums if self._sum.possible(one.numbers, one.total)]
        self._size_groups(subject, sums, len(sound))
        if not sound:
            self._void.add("unusable", "a member's noised part was damaged")
        elif self._enough(labels := sum(one.total for one in sound)):
            model = self._sum.solve([one.numbers for one in sound], labels)
            self._fleet.set_shared(0, model, labels)

    def _enough(self, labels: int) -> bool:
        """The few devices that are online must not replace a model of many. A model that was not
        solved under these terms holds nothing up."""
        previous = self._fleet.shared_model(0)
        if not previous or previous.scaling != self._sum.scaling:
            return True
        return labels >= _LEAST_SHARE * previous.labels
