"""What a team would build if it could upload all its data: one gradient-boosted model.

It is refitted at growing intervals on all the labels that have arrived on any device. Rows of a
device that has had no label yet go to a second model, which takes no lags. An angle has a model
for its sine and one for its cosine.
"""

from typing import Any

import numpy as np

from driftbus_lab.compare.rivals.known import Arrivals, arrivals, inputs
from driftbus_lab.information import clock
from driftbus_lab.plan import Plan, Trace
from driftbus_shared import angles
from driftbus_shared.model import Array

_FITS = 14
_TREES = 150
_FEWEST = 40
"""Labels for the first fit: two leaves of LightGBM's smallest size. Until then, the last label."""


def central(plan: Plan) -> dict[str, Trace]:
    classes = len(plan.spec.data.classes)
    known = {device: arrivals(plan, device) for device in plan.streams}
    plain = np.vstack([inputs(plan, device) for device in known])
    lagged = np.hstack([plain, np.vstack([one.lags(classes) for one in known.values()])])
    label = np.concatenate([one.label for one in known.values()])
    prediction = np.concatenate([one.newest() for one in known.values()])
    unlabelled = np.isnan(prediction)
    moment, arrival = map(np.concatenate, zip(*map(_moments, known.values()), strict=True))

    arrived = np.sort(arrival[np.isfinite(arrival)])
    if len(arrived) >= _FEWEST:
        counts = np.geomspace(_FEWEST, len(arrived), _FITS, endpoint=False).round().astype(int)
        fits = np.unique(arrived[counts - 1])
        for start, end in zip(fits, [*fits[1:], np.inf], strict=True):
            taught, due = arrival <= start, (moment > start) & (moment <= end)
            # Lags are of use once most of the rows to learn from had some.
            with_lags = due & ~unlabelled & ((taught & ~unlabelled).sum() * 2 > taught.sum())
            for x, rows in ((lagged, with_lags), (plain, due & ~with_lags)):
                if rows.any() and plan.spec.data.circular:
                    point = angles.points(label[taught]).T
                    both = [_fit_and_predict(x[taught], part, x[rows], 0) for part in point]
                    prediction[rows] = angles.directions(np.transpose(both))
                elif rows.any():
                    prediction[rows] = _fit_and_predict(x[taught], label[taught], x[rows], classes)
    ends = np.cumsum([len(one.label) for one in known.values()])
    parts = zip(known.items(), np.split(prediction, ends[:-1]), strict=True)
    return {device: one.trace(part) for (device, one), part in parts}


def _moments(known: Arrivals) -> tuple[Array, Array]:
    """When each row is predicted, and when its label arrives: in data time, or else in rows."""
    times = clock(known.stream)
    moment = np.arange(len(known.label), dtype=float) if times is None else times
    arrival = np.full(len(moment), np.inf)
    arrival[known.taught] = moment[known.after]
    return moment, arrival


def _fit_and_predict(x: Array, y: Array, rows: Array, classes: int) -> Array:
    import lightgbm  # It is slow to import.

    settings: dict[str, Any] = {"verbosity": -1, "deterministic": True, "force_col_wise": True}
    settings |= (
        {"objective": "multiclass", "num_class": classes} if classes else {"objective": "l1"}
    )
    out = np.asarray(lightgbm.train(settings, lightgbm.Dataset(x, y), _TREES).predict(rows))
    return np.asarray(out.argmax(axis=1)) if classes else out
