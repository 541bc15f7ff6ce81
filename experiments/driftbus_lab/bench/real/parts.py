"""What is measured on one data set, and the targets."""

import math
import statistics
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import click

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.real import faults, growth
from driftbus_lab.bench.real.datasets import DATA_SETS, RAW_FILES, with_late_labels, without
from driftbus_lab.compare import compare
from driftbus_lab.compare.ranking import ranking
from driftbus_lab.fleet import run_fleet
from driftbus_lab.logs import load_logs
from driftbus_lab.plan import Plan, Record
from driftbus_lab.scoring import score
from driftbus_shared.errors import UserError
from driftbus_shared.spec import GuardedPart

_MAE = {"trucks": 0.82, "obd": 1.9, "bmw_i3": 2.1}
_MUST_BEAT_LOCAL = ("obd", "bmw_i3")
_MUST_FIND_FAULTS = ("trucks", "bmw_i3", "insects")
_GROWS = "trucks"


@dataclass
class Bench:
    """Each public method is one `--part`."""

    folder: Path
    name: str
    plan: Plan
    transport: Literal["mqtt", "memory"]
    card: Scorecard

    def compare(self) -> None:
        errors = self._errors("labels on time", self.plan, self._unchanged)
        guarded = errors.pop("guarded")
        rival = min(errors, key=errors.__getitem__)
        ratio = _ratio(guarded, errors[rival])
        self._add(
            f"error of guarded / best other ({rival})", f"{ratio:.3f}", "<= 1.01", ratio <= 1.01
        )
        if aim := _MAE.get(self.name):
            self._add("MAE of guarded", f"{guarded:.3f}", f"<= {aim}", guarded <= aim)

    def late(self) -> None:
        if self.plan.spec.data.task != "regression":
            return
        title = "labels 100 rows late, no last-label experts"
        errors = self._errors(title, with_late_labels(self.plan), None)
        guarded, local = errors["guarded"], errors["local"]
        met = guarded < local if self.name in _MUST_BEAT_LOCAL else None
        self._add("MAE of guarded, late labels", f"{guarded:.3f}", f"< {local:.3f} (local)", met)

    def alarms(self) -> None:
        record = self._unchanged
        rows = sum(len(stream.y) for stream in self.plan.streams.values())
        alarms = sum(event["type"] == "drift" for event in record.events)
        allowed = rows // 2000
        self._add(f"alarms in {rows:,} samples", str(alarms), f"<= {allowed}", alarms <= allowed)
        live = most = 0
        for event in record.events:
            live += {"founded": 1, "merged": -1, "pruned": -1}.get(event["type"], 0)
            most = max(most, live)
        count = len(record.clusters)
        self._add("clusters at the end", str(count), "<= 8", count <= 8)
        self._add("clusters at most", str(most))

    def faults(self) -> None:
        trials = faults.trials(self.plan)
        outcomes = [o for t in trials for o in faults.judge(self._run("", t.plan), t.starts)]
        by_chance = [o for t in trials for o in faults.judge(self._unchanged, t.starts)]
        delays = [outcome.delay for outcome in outcomes if outcome.delay is not None]
        found, total, left = len(delays), len(outcomes), sum(o.left for o in outcomes)
        judged = self.name in _MUST_FIND_FAULTS
        met = found >= 0.8 * total if judged else None
        self._add("faults found", f"{found} of {total}", ">= 80%", met)
        chance = sum(outcome.delay is not None for outcome in by_chance)
        self._add("alarms there without the fault", f"{chance} of {total}")
        if delays:
            self._add("median delay, in samples", f"{statistics.median(delays):.0f}")
        met = 0 < left == found if judged else None
        self._add("left the healthy devices' cluster", f"{left} of {found}", "all found", met)
        waiting = sum(outcome.left and not outcome.settled for outcome in outcomes)
        self._add("of those, in no cluster when the log ends", str(waiting))

    def files(self) -> None:
        for raw in RAW_FILES.get(self.name, ()):
            title, target = f"{Path(raw.files).name} loads unedited", ">= 99% of rows"
            request = raw.request(self.folder)
            try:
                logs = load_logs(request)
            except UserError as error:
                self._add(title, "refused", str(error), False)
                continue
            total = logs.rows + logs.rejected
            self._add(title, f"{logs.rows:,} of {total:,}", target, logs.rows >= 0.99 * total)

    def growth(self) -> None:
        if self.name != _GROWS:
            return
        request = DATA_SETS[self.name].request(self.folder)
        once, tenfold = growth.agent_costs(request.files[0], self.plan.spec)
        for what, ratio in (
            ("agent", _ratio(tenfold.seconds, once.seconds)),
            ("replay", growth.replay_ratio(replace(request, files=request.files[:1]), self.plan)),
        ):
            self._add(f"{what}'s CPU time, 10 x the rows", f"{ratio:.1f} x", "<= 12 x", ratio <= 12)
        limit = 1.05 * once.mebibytes
        self._add(
            "agent's peak memory, 10 x the rows",
            f"{tenfold.mebibytes:.1f} MiB",
            f"<= {once.mebibytes:.1f} MiB + 5%",
            tenfold.mebibytes <= limit,
        )

    def ablation(self) -> None:
        for part in (None, *get_args(GuardedPart)):
            record = self._run("", without(self.plan, part)) if part else self._unchanged
            scores = score(record, self.plan.spec.data.task)
            figures = f"{scores.score:.3f}, {scores.alarms} alarms, {scores.clusters} clusters"
            self._add(f"without {part}" if part else "whole", figures)

    @cached_property
    def _unchanged(self) -> Record:
        return self._run("", self.plan)

    def _run(self, name: str, plan: Plan) -> Record:
        return run_fleet(plan, self.transport)

    def _errors(self, title: str, plan: Plan, done: Record | None) -> dict[str, float]:
        comparison = compare(plan, self._run, done)
        table, verdict = ranking(comparison, plan.spec.data.task), comparison.verdict
        click.echo(textwrap.indent(f"{title}:\n{table}\n{textwrap.fill(verdict, 94)}", " " * 6))
        errors = {contender.name: contender.quality.error for contender in comparison.contenders}
        return {name: math.inf if error is None else error for name, error in errors.items()}

    def _add(self, what: str, measured: str, target: str = "", met: bool | None = None) -> None:
        self.card.add(f"{self.name}: {what}", measured, "" if met is None else target, met)


def _ratio(value: float, other: float) -> float:
    return value / other if other > 0 else 1.0 if value == other else math.inf
