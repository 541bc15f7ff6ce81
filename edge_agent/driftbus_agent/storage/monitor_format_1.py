"""The monitor's state in a checkpoint of format 1, which has its columns by position."""

from typing import Any

import numpy as np

from driftbus_agent.monitor.learning import Learned
from driftbus_agent.monitor.parameters import MEMORY
from driftbus_shared.findings import MAX_WIDTH, Normal
from driftbus_shared.spec import DataSpec
from driftbus_shared.sums import Sums


def monitor_from_format_1(old: dict[str, Any], spec: dict[str, Any]) -> dict[str, Any]:
    """Its findings, means, covariances and usual silence are kept. Its limits were those of other
    statistics, and a `faint` finding was never published."""
    data = DataSpec.model_validate(spec)
    numbers = [name for name in data.sources if not data.words(name)]
    groups = [numbers[at : at + MAX_WIDTH] for at in range(0, len(numbers), MAX_WIDTH)]
    watches = list(zip(groups, old["watches"], strict=False))
    if data.task == "regression" and not data.horizon:  # The last has the target too.
        labelled = [*numbers[: MAX_WIDTH - 1], data.target], old["watches"][-1]
        if _array(labelled[1]["moments"]["count"]).any():
            watches = [labelled, *watches[len(numbers) < MAX_WIDTH :]]
    silence = old["input"]
    gaps = {key: silence["gaps"][key] for key in ("longest", "longest_ended")}
    return {
        "clock": old["clock"],
        "findings": [finding for finding in old["findings"] if not finding.get("faint")],
        "columns": {
            name: {"last": one.get("last"), "readings": one["moves"] + ("last" in one)}
            for name, one in old["sensors"].items()
        },
        "learned": [_learned(columns, watch["moments"]) for columns, watch in watches],
        "input": silence | {"step": silence["gap"], "working": gaps},
    }


def _learned(columns: list[str], moments: dict[str, Any]) -> Learned:
    count = np.minimum(_array(moments["count"]).diagonal(), MEMORY)
    covariance = _array(moments["covariance"])
    most = np.sqrt(np.abs(np.outer(covariance.diagonal(), covariance.diagonal())))
    scatter = covariance.clip(-most, most) * np.sqrt(np.outer(count, count))
    np.fill_diagonal(scatter, np.abs(scatter.diagonal()))
    relations = Sums(columns=columns, count=count, mean=_array(moments["mean"]), scatter=scatter)
    return Learned(
        Normal(relations=relations, peaks=Sums.of([], [])), int(count.max()), [relations]
    )


def _array(packed: Any) -> Any:
    shape, values = packed
    return np.frombuffer(values, "<f8").reshape(shape)
