"""The parts that hold the default's error against its rivals', and their targets."""

from collections import defaultdict
from collections.abc import Collection
from operator import le
from statistics import geometric_mean

import joblib

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.real import conditions as c
from driftbus_lab.bench.real.conditions import Condition, Result
from driftbus_lab.bench.real.datasets import REGRESSION, Setting
from driftbus_lab.compare.names import ALONE, CENTRAL, DAY_EARLIER, LAST_LABEL, PERSISTENCE

_OVER_CENTRAL = {
    c.PROMPT: (0.93, 1.10),
    c.LATE: (0.98, 1.20),
    c.SPARSE: (0.96, 1.15),
    c.UNLABELLED: (1.12, 1.20),
}
"""The targets over all labels, and over those that came once one could have been known."""
_OVER_ALONE = (0.90, 0.90)
_MOST_WRONG = {"har_rfid": 0.14}
_BASELINES = ("global", "local", LAST_LABEL)
_CLASSES = {"har_rfid": c.LATE, "insects": c.PROMPT}
_FORECAST = "load_covid"

Results = dict[tuple[str, Condition], Result]


def check(
    setting: Setting, names: Collection[str], parts: Collection[str], jobs: int, card: Scorecard
) -> None:
    """A run that several parts need is made once."""
    wanted = _wanted(names, parts)
    measured = joblib.Parallel(jobs, return_as="generator")(
        joblib.delayed(c.measure)(setting, *key, rivals) for key, rivals in wanted.items()
    )
    results: Results = {}
    for (name, condition), result in zip(wanted, measured, strict=True):
        if result:
            results[name, condition] = result
            _report(f"{name}, {condition.title}", condition, result, card)
        if result and condition == _CLASSES.get(name) and (most := _MOST_WRONG.get(name)):
            wrong = result.ours.all
            card.add(f"{name}: wrong answers", f"{wrong:.1%}", f"<= {most:.0%}", wrong <= most)
    if "compare" in parts and (sets := [name for name in names if name in REGRESSION]):
        _means(results, sets, card)


def _wanted(
    names: Collection[str], parts: Collection[str]
) -> dict[tuple[str, Condition], list[str]]:
    wanted: dict[tuple[str, Condition], list[str]] = defaultdict(list)
    for name in names:
        if name in REGRESSION and "compare" in parts:
            for condition in _OVER_CENTRAL:
                wanted[name, condition] += [CENTRAL] + [ALONE] * (condition == c.SPARSE)
        if name in REGRESSION and "late" in parts:
            for condition in c.DELAYS:
                wanted[name, condition] += _BASELINES
        if name in _CLASSES and "classes" in parts:
            wanted[name, _CLASSES[name]] += [CENTRAL, LAST_LABEL]
        if name == _FORECAST and "forecast" in parts:
            wanted[name, c.FORECAST] += [PERSISTENCE, DAY_EARLIER]
    return wanted


def _report(title: str, condition: Condition, result: Result, card: Scorecard) -> None:
    ours, rivals = result.ours.all, {name: error.all for name, error in result.rivals.items()}
    listed = ", ".join(f"{name} {error:.4g}" for name, error in rivals.items())
    card.add(f"{title}: error", f"{ours:.4g}", f"{listed}. History: {result.history}")
    if result.width != result.width:
        behind = 100 * (ours - rivals[CENTRAL])
        card.add(f"{title}: points behind central", f"{behind:.1f}", "<= 3", behind <= 3)
        return
    met = 0.87 <= result.coverage <= 0.93 if condition in (c.PROMPT, c.LATE) else None
    covered = f"{result.coverage:.1%}, {result.width:.3g} wide"
    card.add(f"{title}: intervals", covered, "87% to 93%" * (met is not None), met)
    if baselines := [rivals[name] for name in _BASELINES if name in rivals]:
        ratio = ours / min(baselines)
        card.add(f"{title}: over the best baseline", f"{ratio:.2f}", "<= 1.05", ratio <= 1.05)
    if PERSISTENCE in rivals:
        ratio = ours / rivals[PERSISTENCE]
        card.add(f"{title}: over persistence", f"{ratio:.2f}", "<= 0.9", ratio <= 0.9)


def _means(results: Results, names: list[str], card: Scorecard) -> None:
    """Each target must hold both ways: over all labels, and once one could have been known."""
    aims = [(condition, CENTRAL, most) for condition, most in _OVER_CENTRAL.items()]
    for condition, rival, most in [*aims, (c.SPARSE, ALONE, _OVER_ALONE)]:
        found = [results[name, condition] for name in names if (name, condition) in results]
        if found:
            both = [geometric_mean(r.ours[i] / r.rivals[rival][i] for r in found) for i in (0, 1)]
            measured = "{:.2f} ({:.2f})".format(*both)
            target, met = "<= {:.2f} ({:.2f})".format(*most), all(map(le, both, most))
            card.add(f"{condition.title}: over {rival}", measured, target, met)
