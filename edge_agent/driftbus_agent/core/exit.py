"""The one way out of the device: each figure computed from readings is rounded or withheld here.

`Outbox.make` passes every message's fields through `Exit.release`, so its callers give exact
values. The tables list every numeric field that a device sends, and a test fails for one that
is in none. docs/privacy.md says what can still be inferred.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from driftbus_agent.core.recent_loss import RecentLoss
from driftbus_shared import messages as m
from driftbus_shared import privacy
from driftbus_shared.findings import Finding
from driftbus_shared.masked_sums import Recipe
from driftbus_shared.masks import Random
from driftbus_shared.model import Array, Model
from driftbus_shared.noised_sum import SUBJECT
from driftbus_shared.spec import MIN_SAMPLES, Task
from driftbus_shared.sums import Sums

ROUNDED = {
    "Heartbeat": {"loss"},
    "Found": {"loss"},
    "Score": {"loss"},
    "Period": {"loss", "baseline"},
    "Reason": {"values"},
    "Finding": {"size", "percent", "degrees", "pattern"},
    "Curve": {"values"},
}
"""By the class that declares them."""

UNCHANGED = {
    # Identifiers, counts and times, which do not depend on the readings' values.
    "Message": {"epoch"},
    "Up": {"boot", "seq"},
    "Hello": {"stream", "cluster", "layout"},
    "Rewind": {"index", "spent"},
    "Heartbeat": {"cluster", "version", "catalog", "borrowed", "offered", "uncounted"}
    | {"rows", "rejected", "failed", "fleet_normal", "verdicts", "numbers"},
    "Report": {"index", "at", "ago"},
    "Errors": {"scored", "ago"},
    "Period": {"labels", "ago"},
    "Join": {"cluster"},
    "Found": {"tested", "best"},
    "Fetch": {"held", "only"},
    "FetchShared": {"cluster"},
    "Request": {"cluster", "version"},
    "Abstain": {"cluster", "round"},
    "Span": {"first", "last", "count"},
    "Score": {"cluster", "version", "count"},
    "Curve": {"first", "last"},
    "EvidencePart": {"fetch", "start", "size", "rows"},
    "News": {"key"},
    "LatestPart": {"group"},
    "Subject": {"cluster"},
    "Samples": {"new", "total"},
    "GroupAnswer": {"group"},
    "Reveal": {"part", "seed"},
    "Decline": {"copy_number"},
    # Masked, so each `Summand` rounds its still columns beforehand, as in `release_statistics`.
    "Part": {"part", "numbers"},
    "Moment": {"index", "time", "ago"},
    # Rounding these afterwards would not help: `Trainer` trains them under a public scaling.
    "Update": {"cluster", "round", "base", "delta"},
    "Model": {"weights"},
    "Scaling": {"mean", "scale", "target_mean", "target_scale", "limit"},
    "Health": {"fleet_normal", "verdicts"},
}

SHARED_BY_CHOICE = {"EvidencePart": {"readings"}}
"""Exact, and withheld unless the device's own configuration has `evidence.share`."""

Permitted: TypeAlias = Mapping[type[m.Up], set[str]]
"""The messages that may leave, each with the fields that it may have. It lists what is allowed, so
a new message or field stays on the device until it is entered."""

WHILE_WITHHOLDING: Permitted = {
    m.Hello: {"stream", "release", "layout", "withholding"},
    m.Heartbeat: {"catalog", "fleet_normal", "verdicts", "numbers", "withholding"},
    m.Offline: set(),
}
"""That the device is there, and the serials of what the coordinator has sent it."""

UNDER_A_BUDGET: Permitted = {
    # Counts, and the steps of the noised sum.
    m.Hello: WHILE_WITHHOLDING[m.Hello] | {"rewind"},
    m.Heartbeat: WHILE_WITHHOLDING[m.Heartbeat] | {"rows", "rejected", "failed", "congested"},
    m.Offline: set(),
    m.FetchShared: {"cluster"},
    m.News: {"key", "news", "parts"},
    m.Part: {"subject", "group", "part", "samples", "numbers"},
    m.Reveal: {"subject", "group", "part", "samples", "seed"},
    m.Decline: {"subject", "group", "reason", "copy_number"},
    # Outside the guarantee, as docs/privacy.md says.
    m.Health: {"findings", "notes", "signs", "unjudged", "idle"}
    | {"after", "more", "fleet_normal", "verdicts"},
    m.EvidencePart: {"fetch", "start", "readings", "size", "rows", "withheld"},
}


class Exit:
    """Give every label to `recent`. While a regression's labels stand still, any loss on them is
    their distance from a model's answer, so it is withheld."""

    def __init__(self, task: Task | None, circular: bool = False) -> None:
        self.recent = RecentLoss(task, circular)
        self.shares_evidence = False
        self.permitted: Permitted | None = None
        """None is everything."""
        self.blank: Model | None = None
        """Under `privacy.mask_weights`, the untrained model that leaves in place of any other."""
        self._regression = task == "regression"

    def permits(self, kind: type[m.Up], fields: Mapping[str, Any]) -> bool:
        if self.permitted is None:
            return True
        other_sum = kind in (m.Part, m.Reveal) and fields["subject"] != SUBJECT
        return kind in self.permitted and not other_sum

    def release(
        self, kind: type[m.Up], fields: Mapping[str, Any], scored_on: Array | None = None
    ) -> dict[str, Any]:
        """The fields as they may be sent. Losses rest on `scored_on`, or on the recent labels."""
        if self.permitted and (names := self.permitted.get(kind)) is not None:
            fields = {name: value for name, value in fields.items() if name in names}
        if fields.get("readings") is not None and not self.shares_evidence:
            return {"fetch": fields["fetch"], "start": fields["start"], "withheld": "not_shared"}
        if fields.get("notes") and not self.shares_evidence:
            fields = {**fields, "notes": list(map(_without_value, fields["notes"]))}
        if self.blank and kind is m.Update:
            raise ValueError("under privacy.mask_weights, no update leaves unmasked")
        if self.blank and "model" in fields:
            fields = {**fields, "model": self.blank}
        if scored_on is not None:
            withhold = self._regression and privacy.labels_still(scored_on)
        else:  # A heartbeat's loss already leaves out the labels that stood still.
            withhold = self.recent.labels_still and kind is not m.Heartbeat
        return {name: _released(name, value, withhold) for name, value in fields.items()}


def release_statistics(
    exact: Sequence[Sums], recipe: Recipe, random: Random
) -> tuple[list[Sums], float]:
    """Means and spreads as they may go into a masked sum, and the device's secret weight in it.

    They are blurred even so, since the other members' figures may be known, or be missing.
    """
    if recipe.alone:
        return [privacy.blur_sums(one.weighted(one.count >= MIN_SAMPLES)) for one in exact], 1.0
    noise = np.random.default_rng(list(random(16)))
    return [privacy.blur_sums(one, noise) for one in exact], noise.uniform(0.5, 1.5)


def _without_value(note: Finding) -> Finding:
    """A category's new value is a cell, and may be any text that got into its column."""
    return note.model_copy(update={"value": ""}) if note.value else note


def _released(name: str, value: Any, withhold: bool) -> Any:
    match name, value:
        case _, m.Reason():
            figures = {key: privacy.coarse(figure) for key, figure in value.values.items()}
            finite = {key: figure for key, figure in figures.items() if math.isfinite(figure)}
            return m.Reason(test=value.test, values={} if withhold else finite)
        case _, m.Score():
            loss = _released("loss", value.loss, withhold)
            return None if loss is None else value._replace(loss=loss)
        case _, m.Period(labels, loss, baseline, ago):  # Whole blocks of `recent`, none still.
            return m.Period(labels, privacy.coarse(loss), privacy.coarse(baseline), ago)
        case _, Finding():
            return privacy.coarse_finding(value)
        case "loss", _ if value is not None:
            return privacy.coarse(value) if value <= m.MAX_LOSS and not withhold else None
        case _, [m.Score() | m.Period() | Finding(), *_]:
            items = (_released(name, item, withhold) for item in value)
            return [item for item in items if item is not None]
    return value
