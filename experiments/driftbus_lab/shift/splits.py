"""How training samples are shared among clients. A split is one array of indices per client."""

import numpy as np

from driftbus_shared.errors import UserError
from driftbus_shared.model import Array

CLIENTS = 10
CONCENTRATION = 0.5
MIN_SAMPLES = 2
"""BatchNorm cannot train on fewer."""

_DRAWS_AT_ONCE, _ATTEMPTS = 500, 400


def iid(labels: Array, rng: np.random.Generator) -> list[Array]:
    """Equal shares, at random."""
    _check_enough(labels)
    return np.array_split(rng.permutation(len(labels)), CLIENTS)


def dirichlet(labels: Array, rng: np.random.Generator) -> list[Array]:
    """Each class in proportions drawn from Dirichlet(0.5), redrawn until no client is short.

    With 30 samples about one draw in a thousand will do, hence many draws at once.
    """
    _check_enough(labels)
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    totals = np.array([len(indices) for indices in members])[:, None]
    for _ in range(_ATTEMPTS):
        shares = rng.dirichlet([CONCENTRATION] * CLIENTS, (_DRAWS_AT_ONCE, len(members)))
        ends = np.rint(shares.cumsum(axis=2) * totals).astype(int)  # draw, class, client
        sizes = np.diff(ends.sum(axis=1), prepend=0)
        if len(usable := np.flatnonzero(sizes.min(axis=1) >= MIN_SAMPLES)):
            cuts = zip(members, ends[usable[0]], strict=True)
            pieces = [np.split(indices, end[:-1]) for indices, end in cuts]
            return [np.concatenate(client) for client in zip(*pieces, strict=True)]
    raise UserError(
        f"no Dirichlet split of {len(labels)} training samples gave each of {CLIENTS} clients "
        f"{MIN_SAMPLES} samples. Use more training samples"
    )


def _check_enough(labels: Array) -> None:
    if len(labels) < CLIENTS * MIN_SAMPLES:
        raise UserError(
            f"{len(labels)} training samples are too few to give each of {CLIENTS} clients "
            f"{MIN_SAMPLES}. Use more training samples"
        )
