"""What a run comes to, in sentences: the report's first screen, and the terminal's summary."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftbus_lab.compare.names import ALONE as NOTHING_SHARED
from driftbus_lab.compare.names import CENTRAL
from driftbus_lab.report.ranking import Concern, concerns, device_errors
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.comparison import MARGIN, Comparison, Contender
from driftbus_lab.scoring.prediction import errors
from driftbus_shared.sentences import ALONE, count_text, printable, unjudged_texts

SHOWN = 4
"""Concerns on the first screen. The devices' table has them all."""


class Worth(NamedTuple):
    """Whether Driftbus helps, the `evidence`, and what to do next."""

    answer: str
    evidence: Sequence[str]
    advice: str = ""


class Overview(NamedTuple):
    """`attention` heads the `concerns`, and `remark` and what is `unjudged` follow them. A run
    without a target has no `worth`."""

    worth: Worth | None
    attention: str
    concerns: Sequence[Concern]
    remark: str
    unjudged: Sequence[str]

    def text(self) -> str:
        if self.worth is None:
            return self.whom()
        lines = [self.worth.answer, *(f"  {line}" for line in self.worth.evidence)]
        lines += [f"  {self.worth.advice}"] * bool(self.worth.advice)
        return f"{_wrapped(lines)}\n{self.whom()}"

    def whom(self) -> str:
        lines = [self.attention]
        lines += [
            f"  {c.device or 'The fleet'}: {c.text} {c.advice}".rstrip()
            for c in self.concerns[:SHOWN]
        ]
        lines += [f"  {self.remark}"] * bool(self.remark)
        lines += [f"  {text}" for text in self.unjudged]
        return _wrapped(lines)


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(printable(x), 100, subsequent_indent="    ") for x in lines)


def overview(run: Run) -> Overview:
    found, words = concerns(run), run.wording
    devices, needing = len(run.record.traces), sum(c.device is not None for c in found)
    remark = ""
    if needing:
        attention = f"{needing:,} of {count_text(devices, 'device')} to look at"
        if len(found) > SHOWN:
            remark = f"{len(found) - SHOWN:,} more are in the report's table of devices."
    else:
        attention = _nothing_found(run)
        if len(ranked := list(device_errors(run).items())) > 1:
            name, error = ranked[0]
            remark = f"The hardest to predict is {name}, where it is {words.erring(error)}."
    policy = run.config.get("spec", {}).get("policy", {}).get("name")
    ours = next(
        (c for c in (run.comparison.contenders if run.comparison else ()) if c.name == policy), None
    )
    if run.scores.task is None:
        worth = None
    elif run.scores.error is None:
        worth = Worth(
            "The predictions cannot be scored", ["There is no label to compare them with."]
        )
    else:
        worth = _compared(run, run.comparison, ours) if run.comparison and ours else _alone(run)
    limits = unjudged_texts(run.record.unjudged or {}) + [ALONE] * (devices == 1)
    return Overview(worth, attention, found, remark, limits)


def _nothing_found(run: Run) -> str:
    """Agents' logs and older run folders do not say which columns could be judged."""
    if (unjudged := run.record.unjudged) is None:
        return "No finding on a device is recorded"
    if short := sum("young" in own.values() for own in unjudged.values()):
        logs = count_text(len(run.record.traces), "log")
        verb = "is" if short == 1 else "are"
        return f"Nothing found so far, but {short:,} of {logs} {verb} too short to tell"
    return "Nothing found in the columns that can be judged" if unjudged else "No device stands out"


def _alone(run: Run) -> Worth:
    words, task = run.wording, run.scores.task
    label = np.concatenate([trace.label for trace in run.record.traces.values()])
    label = label[~np.isnan(label)]
    usual = np.median(label) if task == "regression" else np.bincount(label.astype(int)).argmax()
    constant = float(errors(label, np.full(len(label), usual), task).mean())
    evidence = [
        "Each prediction was made before its label was seen. Always giving the most usual answer "
        f"would be {words.erring(constant)}."
    ]
    if found := run.scores.detection:
        delay = "" if found.delay is None else f", after {found.delay:,.0f} samples on average"
        evidence.append(
            f"The devices noticed {found.tp} of {count_text(found.tp + found.fn, 'true drift')}"
            f"{delay}, with {count_text(found.fp, 'false alarm')}."
        )
    advice = "Add --compare to learn whether a simpler method does as well, and what sharing adds."
    return Worth(
        f"Predictions of {words.target} are {words.erring(run.scores.error or 0)}",
        evidence,
        advice if "files" in run.config else "",
    )


def _compared(run: Run, comparison: Comparison, ours: Contender) -> Worth:
    words, ranked = run.wording, comparison.ranked
    rivals = [c for c in ranked if c.clusters is None and c.name != NOTHING_SHARED]
    best = rivals[0]
    on_device = next((c for c in rivals if c.name != CENTRAL), best)
    evidence = [
        f"Its predictions of {words.target} are {words.erring(ours.error)}.",
        f"Against the best rival ({best.name}: {words.error(best.error)}), "
        f"it errs {_against(run, ours, best)}.",
    ]
    if best is not on_device:
        evidence.append(
            f"That rival must be sent every row. Against the best that runs on a device "
            f"({on_device.name}: {words.error(on_device.error)}), "
            f"it errs {_against(run, ours, on_device)}."
        )
    if alone := next((c for c in ranked if c.name == NOTHING_SHARED), None):
        evidence.append(
            f"What sharing adds: against the same devices with nothing shared "
            f"({words.error(alone.error)}), it errs {_against(run, ours, alone)}."
        )
    deploy = "To start a fleet from these models, use fleet.toml in this run's folder."
    if not best.beats(ours):
        answer = "helps on these logs" if ours.beats(best) else "is close to the best rival"
        advice = deploy
    elif ours.beats(on_device):
        answer, advice = "helps, if the rows must stay on the devices", deploy
    else:
        answer = "does not predict better than simpler methods on these logs"
        advice = f"For predictions alone, {best.name} is the better choice."
    better = next((c for c in ranked if c.clusters is not None and c.beats(ours)), None)
    if better:
        advice = f"The policy {better.name} does better here: replay with --policy {better.name}."
    return Worth(f"Driftbus {answer}", evidence, advice)


def _against(run: Run, ours: Contender, other: Contender) -> str:
    certain = ours.beats(other) or other.beats(ours)
    if not certain and math.isclose(ours.error, other.error, rel_tol=MARGIN):
        return "about as much"
    word = "less" if ours.error < other.error else "more"
    if not other.error or not math.isfinite(ours.error + other.error):
        return word
    share = f"{abs(ours.error / other.error - 1):.0%} {word}"
    if not certain:
        return f"{share}, which may be chance"
    if run.scores.task != "regression":
        return share
    return f"{share}, by {run.wording.error(abs(ours.error - other.error))}"
