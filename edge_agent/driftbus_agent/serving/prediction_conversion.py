"""Carrying a prediction that waits for its label over to a migrated spec, by names."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from driftbus_agent.core.task import Prediction
from driftbus_agent.features.encoder import range_of
from driftbus_agent.features.history import clock_inputs
from driftbus_agent.monitor.monitor import Row
from driftbus_shared import angles, migration
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec, FleetSpec, ModelInput


class PredictionConversion:
    """From the spec with `old` data and the policy `old_policy`, which has no obstacles to `spec`.

    A column that was added counts as a failed sensor, so its stand-in teaches nothing. So does
    one that has become, or stopped being, a counter. A memo is the policy's own, and is let go when
    the policy or its outputs change.
    """

    def __init__(self, old: DataSpec, old_policy: str, spec: FleetSpec) -> None:
        self.old, self.old_policy = old, old_policy
        self._new = new = spec.data
        self._same_outputs = (old.task, old.classes) == (new.task, new.classes)
        self._relearns = migration.relearns_target(old, new)
        self._keeps_memo = (
            self._same_outputs and not self._relearns and old_policy == spec.policy.name
        )
        self._same_inputs = not migration.needed(old, new)
        self._needed = not (self._same_inputs and self._keeps_memo)
        self._old_layout, self._layout = old.layout, new.layout
        self._added = tuple(name for name in new.sources if name not in old.sources) + tuple(
            name for name in old.sources if bool(old.words(name)) != bool(new.words(name))
        )
        self._added += tuple(migration.recounted(old, new))

    def convert(self, made: Prediction, usual: Sequence[float]) -> Prediction:
        """`usual` is the model's mean of each of the new inputs."""
        if not self._needed:
            return made
        row, inputs = made.row, dict(zip(self._old_layout, made.x.tolist(), strict=True))
        read = dict(zip(self.old.sources, row.readings, strict=True))
        x = [
            inputs[one] if one in inputs else self._added_input(one, mean, row, read)
            for one, mean in zip(self._layout, usual, strict=True)
        ]
        readings = [self._reading(name, read.get(name, math.nan)) for name in self._new.sources]
        failed = tuple(name for name in self._new.sources if name in (*row.failed, *self._added))
        made = dataclasses.replace(
            made,
            row=Row(row.when, readings, failed, row.blank or all(map(math.isnan, readings))),
            x=np.array(x),
            own_x=made.own_x if self._same_inputs else None,
            memo=made.memo if self._keeps_memo else None,
        )
        if not self._same_outputs:
            made.value = self._new.classes.index(self.old.classes[int(made.value)])
            made.last_label = migration.convert_label(made.last_label, self.old, self._new)
            made.output = self._probabilities(made.output)
        if self._relearns:  # Its error says nothing of the intervals to come.
            made.width = made.last_label = None
        return made

    def _added_input(self, one: ModelInput, mean: float, row: Row, read: dict[str, float]) -> float:
        """A new category was not the sample's, and an unknown past is 0, as after a gap. A column
        that has become, or stopped being, an angle still has its reading."""
        if one.column is None:
            return clock_inputs([one.detail], row.when.time)[one.kind == "cos"]
        if one.column in self._added:
            return mean
        if one.kind == "category" or not one.is_reading:
            return 0.0
        (low, high), value = range_of(self._new, one.column), read[one.column]
        if one.column in row.failed or not low <= value <= high:
            return mean
        return value if one.kind == "value" else angles.point(value)[one.kind == "cos"]

    def _reading(self, name: str, value: float) -> float:
        """A category's reading is its position among the column's words."""
        if name in self._added or math.isnan(value):
            return math.nan
        if not (words := self._new.words(name)):
            return value
        word = (*self.old.words(name), None)[int(value)]
        return float(words.index(word)) if word in words else math.nan

    def _probabilities(self, output: Array) -> Array:
        p = output.tolist()
        both = [1 - p[0], p[0]] if self.old.task == "binary" else p
        chances = dict(zip(self.old.classes, both, strict=True))
        return np.array([chances.get(name, 0.0) for name in self._new.classes])
