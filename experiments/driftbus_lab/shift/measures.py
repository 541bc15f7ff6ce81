"""How far a transform moves the images: the two measures of the thesis's table 1."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.spatial.distance import jensenshannon
from torch import Tensor
from torch.nn import functional

from driftbus_shared.model import Array

_BINS = 256
_PCA_SIDE = 32


def js_distance(a: Array, b: Array) -> float:
    """The root of the Jensen-Shannon divergence (in nats), averaged over the columns.

    Each column's two histograms share their edges. Two samples of one distribution are not 0
    apart, and the smaller they are, the further.
    """
    distances = []
    for left, right in zip(a.T.astype(np.float64), b.T.astype(np.float64), strict=True):
        span = min(left.min(), right.min()), max(left.max(), right.max())
        p, q = (np.histogram(column, _BINS, span)[0] for column in (left, right))
        distances.append(jensenshannon(p, q))
    return float(np.mean(distances))


def explained_variance(batches: Iterable[Tensor]) -> Array:
    """Element m - 1 is the share of the pixels' variance in the first m principal components.

    Only the covariance is kept, never the images. Those larger than 32 × 32 are averaged down.
    """
    count, sums, products = 0, torch.empty(0), torch.empty(0)
    for images in batches:
        if images.shape[-1] > _PCA_SIDE:
            images = functional.adaptive_avg_pool2d(images, _PCA_SIDE)
        rows = images.flatten(1) - 0.5  # near the mean, or float32 would lose the variance in it
        if not count:
            width = rows.shape[1]
            sums, products = rows.new_zeros(width), rows.new_zeros(width, width)
        count += len(rows)
        sums += rows.sum(dim=0)
        products.addmm_(rows.T, rows)
    scatter = products - torch.outer(sums, sums) / count
    variances = torch.linalg.eigvalsh(scatter).flip(0).double()
    shares: Array = (variances.cumsum(0) / variances.sum()).clamp(0, 1).cpu().numpy()
    return np.nan_to_num(shares, nan=1.0)  # images that are all alike leave nothing to explain
