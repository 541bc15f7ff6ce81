"""A sweep's results as mean ± standard deviation over the seeds."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from driftbus_lab.scoring.spread import Spread, spread
from driftbus_lab.sweep.figures import COLUMNS, Figures
from driftbus_lab.trial import Trial
from driftbus_shared.spreadsheet import as_text

BRIEF = (
    "accuracy",
    "mae",
    "recall",
    "precision",
    "delay",
    "clusters",
    "poisoning",
    "participation",
)

Groups: TypeAlias = dict[tuple[str, str, str], list[Figures]]
"""Each seed's figures, by scenario, policy and detector."""

_KEY = ("scenario", "policy", "detector")


def _key(trial: Trial) -> tuple[str, str, str]:
    return trial.scenario.name, trial.policy or "", trial.detector or ""


def grouped(trials: Mapping[str, Trial], results: Mapping[str, Figures]) -> Groups:
    groups: Groups = {}
    for name, trial in trials.items():
        if name in results:
            groups.setdefault(_key(trial), []).append(results[name])
    return groups


def markdown(groups: Groups, columns: Iterable[str] = COLUMNS) -> str:
    """A table per scenario, padded to read well as plain text too."""
    parts = []
    for scenario in dict.fromkeys(key[0] for key in groups):
        own = {key: seeds for key, seeds in groups.items() if key[0] == scenario}
        shown = [c for c in columns if any(_spread(seeds, c) for seeds in own.values())]
        rows = [["policy", "seeds", *(COLUMNS[c].heading for c in shown)]]
        for (_, policy, detector), seeds in own.items():
            cells = (_cell(_spread(seeds, c), COLUMNS[c].style) for c in shown)
            rows.append([f"{policy} {detector}".strip(), str(len(seeds)), *cells])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
        parts.append("\n".join([f"## {scenario}", "", *lines, ""]))
    return "\n".join(parts)


def write_tables(folder: Path, trials: Mapping[str, Trial], results: Mapping[str, Figures]) -> None:
    groups = grouped(trials, results)
    (folder / "summary.md").write_text(markdown(groups), encoding="utf-8")
    _write_csv(
        folder / "trials.csv",
        [*_KEY, "seed", *COLUMNS, "trial"],
        (
            [*_key(trial), trial.seed, *map(results[name].get, COLUMNS), name]
            for name, trial in trials.items()
            if name in results
        ),
    )
    rows = []
    for key, seeds in groups.items():
        spreads = [_spread(seeds, column) for column in COLUMNS]
        pairs = [(s.mean, s.std) if s else (None, None) for s in spreads]
        rows.append([*key, len(seeds), *(value for pair in pairs for value in pair)])
    headings = [f"{column}_{part}" for column in COLUMNS for part in ("mean", "std")]
    _write_csv(folder / "summary.csv", [*_KEY, "seeds", *headings], rows)


def _spread(seeds: Sequence[Figures], column: str) -> Spread | None:
    return spread(figures.get(column) for figures in seeds)


def _cell(value: Spread | None, style: str) -> str:
    if value is None:
        return "–"
    return f"{value.mean:{style}}" + (f" ± {value.std:{style}}" if value.count > 1 else "")


def _write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(headings)
        writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
