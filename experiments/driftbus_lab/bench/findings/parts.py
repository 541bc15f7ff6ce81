"""What is measured, and the targets. Each public method of `Bench` is one `--part`."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.findings import alike, faults, scores
from driftbus_lab.bench.findings.faults import Fault
from driftbus_lab.bench.findings.scores import Report, findings
from driftbus_lab.bench.real.datasets import load_plan
from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.scoring.detection import alarms_of
from driftbus_shared.spec import DataSpec, FleetSpec, HealthSpec

_HEALTHY = ("bmw_i3", "obd", "trucks", "pv_india_1", "buses")
_PLAIN_SETS = ("pv_india", "bmw_i3", "load_covid")
_DEFAULT = HealthSpec()


def reports_of(plan: Plan) -> list[Report]:
    return scores.reports(plan, run_fleet(plan, "memory").events)


def flat_fleet(seed: int, zeros: float) -> Plan:
    """Three machines with a wandering load. The target is zero in a share of each one's rows,
    and else is how far the load exceeds a threshold."""
    random, streams, rows = np.random.default_rng(seed), {}, 2000
    for device in "abc":
        load = 1 - abs(1 - random.normal(0, 0.1, rows).cumsum() % 2)
        x = load[:, None] + random.normal(0, 0.02, (rows, 2))
        streams[device] = Stream(x, np.maximum(load - np.quantile(load, zeros), 0))
    data = DataSpec(features=("speed", "current"), target="overflow", task="regression")
    return Plan(FleetSpec(fleet="flat", data=data), streams, seed)


class Bench:
    """What is drawn is summed over the `seeds`. Logs that are left as they are run once for all
    parts, with the first seed."""

    def __init__(self, folder: Path, seeds: Sequence[int], card: Scorecard) -> None:
        self.folder, self.seeds, self.card = folder, seeds, card
        self._plan = functools.cache(lambda name: load_plan(folder, name, seeds[0]))
        self._reports = functools.cache(self._run_unchanged)

    def unchanged(self) -> None:
        """Nothing is known to be wrong in these logs, so each finding is taken to be false."""
        count = sum(map(self._count, _HEALTHY))
        self.card.add("unchanged: findings in all five", str(count), "<= 35", count <= 35)

    def offset(self) -> None:
        self._offsets("offset", size=1, rows=800, least={"all five": 0.55, "pv_india_1": 0.9})

    def gross(self) -> None:
        self._offsets("gross offset", size=5, rows=32, least={"all five": 0.9})

    def plain(self) -> None:
        for name in _PLAIN_SETS:
            plan = faults.with_ranges(self._plan(name))
            draws = {seed: faults.draw_plain(plan, seed) for seed in self.seeds}
            self._share(f"{name}: plain faults named", self._named(plan, draws), 0.95)
            drawn = [fault for draw in draws.values() for fault in draw]
            control = findings(reports_of(faults.cut(plan, drawn)))
            self._share(f"{name}: the same without the fault", [f.is_named(control) for f in drawn])

    def turbofan(self) -> None:
        for title, health in ("confirm 32", HealthSpec(confirm=32)), ("defaults", _DEFAULT):
            found = findings(self._reports("turbofan", health))
            count, warned, young = scores.turbofan(self.folder / "turbofan", found)
            targets = [(">= 30", warned >= 30), ("<= 2", young <= 2)]
            in_time, early = [("", None)] * 2 if health is _DEFAULT else targets
            self.card.add(f"turbofan, {title}: warned in time", f"{warned} of {count}", *in_time)
            self.card.add(f"turbofan, {title}: warned in the first 60", str(young), *early)

    def wells(self) -> None:
        found = findings(self._reports("wells_3w", _DEFAULT))
        count, after, before = scores.wells(self.folder / "wells_3w", found)
        title = "wells_3w: episodes with a finding after the onset"
        self.card.add(title, f"{after} of {count}", ">= 15", after >= 15)
        self.card.add("wells_3w: findings before it", str(before), "<= 6", before <= 6)

    def asd(self) -> None:
        count, found, named, others = scores.asd(
            self.folder / "asd", self._reports("asd", _DEFAULT)
        )
        title = "asd: events with a finding or a note"
        self.card.add(title, f"{found} of {count}", ">= 34", found >= 34)
        self.card.add("asd: those with a cause that its experts named", f"{named} of {found}")
        self.card.add("asd: other findings and notes", str(others), "<= 40", others <= 40)

    def skab(self) -> None:
        found = self._reports("skab", _DEFAULT)
        f1, false, missed = scores.skab(self.folder / "skab", self._plan("skab"), found)
        self.card.add("skab: F1 of findings and notes", f"{f1:.3f}", ">= 0.76", f1 >= 0.76)
        self.card.add("skab: false alarms", f"{false:.1%}")
        self.card.add("skab: missed", f"{missed:.1%}")

    def flat(self) -> None:
        for title, zeros in ("a constant target", 1.0), ("a target that is 90% zero", 0.9):
            alarms = found = 0
            for seed in self.seeds:
                plan = flat_fleet(seed, zeros)
                events = run_fleet(plan, "memory").events
                alarms += sum(map(len, alarms_of(events).values()))
                found += len(findings(scores.reports(plan, events)))
            measured, met = f"{alarms} and {found}", alarms == found == 0
            self.card.add(f"{title}: alarms and findings", measured, "none", met)

    def held_out(self) -> None:
        self._count("purpleair")

    def sensitivity(self) -> None:
        fewest = 0
        for level in "low", "normal", "high":
            health = HealthSpec(sensitivity=level)
            false = sum(len(findings(self._reports(name, health))) for name in _HEALTHY)
            self.card.add(f"sensitivity {level}: findings in the five unchanged", str(false))
            names = *_HEALTHY, "turbofan", "wells_3w", "asd", "skab"
            count = sum(len(self._reports(name, health)) for name in names)
            target = ("", None) if level == "low" else (f">= {fewest}", count >= fewest)
            self.card.add(f"sensitivity {level}: findings and notes in all", str(count), *target)
            fewest = count

    def alike(self) -> None:
        for name in "pv_india_1", "bmw_i3":
            plan, counts = self._plan(name), Counter[str]()
            for seed in self.seeds:
                counts += alike.recognised(*alike.with_faults(plan, seed))
            right, wrong = counts["right"], counts["wrong"]
            later, add = right + wrong + counts["none"], self.card.add
            title, faulty = f"{name}: later findings that name", len(plan.streams) * len(self.seeds)
            add(f"{title} the right one", f"{right} of {later}", ">= 70%", right >= 0.7 * later > 0)
            add(f"{title} a wrong one", f"{wrong} of {later}", "<= 10%", wrong <= 0.1 * later)
            mistaken = f"{counts['first and wrong']} of {counts['first']}"
            add(f"{name}: first findings that name another fault", mistaken)
            add(f"{name}: faults that are counted", f"{later + counts['first']} of {faulty}")

    def _run_unchanged(self, name: str, health: HealthSpec) -> list[Report]:
        plan = self._plan(name)
        plan = replace(plan, spec=plan.spec.model_copy(update={"health": health}))
        fleets = [plan]
        if name == "skab":  # Its leaderboard has each experiment on its own.
            devices = [event["device"] for event in scores.truth(self.folder / name, "events")]
            fleets = [replace(plan, streams={device: plan.streams[device]}) for device in devices]
        found = scores.outside_blanks(plan, [one for fleet in fleets for one in reports_of(fleet)])
        if name == "pv_india_1":
            return scores.outside_outages(self.folder / "pv_india", found)
        return found

    def _count(self, name: str) -> int:
        found = self._reports(name, _DEFAULT)
        count, rows = len(findings(found)), sum(len(s.y) for s in self._plan(name).streams.values())
        title = f"{name}: findings and notes in {rows:,} rows"
        self.card.add(title, f"{count} and {len(found) - count}")
        return count

    def _offsets(self, title: str, size: float, rows: int, least: dict[str, float]) -> None:
        every = []
        for name in _HEALTHY:
            plan = self._plan(name)
            draws = {seed: faults.draw_offsets(plan, seed, size, rows) for seed in self.seeds}
            every += (named := self._named(plan, draws))
            self._share(f"{name}: {title} named within {rows} rows", named, least.get(name))
        self._share(f"all five: {title} named within {rows} rows", every, least["all five"])

    def _named(self, plan: Plan, draws: dict[int, list[Fault]]) -> list[bool]:
        """One run for each seed, with all its faults."""
        named = []
        for seed, drawn in draws.items():
            faulty = replace(faults.cut(faults.inject(plan, drawn), drawn), seed=seed)
            found = findings(scores.outside_blanks(plan, reports_of(faulty)))
            named += [fault.is_named(found) for fault in drawn]
        return named

    def _share(self, title: str, hits: list[bool], least: float | None = None) -> None:
        target = (f">= {least:.0%}", sum(hits) >= least * len(hits) > 0) if least else ("", None)
        self.card.add(title, f"{sum(hits)} of {len(hits)}", *target)
