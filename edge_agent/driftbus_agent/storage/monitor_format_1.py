"""The monitor's state in a checkpoint of format 1, which has its columns by position."""

from typing import Any

import numpy as np

from driftbus_agent.monitor.journal import When
from driftbus_agent.monitor.learning import Learned
from driftbus_agent.monitor.parameters import FIRST_ROWS, MEMORY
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
        if _array(labelled[1]["moments"]["count"]).max() >= FIRST_ROWS:
            watches = [labelled, *watches[len(numbers) < MAX_WIDTH :]]
    silence = old["input"]
    gaps = {key: silence["gaps"][key] for key in ("longest", "longest_ended")}
    findings = [finding for finding in old["findings"] if not finding.get("faint")]
    for finding in findings:  # A forecast's target could be `missing`, now only `labels_stopped`.
        if finding["symptom"][:2] == ["missing", data.target] and not finding.get("closed"):
            finding["closed"] = When(*silence["last"]).moment()
    return {
        "clock": old["clock"],
        "findings": findings,
        "columns": {
            name: {
                "last": one.get("last"),
                "readings": one["moves"] + one["holds"] + ("last" in one),
                "words": dict.fromkeys(data.words(name), 0),  # Or each would be noted as new.
            }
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
    rows = int(count.max())
    own = Normal(relations=relations, peaks=Sums.of([], []))
    return Learned(own, rows, [relations] if rows else [])


def _array(packed: Any) -> Any:
    shape, values = packed
    return np.frombuffer(values, "<f8").reshape(shape)
