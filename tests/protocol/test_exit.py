"""What the device's exit rounds, what it withholds, and that it knows every number that is sent."""

import typing

import numpy as np
import pytest
from pydantic import BaseModel

from driftbus_agent.core.exit import ROUNDED, SHARED_BY_CHOICE, UNCHANGED, Exit, release_statistics
from driftbus_shared import messages as m
from driftbus_shared.findings import Finding, Moment, Symptom
from driftbus_shared.masked_sums import Recipe
from driftbus_shared.sums import Sums

EXACT = 1.23456789
FIGURES = {
    "loss": EXACT,
    "reason": m.Reason(test="error", values={"z": EXACT}),
    "scores": [m.Score(1, 2, EXACT, 30), m.Score(2, 2, np.inf, 30)],
}


def numeric_fields(annotation, place=None):
    """Each class and field under `annotation` that can hold anything but text or a flag."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal and all(isinstance(choice, str) for choice in arguments):
        return set()
    if origin is typing.Annotated:
        return numeric_fields(arguments[0], place)
    if arguments:
        return set().union(*(numeric_fields(argument, place) for argument in arguments))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        names = annotation.model_fields
    elif not (names := getattr(annotation, "_fields", ())):
        return set() if annotation in (str, bool, type(None), ...) else {place}
    found, hints = set(), typing.get_type_hints(annotation)
    for name in names:
        owner = next(c for c in annotation.__mro__ if name in vars(c).get("__annotations__", ()))
        found |= numeric_fields(hints[name], (owner.__name__, name))
    return found


def known():
    tables = [*ROUNDED.items(), *UNCHANGED.items(), *SHARED_BY_CHOICE.items()]
    return {(owner, name) for owner, names in tables for name in names}


def test_the_exit_knows_every_numeric_field_that_a_device_sends():
    assert set().union(*map(numeric_fields, m.UP.values())) == known()


def test_a_new_field_is_noticed_however_deep_it_lies():
    class Detailed(Finding):
        readings: dict[str, tuple[float, ...]] | None = None

    class Longer(m.Heartbeat):
        temperature: int = 0
        findings: tuple[Detailed, ...] = ()

    assert numeric_fields(Longer) - known() == {("Longer", "temperature"), ("Detailed", "readings")}


def after(labels):
    exit = Exit("regression")
    for label in labels:
        exit.recent.add(1.0, label)
    return exit


def test_losses_reasons_and_sizes_leave_with_two_digits():
    when = {"since": Moment(index=1), "opened": Moment(index=2)}
    finding = Finding(symptom=Symptom("deviates"), size=EXACT, percent=10 * EXACT, **when)
    assert after(range(30)).release(m.Found, FIGURES | {"findings": [finding], "at": EXACT}) == {
        "loss": 1.2,
        "reason": m.Reason(test="error", values={"z": 1.2}),
        "scores": [m.Score(1, 2, 1.2, 30)],
        "findings": [Finding(symptom=finding.symptom, size=1.2, percent=12, **when)],
        "at": EXACT,
    }


@pytest.mark.parametrize(
    ("recent", "scored"),
    [([7.0] * 30, None), (range(29), None), (range(30), np.full(30, 7.0))],
    ids=["the recent ones", "too few to know", "the scored ones"],
)
def test_no_loss_leaves_while_the_labels_stand_still(recent, scored):
    sent = after(recent).release(m.Found, FIGURES, scored)
    assert sent == {"loss": None, "reason": m.Reason(test="error"), "scores": []}


def test_sums_leave_rounded_with_their_correlations_and_without_a_column_of_few_readings():
    rng = np.random.default_rng(0)
    speed = rng.normal(1000.3, 1.0, 300)
    rare = np.where(np.arange(300) < 29, speed, np.nan)
    rows = np.column_stack([speed, rng.normal(speed, 1.0), rng.normal(48.137154, 3e-5, 300), rare])
    exact = Sums.of(("speed", "power", "latitude", "rare"), rows, products=True)

    (sent,), _ = release_statistics([exact], Recipe(length=1, bits=32, bound=1, alone=True), bytes)

    assert Sums.model_validate(sent.model_dump()) == sent
    assert sent.count.tolist() == [300, 300, 300, 0]
    assert sent.mean.tolist() == [1000.25, 1000.25, 48, 0]
    spread = np.sqrt(sent.variance)
    np.testing.assert_allclose(spread[:2], rows[:, :2].std(0).round(1))
    assert sent.covariance[0, 1] / spread[:2].prod() == pytest.approx(np.corrcoef(rows.T)[0, 1])
    assert not sent.scatter[2:].any() and not np.signbit(sent.scatter).any()
