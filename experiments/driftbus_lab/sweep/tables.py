"""A sweep's results as mean ± standard deviation over the seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from driftbus_lab.report.table import COUNT, Column, Table
from driftbus_lab.scoring.spread import spread
from driftbus_lab.sweep.figures import COLUMNS, Figures
from driftbus_lab.trial import Trial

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

Done: TypeAlias = Mapping[str, tuple[Trial, Figures]]
"""The finished trials, by name."""
_SEEDS = Column("seeds", "seeds", COUNT)
_KEY = [Column(key, key) for key in ("scenario", "policy", "detector")]


def _key(trial: Trial) -> tuple[str, str, str]:
    return trial.scenario.name, trial.policy or "", trial.detector or ""


def _columns(keys: Iterable[str], *, spread: bool) -> list[Column]:
    return [Column(key, *COLUMNS[key], spread) for key in keys]


def _grouped(done: Done) -> dict[tuple[str, str, str], list[Figures]]:
    """Each seed's figures, by scenario, policy and detector."""
    groups = defaultdict(list)
    for trial, figures in done.values():
        groups[_key(trial)].append(figures)
    return groups


def _summary(seeds: Sequence[Figures], keys: Iterable[str]) -> list[object]:
    return [len(seeds), *(spread(figures.get(key) for figures in seeds) for key in keys)]


def markdown(done: Done, keys: Iterable[str] = COLUMNS) -> str:
    """A table per scenario, with the figures that some trial of it has."""
    groups, parts = _grouped(done), []
    for scenario in dict.fromkeys(key[0] for key in groups):
        own = {f"{p} {d}".strip(): seeds for (s, p, d), seeds in groups.items() if s == scenario}
        shown = [k for k in keys if any(f.get(k) is not None for f in chain(*own.values()))]
        columns = [Column("policy", "policy"), _SEEDS, *_columns(shown, spread=True)]
        rows = [[policy, *_summary(seeds, shown)] for policy, seeds in own.items()]
        parts.append(Table("summary", scenario, "", columns, rows).text())
    return "\n".join(parts)


def write_tables(folder: Path, done: Done) -> None:
    (folder / "summary.md").write_text(markdown(done), encoding="utf-8")

    columns = [*_KEY, Column("seed", ""), *_columns(COLUMNS, spread=False), Column("trial", "")]
    rows: list[list[object]] = [
        [*_key(trial), trial.seed, *map(figures.get, COLUMNS), name]
        for name, (trial, figures) in done.items()
    ]
    Table("trials", "", "", columns, rows).write_csv(folder / "trials.csv", for_excel=False)

    columns = [*_KEY, _SEEDS, *_columns(COLUMNS, spread=True)]
    rows = [[*key, *_summary(seeds, COLUMNS)] for key, seeds in _grouped(done).items()]
    Table("summary", "", "", columns, rows).write_csv(folder / "summary.csv", for_excel=False)
