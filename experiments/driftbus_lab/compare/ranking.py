"""A comparison as a table for the terminal."""

from driftbus_lab.scoring.comparison import Comparison
from driftbus_lab.scoring.prediction import Quality
from driftbus_shared.spec import Task


def measures(quality: Quality, task: Task) -> dict[str, str]:
    """The task's two measures, by name."""
    if task == "regression":
        values, form = {"MAE": quality.mae, "RMSE": quality.rmse}, "#.4g"
    else:
        values = {"accuracy": quality.accuracy, "balanced accuracy": quality.balanced_accuracy}
        form = ".2%"
    return {
        name: "-" if value is None else format(value, form).removesuffix(".")
        for name, value in values.items()
    }


def ranking(comparison: Comparison, task: Task) -> str:
    ranked = comparison.ranked
    rows = [["", "", *measures(ranked[0].quality, task), "clusters", "alarms", ""]]
    for place, contender in enumerate(ranked, 1):
        counts = ("-" if n is None else f"{n:,}" for n in (contender.clusters, contender.alarms))
        values = measures(contender.quality, task).values()
        rows.append([str(place), contender.name, *values, *counts, contender.note])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            format(cell, f"{side}{width}")
            for cell, side, width in zip(row, "><>>>><", widths, strict=True)
        ).rstrip()
        for row in rows
    )
