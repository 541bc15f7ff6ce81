"""Saying in plain words whether clustering helped."""

import math
from collections.abc import Sequence

from driftbus_lab.scoring.comparison import Contender

MARGIN = 0.02
"""An error must be lower by this share to count as lower. Seeds alone move it about as much."""


def verdict(contenders: Sequence[Contender], control: Contender | None, label_delay: int) -> str:
    """`control` is `guarded` held to one cluster, or None if it never made a second."""
    errors = {contender.name: _error(contender) for contender in contenders}
    clusters = {contender.name: contender.clusters or 0 for contender in contenders}
    best, second = sorted(errors, key=errors.__getitem__)[:2]
    plain = min(("global", "local"), key=errors.__getitem__)
    held = errors["guarded"] if control is None else _error(control)
    unclustered = min(held, errors[plain])

    helped = _lower(errors["guarded"], unclustered)
    if helped:
        finding = (
            f"Clustering helps on these logs: guarded errs {_less(errors['guarded'], held)} less "
            f"than when it is held to one cluster, and {_less(errors['guarded'], errors[plain])} "
            f"less than {plain}."
        )
    elif helped := clusters["retrain"] > 1 and _lower(errors["retrain"], unclustered):
        finding = (
            f"Clustering helps on these logs: retrain errs "
            f"{_less(errors['retrain'], errors[plain])} less than {plain}."
        )
    else:
        if control is None:
            reason = "guarded never needed a second cluster"
        elif _lower(errors["guarded"], held):
            reason = f"{plain} does as well without it"
        else:
            reason = "guarded does as well when it is held to one cluster"
        finding = f"Clustering does not help on these logs: {reason}."

    if not _lower(errors[best], errors[second]):
        ranking = f"The lowest errors, of {best} and {second}, are within {MARGIN:.0%}."
    else:
        lead = _less(errors[best], errors[second])
        ranking = f"The lowest error is that of {best}, {lead} below {second}."
        if best == "guarded" and not helped:
            ranking += " It owes that to its mixture of models, not to clusters."
    if errors["last label"] <= 1.25 * errors[best] and not label_delay:
        ranking += (
            " Repeating the last label is hard to beat here: if your labels come late, "
            "compare again with --label-delay."
        )
    return f"{finding} {ranking}"


def _error(contender: Contender) -> float:
    return math.inf if contender.quality.error is None else contender.quality.error


def _lower(error: float, other: float) -> bool:
    return error < (1 - MARGIN) * other


def _less(error: float, other: float) -> str:
    return f"{1 - error / other:.0%}"
