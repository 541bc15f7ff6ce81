"""What the first screen counts, in which order, and what it says of the predictions."""

import numpy as np
import pytest

from driftbus_lab.report import measures
from driftbus_lab.report.overview import overview
from driftbus_lab.scoring.comparison import Comparison, Contender
from tests.report.runs import finding, scored
from tests.scoring.cases import record, trace

DAY, START = 86_400.0, 1.7e9
CONFIG = {"spec": {"policy": {"name": "guarded"}, "data": {"target": "y", "units": {"y": "g/s"}}}}


def of_events(*events):
    traces = {name: trace([0] * 40, [0] * 40, 1) for name in "abcd"}
    return overview(scored(record(traces, events, [1])))


def test_only_what_is_open_counts_by_kind_and_then_by_size():
    summary = of_events(
        finding(1, "a", "input_stopped", 0, state="closed"),  # A lone closing event is enough.
        finding(2, "b", "deviates", 5, size=0.6),
        finding(3, "c", "deviates", 30, size=-4.0),
        finding(4, "c", "stuck", 35),
    )
    assert [concern.finding for concern in summary.concerns] == [4, 3, 2]
    assert summary.attention == "2 of 4 devices to look at"
    assert summary.remarks == ["Not counted: 1 finding already over."]
    assert summary.concerns[0].text == "x stuck. Since sample 35, for 5 samples so far."


MUTE = {"device": None, "kind": "stuck", "column": None}
VERDICT = {"type": "verdict", "finding": 1, "verdict": "fault"}


@pytest.mark.parametrize(
    ("done", "undone"),
    [
        ({"type": "acknowledged", "finding": 1}, {"type": "unacknowledged", "finding": 1}),
        (MUTE | {"type": "muted"}, MUTE | {"type": "unmuted"}),
        (VERDICT, VERDICT | {"undone": True}),
    ],
)
def test_what_is_handled_does_not_count(done, undone):
    events = finding(1, "a", "stuck", 5), finding(2, "b", "missing", 5), done
    assert [concern.finding for concern in of_events(*events).concerns] == [2]
    assert of_events(*events).remarks == ["Not counted: 1 finding open but handled."]
    assert len(of_events(*events, undone).concerns) == 2


def test_a_finding_of_the_fleet_alone_is_not_called_nothing():
    summary = of_events(finding(1, None, "stuck", 5, devices=["a", "b", "c"]))
    assert summary.attention == "Look at the fleet as a whole"


def test_silent_logs_are_open_and_the_longest_silence_is_first():
    days = {
        "whole": range(700),
        "young": range(340, 360),
        "old": range(600),
        "returned": [*range(100), *range(400, 560)],
        "seasonal": [*range(100), *range(400, 560)],
        "nearly": range(690),
    }
    traces = {
        name: trace([0] * len(own))._replace(time=START + DAY * np.array(own))
        for name, own in days.items()
    }

    def stop(number, device, since, until, state="open"):
        moments = {"since": START + DAY * since, "at": START + DAY * until}
        return finding(number, device, "input_stopped", 0, state=state, column=None, **moments)

    events = stop(1, "old", 599, 690), stop(2, "young", 359, 370)
    run = scored(record(traces, [*events, stop(3, "returned", 99, 400, "closed")]))
    assert [(c.device, c.text.split("for ")[1]) for c in overview(run).concerns] == [
        ("young", "340 d so far."),
        ("returned", "140 d so far."),
        ("old", "100 d so far."),
    ]


def test_a_large_error_is_named_but_not_counted():
    traces = {name: trace([0] * 40, [9 if name == "a" else 1] * 40, 1) for name in "abcd"}
    summary = overview(scored(record(traces), None, "regression", config=CONFIG))
    assert not summary.concerns
    assert summary.remarks == ["Hardest to predict is a: off by 9 g/s, where 1 g/s is usual."]


def compared(rival, alone):
    """Driftbus is off by 1, steadily. The rival's error swings, so a small gap may be chance."""
    errors = {"guarded": [1] * 400, "nothing shared": [alone] * 400}
    errors["least squares"] = [0] * 100 + [4 * rival] * 50 + [0] * 200 + [4 * rival] * 50
    traces = {name: {"a": trace([0] * 400, own)} for name, own in errors.items()}
    contenders = [
        Contender.of(name, own, "regression", clusters=1 if name == "guarded" else None)
        for name, own in traces.items()
    ]
    comparison = Comparison(contenders=contenders, verdict="")
    return scored(
        record(traces["guarded"]), None, "regression", comparison=comparison, config=CONFIG
    )


@pytest.mark.parametrize(
    ("rival", "alone", "answer", "fleet"),
    [
        (2, 2, "helps on these logs: it errs 50% less than the best rival", True),
        (2, 0.99, "helps on these logs", False),
        (1.1, 2, "is ahead: it errs 9% less than the best rival, which may be chance", True),
        (1.01, 2, "comes first, but within 2% of the best rival", True),
        (0.885, 0.7, "is behind: it errs 13% more than the best rival, which may be", False),
        (0.5, 2, "does not help on these logs: it errs 100% more than least squares", False),
    ],
)
def test_the_comparison_says_who_leads_and_advises_a_fleet_only_if_it_helps(
    rival, alone, answer, fleet
):
    worth = overview(run := compared(rival, alone)).worth
    assert worth.answer.startswith(f"Driftbus {answer}")
    assert ("start a fleet" in worth.advice) == fleet
    assert "policy guarded" in worth.evidence[0] and "off by 1 g/s" in worth.evidence[0]
    table = measures.comparison(run).text()
    assert "MAE (g/s)" in table and "Driftbus as it ran" in table


def test_the_headline_says_which_devices_are_not_scored():
    traces = {"a": trace([0] * 40, [1] * 40), "b": trace([np.nan] * 40, [1] * 40)}
    worth = overview(scored(record(traces), None, "regression", config=CONFIG)).worth
    assert worth.answer == "Predictions of y are off by 1 g/s. 1 of 2 devices is not scored"
    assert "No label ever came on b" in worth.evidence[-1]


def test_a_finding_of_the_fleet_names_its_first_devices():
    summary = of_events(finding(1, None, "stuck", 5, devices=list("abcd")))
    assert "The fleet, on a, b, c and 1 more: x stuck." in summary.whom()
