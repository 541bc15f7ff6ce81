"""How figures are rounded, so that none that leaves a device is a reading or a label.

The agent's `core/exit.py` applies this to messages, and its `Trainer` to what a model learns.
"""

import numpy as np

from driftbus_shared import scaling
from driftbus_shared.findings import Finding
from driftbus_shared.model import Array, Model
from driftbus_shared.spec import FleetSpec, Scaling, Task
from driftbus_shared.sums import LARGEST, Sums

_STEPS_PER_SPREAD = 4
_STEPS_PER_SIZE = 8
_SPREAD_NOISE = 0.05
_JITTER_SHARE, _JITTER_NEAR_ZERO = 1e-5, 3e-4


def coarse(value: float) -> float:
    """Two significant digits."""
    return float(f"{value:.1e}")


def coarse_finding(finding: Finding) -> Finding:
    """Its sizes to two digits, and its curve and pattern also to a tenth."""

    def tenths(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(round(coarse(value), 1) + 0.0 for value in values)

    size, percent, curve, pattern = finding.size, finding.percent, finding.curve, finding.pattern
    figures: dict[str, object] = {
        "size": size and coarse(size),
        "percent": percent and coarse(percent),
        "degrees": finding.degrees and coarse(finding.degrees),
        "curve": curve and curve.model_copy(update={"values": tenths(curve.values)}),
        "pattern": {name: tenths(pair) for name, pair in pattern.items()} if pattern else None,
    }
    return finding.model_copy(update=figures)


def jitter(mean: Array) -> Array:
    """The largest spread at which readings are one value and noise, like a parked van's position.

    That is agreement to five digits. Noise does not shrink with the reading, so near zero it is
    0.0003, or 30 m in degrees. But a column whose spread is over a thirtieth of its size does vary,
    however small its unit makes the numbers.
    """
    size = np.abs(mean)
    near_zero = np.minimum(np.maximum(size / 30, 1 / LARGEST), _JITTER_NEAR_ZERO)
    return np.asarray(np.maximum(_JITTER_SHARE * size, near_zero))


def still(mean: Array, spread: Array) -> Array:
    return np.asarray(spread <= jitter(mean))


def labels_still(labels: Array) -> bool:
    """Whether a regression's labels are one value, apart from the outer twentieth at each end.

    Any loss on them is that value's distance from a model's answer, so none may be sent.
    """
    outer = len(labels) // 20
    inner = np.partition(labels, (outer, -1 - outer))[outer : len(labels) - outer]
    low, high = max(inner.item(0), -LARGEST), min(inner.item(-1), LARGEST)
    least_spread = (high - low) / (2 * len(inner)) ** 0.5  # That of the two ends alone.
    if least_spread > _JITTER_SHARE * max(-low, high) + _JITTER_NEAR_ZERO:
        return False
    inner = inner.clip(-LARGEST, LARGEST)
    return bool(still(inner.mean(), inner.std()))


def still_step(mean: Array) -> Array:
    """A still column is rounded to this: at least 1, and over a sixteenth of its size."""
    return _power_of_two(np.maximum(np.abs(mean) / _STEPS_PER_SIZE, 1.0))


def blur(mean: Array, spread: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, as they may be sent.

    The mean of a column that varies is rounded to about a quarter of its spread, which is all that
    scaling needs. That of a column that stands still would be its reading, so it is rounded to its
    `still_step`, and its spread is 0.
    """
    stands = still(mean, spread)
    step = np.where(stands, still_step(mean), spread / _STEPS_PER_SPREAD)
    spreads = np.array([coarse(value) for value in spread.tolist()])
    return _rounded(mean, step), np.where(stands, 0.0, spreads)


def round_still_labels(labels: Array, value: float, under: Scaling) -> Array:
    """With those that stand at `value` no finer than a model's scaling already gives the target.

    A target that has never moved is scaled by its size: see `scaling.scaling_for`.
    """
    at = np.array(value)
    never_moved = under.target_scale == (abs(under.target_mean) or 1.0)
    step = np.where(never_moved, still_step(at), under.target_scale / _STEPS_PER_SPREAD)
    return np.where(np.abs(labels - at) <= scaling.WILD * jitter(at), _rounded(at, step), labels)


def round_still_columns(table: Array, mean: Array, scale: Array) -> Array:
    """With each column that stands still no finer than a scaling's `mean` and `scale` give it.

    A mask does not hide what the members have in common, such as the place of their depot. The
    outer twentieth of a column's values at each end may lie anywhere, and stays as it is.
    """
    outer = len(table) // 20
    inner = np.sort(table.clip(-LARGEST, LARGEST), axis=0)[outer : len(table) - outer]
    at = inner.mean(axis=0)
    never_moved = (scale == np.where(mean, np.abs(mean), 1.0)) | still(mean, scale)
    step = np.where(never_moved, still_step(at), scale / _STEPS_PER_SPREAD)
    stands = still(at, inner.std(axis=0)) & (np.abs(table - at) <= scaling.WILD * jitter(at))
    return np.where(stands, _rounded(at, step), table)


def _rounded(values: Array, at_most: Array) -> Array:
    step = _power_of_two(at_most)
    return np.asarray(np.round(values / step) * step + 0.0)  # The sum makes -0.0 into 0.0.


def _power_of_two(at_most: Array) -> Array:
    return np.asarray(np.exp2(np.floor(np.log2(at_most))))


def blur_sums(exact: Sums, noise: np.random.Generator | None = None) -> Sums:
    """With means and spreads rounded by `blur`. Columns that vary keep their correlations.

    For a sum, they get as much `noise` instead. Round figures could be told apart in it.
    """
    was = np.sqrt(exact.variance)
    mean, spread = blur(exact.mean, was)
    if noise:
        shift, gain = noise.uniform(-0.5, 0.5, (2, len(was)))
        mean = np.where(spread > 0, exact.mean + shift * was / _STEPS_PER_SPREAD, mean)
        spread = np.where(spread > 0, was * (1 + gain * _SPREAD_NOISE), 0.0)
    blurred = Sums.from_variance(exact.columns, exact.count, mean, spread**2)
    if not exact.products:
        return blurred
    was = np.where(spread > 0, was, np.inf)
    correlation = exact.covariance / was / was[:, None]
    root = np.sqrt(blurred.scatter)
    scatter = correlation * np.outer(root, root) + 0.0  # A -0.0 would give a still column's sign.
    np.fill_diagonal(scatter, blurred.scatter)
    return blurred.model_copy(update={"scatter": scatter})


def blurred_scaling(spec: FleetSpec, exact: Sums) -> Scaling:
    """For a model whose losses may be sent. They then tell nothing of a still column's reading."""
    return scaling.scaling_for(spec, blur_sums(exact))


def blur_model(spec: FleetSpec, model: Model) -> Model:
    """For a model that release 0.2.0 or earlier has trained under an exact scaling."""
    exact = scaling.moments_of(spec, model.scaling, 1)
    has_moved = np.sqrt(exact.variance) != np.abs(exact.mean)
    wanted = blurred_scaling(spec, exact.model_copy(update={"scatter": exact.scatter * has_moved}))
    if spec.rescales:
        return scaling.rescale(model, wanted)
    return Model(weights=model.weights, scaling=wanted)


def mean_loss(task: Task | None, losses: Array) -> Array:
    """The mean of each row, which must hold `MIN_SAMPLES` losses.

    In regression the largest counts as the second largest, or one outsized label would be the mean
    times the count.
    """
    if task == "regression":
        losses = np.partition(losses, -2, axis=-1)
        losses[..., -1] = losses[..., -2]
    mean: Array = np.add.reduce(losses, -1) / losses.shape[-1]
    return mean
