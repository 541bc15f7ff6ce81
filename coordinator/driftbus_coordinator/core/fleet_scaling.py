"""The fleet's scaling and each cluster's, from the masked sums "scaling", of inputs, and "target".

One is renewed when a fifth of its members' rows have doubled or their spreads have grown by half,
and at once while its bounds are on the move. The fleet's is also when all rows have grown by half.
`scaling_sum.py` has the numbers, and `scaling_bounds.py` their limits.
"""

import math
from collections.abc import Sequence

import numpy as np

from driftbus_coordinator.aggregation.scaling_bounds import next_bounds
from driftbus_coordinator.core import sum_history
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    SCALING,
    SCALING_POOLS,
    ScalingPool,
    ScalingRecord,
    ScalingSum,
)
from driftbus_coordinator.core.sum_news import SumNews
from driftbus_coordinator.core.summation import Group, OpenedSum
from driftbus_shared import scaling, scaling_sum
from driftbus_shared.masked_sums import MIN_MEMBERS, Kind, Recipe, Subject
from driftbus_shared.scaling_sum import Bounds, Terms, Votes
from driftbus_shared.spec import MIN_SAMPLES, Scaling
from driftbus_shared.sums import LARGEST, Sums

_SUMS_KEPT = 32
_INHERITED_ROWS = 1000
"""The scaling of clusters that were there before any sum counts as a device, and fades once the
fleet has had so many rows."""
_SHRUNK = 0.75


class FleetScaling:
    def __init__(self, fleet: Fleet, news: SumNews) -> None:
        self._fleet, self._news = fleet, news
        self._columns = scaling.columns_by_kind(fleet.spec)
        self._few_devices = fleet.few_devices()

    def announce_size(self) -> None:
        """Founders must hear at once that the fleet has become large enough to hide them."""
        if self._columns and self._few_devices != self._fleet.few_devices():
            self._few_devices = not self._few_devices
            self._fleet.publish_catalog()

    @property
    def kinds(self) -> list[Kind]:
        return list(self._columns)

    def plan(self, subject: Subject, groups: Sequence[Group]) -> Recipe | None:
        fleet, pool = self._fleet, self._pool(subject)
        if not (groups := sum_history.ready(groups)):
            return None
        alone = len(groups[0].members) == 1
        if subject.cluster and not alone and self._would_single_out(subject):
            return None
        lone_target = subject == Subject("scaling") and not alone and self._few_have_labels()
        columns = self._columns[subject.kind] + self._columns.get("target", ()) * lone_target
        members = [samples for group in groups for samples in group.members.values()]
        changed = sum(2 * samples.new >= samples.total for samples in members)
        if not (
            pool.unsettled
            or pool.layout != fleet.layout
            or (lone_target and not fleet.scaling)
            or 5 * changed > len(members)
            or (subject.cluster and self._borrower_left(subject, pool))
            or (changed and not set(columns) <= pool.bounds.keys())
            or sum_history.outdated(fleet, pool.history, groups, 1 if subject.cluster else 0.5)
        ):
            return None
        # A lone device's figures can be seen, so they are bounded here.
        bounds = scaling_sum.unbounded(np.zeros(len(columns))) if alone else _bounds(pool, columns)
        return scaling_sum.recipe(Terms(bounds=bounds, lone_target=lone_target))

    def take(self, subject: Subject, recipe: Recipe, sums: Sequence[OpenedSum]) -> None:
        fleet, pool, terms = self._fleet, self._pool(subject), recipe.read(Terms)
        if subject.cluster and len(fleet.state.clusters) == 1:
            return
        columns = self._columns[subject.kind] + self._columns.get("target", ()) * terms.lone_target
        opened = [scaling_sum.opened(columns, one.exact, terms.bounds) for one in sums]
        new = [
            ScalingSum(members=[*one.members], current=[*one.members], rows=one.total, sums=figures)
            for one, (figures, _) in zip(sums, opened, strict=True)
        ]
        if cluster := fleet.resolve(subject.cluster):  # A borrower counts only until the next sum.
            for one in new:
                one.current = [name for name in one.members if name in cluster.members]
        known = {name for one in pool.history for name in one.members}
        pool = pool.model_copy(
            update={
                "layout": fleet.layout,
                "history": sum_history.extended(fleet, pool.history, new, _SUMS_KEPT),
                "inherited": pool.inherited if pool.history else self._inherited(subject),
            }
        )
        if recipe.alone:
            if any(one.members[0] not in known for one in new):  # Of two, neither is the odd one.
                pool.bounds = {}
            pool = self._settled_alone(pool, columns)
        else:
            pool = _renewed(pool, columns, Votes(*np.sum([v for _, v in opened], 0)), len(new))
        fleet.put(SCALING_POOLS, str(subject), pool)
        self._publish(subject.cluster)

    def _pool(self, subject: Subject) -> ScalingPool:
        """A cluster's starts with the fleet's figures and bounds.

        Without clusters a spec may change in any way, so its names may mean other things.
        """
        fleet = self._fleet
        pool = fleet.records(SCALING_POOLS).get(str(subject))
        if pool and (pool.layout == fleet.layout or fleet.state.clusters):
            return pool
        if subject.cluster:
            whole = self._pool(Subject(subject.kind))
            return ScalingPool(layout=fleet.layout, pooled=whole.pooled, bounds=whole.bounds)
        return ScalingPool(layout=fleet.layout, pooled=Sums.of((), []))

    def _borrower_left(self, subject: Subject, pool: ScalingPool) -> bool:
        """It was in the last sum, and has found that its inputs are not this cluster's."""
        holders = self._news.by_subject.get(subject, {})
        borrowers = (n for one in pool.history[-1:] for n in one.members if n not in one.current)
        return any(name not in holders for name in borrowers)

    def _would_single_out(self, subject: Subject) -> bool:
        """Whether the fleet's sum less the clusters' would be one device's. The smallest of those
        clusters then goes without, and if it has had a sum already, so do those that have not."""
        known, clusters = self._news.by_subject, self._fleet.state.clusters
        sizes = [(len(known.get(Subject(subject.kind, c), ())), c) for c in clusters]
        summed = [(size, cluster) for size, cluster in sizes if size >= MIN_MEMBERS]
        rest = len(known.get(Subject(subject.kind), ())) - sum(size for size, _ in summed)
        if rest != 1 or not summed:
            return False
        smallest, has = min(summed)[1], self._fleet.summed_scaling
        return subject.cluster == smallest or bool(has(smallest) and not has(subject.cluster))

    def _few_have_labels(self) -> bool:
        labelled = self._news.by_subject.get(Subject("target"), {})
        if len(labelled) > 2 * MIN_MEMBERS:
            return False
        own = self._news.holders(Subject("target")).values()
        few = sum(samples.total > 1 for samples in own) < MIN_MEMBERS
        return few and any(samples.total >= MIN_SAMPLES for samples in own)

    def _inherited(self, subject: Subject) -> Sums | None:
        fleet = self._fleet
        if subject.cluster or fleet.scaling or fleet.spec.model.scaling == "off":
            return None
        clusters = fleet.state.clusters.values()
        each = [scaling.moments_of(fleet.spec, cluster.model.scaling, 1) for cluster in clusters]
        return sum(each[1:], each[0]).at_most(1) if each else None

    def _settled_alone(self, pool: ScalingPool, columns: tuple[str, ...]) -> ScalingPool:
        for _ in range(_SUMS_KEPT):
            bounds = _bounds(pool, columns)
            votes = [scaling_sum.bounded(s.sums.select(columns), bounds)[1] for s in pool.history]
            if not (pool := _renewed(pool, columns, Votes(*np.sum(votes, 0)), 0)).unsettled:
                break
        return pool

    def _publish(self, cluster: int) -> None:
        """A change that is not worth a model's conversion is not made."""
        fleet, columns = self._fleet, scaling.columns(self._fleet.spec)
        pooled = Sums.of(columns, [])
        for kind in reversed(self._columns):
            own = self._pool(Subject(kind, cluster)).pooled
            pooled += own.select(columns).weighted(pooled.count == 0)
        inputs = self._pool(Subject("scaling", cluster))
        has_target = not fleet.spec.data.scales_target or pooled.count[-1] > 0
        if not (inputs.history and inputs.layout == fleet.layout and has_target):
            return
        wanted = scaling.scaling_for(fleet.spec, pooled)
        if (old := fleet.summed_scaling(cluster)) is None or scaling.outdated(old, wanted):
            fleet.put(SCALING, str(cluster), ScalingRecord(layout=fleet.layout, scaling=wanted))
            if not fleet.state.clusters:
                fleet.publish_catalog()
            self._call_early_rounds()

    def _call_early_rounds(self) -> None:
        """A model takes up a scaling only in a round. Members of a curated cluster can wait for
        the next one, since they also serve models of their own."""
        fleet, spec = self._fleet, self._fleet.spec
        if spec.rescales and not (spec.masks_weights or spec.policy.traits.curated):
            for one in fleet.state.clusters.values():
                if _too_narrow(one.model.scaling, fleet.followed_scaling(one)):
                    one.requested = fleet.now


def _too_narrow(held: Scaling, wanted: Scaling | None) -> bool:
    """Whether a model hides an input that has begun to move, or sees little of a column's range."""
    if wanted is None:
        return False
    old, new = (np.array([*one.scale, one.target_scale]) for one in (held, wanted))
    return bool(((new < LARGEST) & ((old >= LARGEST) | (new > 2 * old))).any())


def _bounds(pool: ScalingPool, columns: tuple[str, ...]) -> Bounds:
    endless = (math.inf,) * 3
    reach, widest, wide = np.transpose([pool.bounds.get(name, endless) for name in columns])
    return Bounds(centre=pool.pooled.select(columns).mean, reach=reach, widest=widest, wide=wide)


def _renewed(pool: ScalingPool, columns: tuple[str, ...], votes: Votes, held: int) -> ScalingPool:
    """The members of the `held` newest sums have kept to the bounds. The others are held here."""
    before, was = _bounds(pool, columns), pool.pooled.select(columns)
    pooled, older = Sums.of(columns, []), pool.history[: len(pool.history) - held]
    for one in pool.history[len(older) :]:
        pooled += one.sums.select(columns)
    rows = sum(one.rows for one in pool.history)
    weighted = [(one.sums, one.share) for one in older]
    if pool.inherited:
        weighted.append((pool.inherited, min(_INHERITED_ROWS / rows, 1) ** 2))
    for sums, share in weighted:
        sums = sums.select(columns)
        as_group = before.model_copy(update={"widest": before.unit})
        bounds = before if sums.count.max() <= 1 else as_group
        pooled += scaling_sum.bounded(sums, bounds)[0].weighted(share * sums.count)
    pooled += was.weighted(pooled.count == 0)
    bounds, widened, narrowed = next_bounds(pooled, before, votes)
    shrinking = (pooled.variance < _SHRUNK**2 * was.variance) & (votes.beyond > 0)
    limits = np.transpose([bounds.reach, bounds.widest, bounds.wide]).tolist()
    return pool.model_copy(
        update={
            "pooled": pooled + pool.pooled.weighted(~np.isin(pool.pooled.columns, columns)),
            "bounds": {c: own for c, own in zip(columns, limits, strict=True) if own[0] < math.inf},
            "unsettled": bool((widened | shrinking | (narrowed & (not pool.unsettled))).any()),
        }
    )
