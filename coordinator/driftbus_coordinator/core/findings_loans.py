"""Pooling what devices hold to be normal, for one that is too new to know.

Devices differ, so a loan is wider than any lender's own: its covariances include how their means
differ, and its limits include how far the furthest of them is from the pool.

A message gives its columns by their positions in the present spec. The store has their names.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import NORMALS, Normals
from driftbus_shared import messages as m
from driftbus_shared.findings import MAX_NORMALS, WINDOWS, Normal
from driftbus_shared.spec import DataSpec

_LENDERS = range(2, 13)
"""How many make a loan. One alone says nothing of how devices differ."""
_KEPT = 256
_LARGEST = 1e30


def deposit(fleet: Fleet, device: str, normals: Sequence[Normal]) -> None:
    """Keep the newest of each device, and of a large fleet only the latest."""
    records = fleet.records(NORMALS)
    if device not in records and len(records) >= _KEPT:
        fleet.drop(NORMALS, min(records, key=lambda name: records[name]["time"]))
    plain = [{key: np.asarray(value).tolist() for key, value in normal} for normal in normals]
    plain = with_names(plain, fleet.spec.data)
    fleet.put(NORMALS, device, Normals(time=fleet.now, normals=plain))


def with_names(normals: Sequence[dict[str, Any]], data: DataSpec) -> list[dict[str, Any]]:
    """With `columns` in place of `positions`. One with a position that `data` lacks is left out."""
    names = dict(enumerate((*data.features, data.target)))
    return [
        {key: value for key, value in normal.items() if key != "positions"}
        | {"columns": [names[at] for at in normal["positions"]]}
        for normal in normals
        if names.keys() >= set(normal["positions"])
    ]


def lend(fleet: Fleet, device: str, peers: Sequence[str]) -> None:
    """Nothing is lent of a group that has lost a column, as its limits rested on that one too."""
    records, data = fleet.records(NORMALS), fleet.spec.data
    places = {name: at for at, name in enumerate((*data.features, data.target))}
    alike: dict[tuple[int, ...], list[dict[str, list[float]]]] = {}
    for name in peers:
        if name in records and name != device and not fleet.quarantined(name):
            for normal in records[name]["normals"]:
                if places.keys() >= set(normal["columns"]):
                    positions = tuple(places[column] for column in normal["columns"])
                    alike.setdefault(positions, []).append(normal)
    pools = [
        _pool(positions, normals[: _LENDERS[-1]])
        for positions, normals in alike.items()
        if len(normals) >= _LENDERS[0]
    ]
    if pools:
        fleet.send(device, m.Loan(epoch=fleet.state.epoch, normals=pools[:MAX_NORMALS]))


def _pool(positions: tuple[int, ...], normals: list[dict[str, list[float]]]) -> Normal:
    """A column that some lender has not seen to vary is left for the borrower to learn."""
    means, spreads, changes, correlations, usuals = (
        np.array([normal[key] for normal in normals])
        for key in ("mean", "spread", "changes", "correlation", "usual")
    )
    known, mean = (spreads > 0).all(0), means.mean(0)
    spread = np.sqrt((spreads**2 + (means - mean) ** 2).mean(0)) * known
    scale = known / np.where(known, spread, 1.0)
    apart, own = (means - mean) * scale, spreads * scale
    correlation = (correlations.clip(-1, 1) * own[:, :, None] * own[:, None]).mean(0)
    correlation += apart.T @ apart / len(normals)
    np.fill_diagonal(correlation, 1.0)
    precision = np.linalg.pinv(correlation, hermitian=True)
    usual = usuals.max(0)
    bias = np.abs(apart @ precision) / np.sqrt(np.maximum(precision.diagonal(), 1.0))
    usual[: len(WINDOWS)] += bias.max(0)
    return Normal(
        positions=positions,
        mean=mean.astype(np.float32),
        spread=np.minimum(spread, _LARGEST).astype(np.float32),
        changes=(changes.min(0).clip(0, 1) * known).astype(np.float16),
        correlation=correlation.astype(np.float16),
        usual=usual.clip(0, 1e4).astype(np.float16),
    )
