"""What a run comes to, in sentences: the report's first screen, and the terminal's summary."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from driftbus_agent.formats.names import shown
from driftbus_lab.compare.names import ALONE as NOTHING_SHARED
from driftbus_lab.compare.names import CENTRAL
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import finding_spans
from driftbus_lab.report.ranking import Concern, concerns, large_errors
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.comparison import MARGIN, Comparison, Contender
from driftbus_lab.scoring.prediction import errors
from driftbus_shared import angles
from driftbus_shared.sentences import ALONE, count_text, printable, unjudged_texts

SHOWN = 5
"""Concerns on the first screen."""
_NAMED = 3


class Worth(NamedTuple):
    """Whether Driftbus helps, the `evidence`, and what to do next."""

    answer: str
    evidence: Sequence[str]
    advice: str = ""


class Overview(NamedTuple):
    """`attention` heads the `concerns`, and `remarks` follow them on all that does not count. A
    run without a target has no `worth`."""

    worth: Worth | None
    attention: str
    concerns: Sequence[Concern]
    remarks: Sequence[str]
    originals: Mapping[str, str]
    """What the logs call the devices that had to be renamed."""

    def subject(self, concern: Concern) -> str:
        if concern.device:
            return self._named(concern.device)
        names = [self._named(name) for name in concern.devices]
        return f"The fleet, on {_some(names)}" if names else "The fleet"

    def _named(self, device: str) -> str:
        return f"{device} ({shown(self.originals[device])})" if device in self.originals else device

    def text(self) -> str:
        if self.worth is None:
            return self.whom()
        lines = [self.worth.answer, *(f"  {line}" for line in self.worth.evidence)]
        lines += [f"  {self.worth.advice}"] * bool(self.worth.advice)
        return f"{_wrapped(lines)}\n{self.whom()}"

    def whom(self) -> str:
        lines = [self.attention]
        lines += [
            f"  {self.subject(c)}: {c.text} {c.advice}".rstrip() for c in self.concerns[:SHOWN]
        ]
        lines += [f"  {text}" for text in self.remarks]
        return _wrapped(lines)


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(printable(x), 100, subsequent_indent="    ") for x in lines)


def overview(run: Run) -> Overview:
    found, devices = concerns(run), len(run.record.traces)
    named = {concern.device for concern in found}
    if needing := len(named - {None}):
        attention = f"{needing:,} of {count_text(devices, 'device')} to look at"
        attention += ", and the fleet as a whole" * (None in named)
    else:
        attention = "Look at the fleet as a whole" if found else _nothing_found(run)
    contenders = run.comparison.contenders if run.comparison else ()
    ours = next((c for c in contenders if c.name == run.policy), None)
    if run.scores.task is None:
        worth = None
    elif run.scores.error is None:
        worth = Worth(
            "The predictions cannot be scored", ["There is no label to compare them with."]
        )
    else:
        worth = _compared(run, run.comparison, ours) if run.comparison and ours else _alone(run)
    limits = unjudged_texts(run.record.unjudged or {})
    if unused := run.config.get("left_out_columns"):
        limits.append(f"Not judged, as the replay left them out: {_some(unused)}.")
    limits += [ALONE] * (devices == 1)
    originals = {name: text for text, name in run.config.get("renamed_devices", {}).items()}
    return Overview(worth, attention, found, [*_remarks(run, found), *limits], originals)


def _remarks(run: Run, found: Sequence[Concern]) -> Iterator[str]:
    if found and (zone := Axis.of(run).zone_note):
        yield zone
    if len(found) > SHOWN:
        yield f"{len(found) - SHOWN:,} more, less pressing, are in the report's table of devices."
    others = Counter(span.view.is_open for span in finding_spans(run) if not span.pressing)
    states = (True, "open but handled"), (False, "already over")
    if counts := [f"{count_text(others[key], 'finding')} {s}" for key, s in states if others[key]]:
        yield f"Not counted: {' and '.join(counts)}."
    if large := large_errors(run):
        (name, error), *rest = large.items()
        more = f" Large errors also on {_some([name for name, _ in rest])}." * bool(rest)
        yield f"Hardest to predict is {name}: {error}.{more}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def _nothing_found(run: Run) -> str:
    """Agents' logs and older run folders do not say which columns could be judged."""
    if spans := finding_spans(run):
        return "All that is open has been handled" if spans[0].view.is_open else "Nothing is open"
    if (unjudged := run.record.unjudged) is None:
        return "No finding on a device is recorded"
    if short := sum("young" in own.values() for own in unjudged.values()):
        logs = count_text(len(run.record.traces), "log")
        verb = "is" if short == 1 else "are"
        return f"Nothing found so far, but {short:,} of {logs} {verb} too short to tell"
    return "Nothing found in the columns that can be judged" if unjudged else "No device stands out"


def _unscored(run: Run) -> list[str]:
    return [name for name, trace in run.record.traces.items() if np.isnan(trace.label).all()]


def _where_scored(run: Run) -> str:
    devices, unscored = len(run.record.traces), len(_unscored(run))
    verb = "is" if unscored == 1 else "are"
    return f". {unscored:,} of {devices:,} devices {verb} not scored" if unscored else ""


def _how_scored(run: Run) -> Iterator[str]:
    if unscored := _unscored(run):
        yield f"No label ever came on {_some(unscored)}, so nothing is known of the error there."
    if any(trace.circular for trace in run.record.traces.values()):
        yield "Each figure is a mean absolute error in degrees, the short way round the circle."
    elif run.scores.task == "regression" and not run.wording.unit:
        yield f"Each figure is a mean absolute error, in the logs' unit of {run.wording.target}."


def _alone(run: Run) -> Worth:
    words, task = run.wording, run.scores.task
    label = np.concatenate([trace.label for trace in run.record.traces.values()])
    label = label[~np.isnan(label)]
    if circular := any(trace.circular for trace in run.record.traces.values()):
        label = angles.unwrapped(label)
    usual = np.median(label) if task == "regression" else np.bincount(label.astype(int)).argmax()
    constant = float(errors(label, np.full(len(label), usual), task, circular).mean())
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
        f"Predictions of {words.target} are {words.erring(run.scores.error or 0)}"
        + _where_scored(run),
        [*evidence, *_how_scored(run)],
        advice if "files" in run.config else "",
    )


def _compared(run: Run, comparison: Comparison, ours: Contender) -> Worth:
    words, ranked = run.wording, comparison.ranked
    rivals = [c for c in ranked if c.clusters is None and c.name != NOTHING_SHARED]
    best = rivals[0]
    on_device = next((c for c in rivals if c.name != CENTRAL), best)
    evidence = [
        f"Driftbus ran with its policy {ours.name}. Its predictions of {words.target} are "
        f"{words.erring(ours.error)}.",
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
    advice = "To start a fleet from these models, use fleet.toml in this run's folder."
    if ours.beats(best):
        answer = f"helps on these logs: it errs {_share(ours, best)} than the best rival"
    elif best.beats(ours) and ours.beats(on_device):
        answer = "helps, if the rows must stay on the devices"
    elif best.beats(ours):
        answer = f"does not help on these logs: it errs {_share(ours, best)} than {best.name}"
        advice = f"For predictions alone, {best.name} is the better choice."
    elif math.isclose(ours.error, best.error, rel_tol=MARGIN):
        place = "comes first, but" if ours is ranked[0] else "is"
        answer = f"{place} within {MARGIN:.0%} of the best rival"
    else:
        place = "is ahead" if ours.error < best.error else "is behind"
        answer = f"{place}: it errs {_share(ours, best)} than the best rival, which may be chance"
    if alone and not ours.beats(alone) and not on_device.beats(ours):
        gain = "no gain" if alone.error <= ours.error else "no sure gain"
        advice = (
            f"Sharing brings these predictions {gain}, so they need no fleet: each device can run "
            "by itself, without a broker."
        )
    better = next((c for c in ranked if c.clusters is not None and c.beats(ours)), None)
    if better:
        advice = f"The policy {better.name} does better here: replay with --policy {better.name}."
    return Worth(f"Driftbus {answer}{_where_scored(run)}", [*evidence, *_how_scored(run)], advice)


def _share(ours: Contender, other: Contender) -> str:
    word = "less" if ours.error < other.error else "more"
    if not other.error or not math.isfinite(ours.error + other.error):
        return word
    return f"{abs(ours.error / other.error - 1):.0%} {word}"


def _against(run: Run, ours: Contender, other: Contender) -> str:
    certain = ours.beats(other) or other.beats(ours)
    if not certain and math.isclose(ours.error, other.error, rel_tol=MARGIN):
        return "about as much"
    share, gap = _share(ours, other), abs(ours.error - other.error)
    if run.scores.task == "regression" and math.isfinite(gap):
        share += f", by {run.wording.error(gap)}"
    return share if certain else f"{share}, which may be chance"
