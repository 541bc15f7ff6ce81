"""What is measured, and the targets. Each public method of `Bench` is one `--part`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.findings import faults, scores
from driftbus_lab.bench.findings.faults import Fault
from driftbus_lab.bench.real.datasets import load_plan
from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan
from driftbus_shared.finding_events import FindingView, pair
from driftbus_shared.spec import HealthSpec

_PLAIN_SETS = ("pv_india", "bmw_i3", "load_covid")
_UNCHANGED_SETS = ("pv_india", "trucks", "bmw_i3")
_ROWS_PER_FINDING = 5000


def findings_of(plan: Plan) -> list[FindingView]:
    return pair(run_fleet(plan, "memory").events)


@dataclass
class Bench:
    """Counts are summed over the `seeds`, or averaged."""

    folder: Path
    seeds: Sequence[int]
    health: HealthSpec
    card: Scorecard

    def plain(self) -> None:
        """Without times, a replay cannot show that an input has stopped."""
        for name in _PLAIN_SETS:
            plan = faults.with_ranges(self._plan(name))
            timed = all(stream.time is not None for stream in plan.streams.values())
            kinds = [kind for kind in faults.PLAIN if timed or kind != "input_stopped"]
            found, chance = self._inject(plan, kinds, findings_of(plan))
            self._share(
                f"{name}: plain faults found, right column", [bool(t) for _, t in found], 0.95
            )
            self.card.add(f"{name}: the same without the fault", f"{chance} of {len(found)}")

    def subtle(self) -> None:
        plan = self._plan("pv_india")
        control = findings_of(plan)
        found, chance = self._inject(plan, faults.SUBTLE, control)
        shifts = [(fault, hit) for fault, hit in found if fault.kind != "noise"]
        self._share("pv_india: offsets, gains and ramps found", [bool(t) for _, t in shifts], 0.9)
        right = [bool(hit and hit.first["column"] == fault.column) for fault, hit in shifts]
        self._share("pv_india: those with the right column", right, 0.8)
        noises = [bool(hit) for fault, hit in found if fault.kind == "noise"]
        self.card.add("pv_india: added noise found", f"{sum(noises)} of {len(noises)}")
        self.card.add("pv_india: the same without the fault", f"{chance} of {len(found)}")
        rows = sum(len(stream.y) for stream in plan.streams.values())
        count = len(scores.outside_outages(self.folder / "pv_india", control))
        allowed = rows // _ROWS_PER_FINDING
        title = f"pv_india: findings in {rows:,} unchanged rows"
        self.card.add(title, str(count), f"<= {allowed}", count <= allowed)

    def asd(self) -> None:
        runs = [scores.asd(self.folder / "asd", findings) for findings in self._runs("asd")]
        count, found, named, others = np.mean(runs, axis=0).tolist()
        self.card.add(
            "asd: events found", f"{found:.3g} of {count:g}", ">= 50%", 2 * found >= count
        )
        title = "asd: those with a cause that its experts named"
        self.card.add(title, f"{named:.3g} of {found:.3g}", ">= 80%", named >= 0.8 * found > 0)
        self.card.add(
            "asd: other findings in the test part", f"{others:.3g}", "<= 30", others <= 30
        )

    def skab(self) -> None:
        """Each experiment runs alone, as on the leaderboard. Their faults begin at about the same
        row, so in one fleet they would raise and hold each other's alarms."""
        plan, runs = self._plan("skab"), []
        for seed in self.seeds:
            alone = (replace(plan, streams=dict([one]), seed=seed) for one in plan.streams.items())
            findings = [finding for one in alone for finding in findings_of(one)]
            runs.append(scores.skab(self.folder / "skab", plan, findings))
        f1, false, missed = np.mean(runs, axis=0).tolist()
        self.card.add("skab: F1", f"{f1:.3f}", "> 0.78", f1 > 0.78)
        self.card.add("skab: false alarms", f"{false:.1%}", "<= 20%", false <= 0.2)
        self.card.add("skab: missed", f"{missed:.1%}")

    def lockdown(self) -> None:
        plan, folder = self._plan("load_covid"), self.folder / "load_covid"
        runs = [scores.lockdown(folder, plan, findings) for findings in self._runs("load_covid")]
        regions, found, earlier, on_inputs = np.mean(runs, axis=0).tolist()
        title = "load_covid: regions with a finding at the onset"
        self.card.add(title, f"{found:.3g} of {regions:g}", ">= 5", found >= 5)
        self.card.add("load_covid: earlier findings", f"{earlier:.3g}", "<= 12", earlier <= 12)
        self.card.add("load_covid: earlier ones on one region's inputs", f"{on_inputs:.3g}")

    def unchanged(self) -> None:
        """Nothing is known to be wrong in these logs, so each finding is taken to be false."""
        for name in _UNCHANGED_SETS:
            plan = self._plan(name)
            findings, rows = (
                findings_of(plan),
                sum(len(stream.y) for stream in plan.streams.values()),
            )
            if name == "pv_india":
                findings = scores.outside_outages(self.folder / name, findings)
            self.card.add(f"{name}: findings in {rows:,} unchanged rows", str(len(findings)))

    def _plan(self, name: str) -> Plan:
        plan = load_plan(self.folder, name, self.seeds[0])
        return replace(plan, spec=plan.spec.model_copy(update={"health": self.health}))

    def _runs(self, name: str) -> list[list[FindingView]]:
        plan = self._plan(name)
        return [findings_of(replace(plan, seed=seed)) for seed in self.seeds]

    def _inject(
        self, plan: Plan, kinds: Sequence[str], control: list[FindingView]
    ) -> tuple[list[tuple[Fault, FindingView | None]], int]:
        """Each fault with its finding, and how many the run without faults would have found."""
        found = []
        for seed in self.seeds:
            random = np.random.default_rng(seed)
            drawn = faults.draw(plan, kinds, random)
            findings = findings_of(replace(faults.inject(plan, drawn, random), seed=seed))
            found += [(fault, fault.finding(findings)) for fault in drawn]
        return found, sum(bool(fault.finding(control)) for fault, _ in found)

    def _share(self, title: str, hits: list[bool], least: float) -> None:
        met = sum(hits) >= least * len(hits) > 0
        self.card.add(title, f"{sum(hits)} of {len(hits)}", f">= {least:.0%}", met)
