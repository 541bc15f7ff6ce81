"""The thesis's five transform sets, on whole batches and on any device.

The operations follow torchvision's definitions. Random numbers come from numpy, so that a GPU
and a CPU transform an image alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driftbus_lab.shift.cache import digest
from driftbus_shared.model import Array

CHUNK = 250
"""How many images are transformed, and their features cached, together."""


@dataclass(frozen=True)
class Transform:
    """`grayscale` and `flip` are probabilities, and `noise` is a standard deviation.

    A `brightness` or `contrast` of n draws a factor from [1 - n, 1 + n].
    """

    name: str
    grayscale: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    flip: float = 0.0
    blur: bool = False
    noise: float = 0.0


NONE = Transform("None")
TRAIN = Transform("Train", grayscale=0.5, brightness=0.5, contrast=0.4)
AGGRESSIVE = Transform("Aggressive", grayscale=1.0, brightness=1.0, contrast=0.9, flip=0.5)
BLUR = replace(AGGRESSIVE, name="Aggressive & Blur", blur=True)
NOISE = replace(AGGRESSIVE, name="Aggressive & Noise", noise=0.1)
TRANSFORMS = (NONE, TRAIN, AGGRESSIVE, BLUR, NOISE)


def chunks(pixels: Array) -> Iterator[Array]:
    for start in range(0, len(pixels), CHUNK):
        yield pixels[start : start + CHUNK]


def apply(transform: Transform, pixels: Array, seed: int, device: torch.device) -> Tensor:
    """uint8 images to transformed float ones in [0, 1].

    The draws depend on the pixels and the seed alone. So the three aggressive sets jitter an image
    alike, and differ only by the blur or the noise.
    """
    rng = np.random.default_rng([seed, int(digest(pixels), 16)])
    images = torch.tensor(pixels, device=device).float() / 255
    draws = torch.tensor(rng.random((6, len(pixels), 1, 1, 1), np.float32), device=device)
    gray, brightness, contrast, order, flip, sigma = draws
    if transform.brightness or transform.contrast:
        brightness = 1 + transform.brightness * (2 * brightness - 1)
        contrast = 1 + transform.contrast * (2 * contrast - 1)
        images = torch.where(
            order < 0.5,
            _contrast(_brighten(images, brightness), contrast),
            _brighten(_contrast(images, contrast), brightness),
        )
    if transform.grayscale:
        images = torch.where(gray < transform.grayscale, _luma(images), images)
    if transform.flip:
        images = torch.where(flip < transform.flip, images.flip(3), images)
    if transform.blur:
        images = _blur(images, 0.1 + 1.9 * sigma)
    if transform.noise:
        noise = rng.standard_normal(pixels.shape, np.float32)
        images = (images + transform.noise * torch.tensor(noise, device=device)).clamp(0, 1)
    return images


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.chunk(3, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _brighten(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp(0, 1)


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = _luma(images).mean((1, 2, 3), keepdim=True)
    return (mean + factor * (images - mean)).clamp(0, 1)


def _blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A 3 × 3 Gaussian kernel with a σ for each image: along the rows, then the columns."""
    side = torch.exp(-0.5 / sigma**2)
    padded = functional.pad(images, (1, 1, 1, 1), mode="reflect")
    rows = padded[..., 1:-1] + side * (padded[..., :-2] + padded[..., 2:])
    both = rows[..., 1:-1, :] + side * (rows[..., :-2, :] + rows[..., 2:, :])
    return both / (1 + 2 * side) ** 2
