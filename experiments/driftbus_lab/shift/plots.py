"""The thesis's figures, as PNG."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes

from driftbus_lab.report import canvas
from driftbus_lab.shift import transforms
from driftbus_lab.shift.hyperplane import Boundary
from driftbus_lab.shift.training import MODELS
from driftbus_shared.model import Array
from driftbus_shared.palette import COLOURS

_MARKERS = "os^D"
_SCATTERED = 1000
_STILL_LEARNING = "still learning: it sees labels that the frozen models do not"


@canvas.styled()
def boundaries(points: Array, boundary: Boundary, degrees: int) -> bytes:
    figure = canvas.figure("Figures 1 and 2. The data before and after a rotation", 4.9)
    points = points[:_SCATTERED]
    for axes, angle in zip(figure.subplots(1, 2), (0, degrees), strict=True):
        rotated = boundary.rotated(angle)
        for label in (0, 1):
            x, y = points[rotated.label(points) == label].T
            axes.plot(x, y, _MARKERS[label], color=COLOURS[label], ms=2.5, label=f"Class {label}")
        _draw_boundary(axes, rotated, "-", "Boundary")
        if angle:
            _draw_boundary(axes, boundary, ":", "Boundary before the rotation")
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Feature 1", ylabel="Feature 2", aspect="equal")
        axes.set_title(f"Rotated by {angle}°" if angle else "Original", fontsize=10)
    canvas.legend(figure, list(zip(*axes.get_legend_handles_labels(), strict=True)))
    return canvas.png(figure)


def _draw_boundary(axes: Axes, boundary: Boundary, style: str, label: str) -> None:
    along = boundary.rotated(90).normal
    x, y = np.transpose([boundary.centre - along, boundary.centre + along])
    axes.plot(x, y, style, color=canvas.INK, label=label)


@canvas.styled()
def accuracy(title: str, angles: Sequence[int], panels: Mapping[str, Mapping[str, Array]]) -> bytes:
    """Each line is the mean of the repeats, and its band one standard deviation either way."""
    figure = canvas.figure(title, 4.2, max(canvas.WIDTH, 2.8 * len(panels)))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (heading, models) in zip(row, panels.items(), strict=True):
        for number, (name, curves) in enumerate(models.items()):
            mean, band, shade = curves.mean(axis=0), deviation(curves), COLOURS[number]
            line, state = ("-", "frozen") if name in MODELS else ("--", _STILL_LEARNING)
            style = line + _MARKERS[number]
            axes.fill_between(angles, mean - band, mean + band, color=shade, alpha=0.18, lw=0)
            axes.plot(angles, mean, style, color=shade, ms=3.5, label=f"{name}, {state}")
        axes.set(xlabel="Rotation (degrees)", xticks=angles)
        axes.set_title(heading, fontsize=10)
        axes.grid()
    row[0].set(ylabel="Accuracy", ylim=(min(0.45, row[0].get_ylim()[0]), 1.005))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return canvas.png(figure)


def deviation(curves: Array) -> Array:
    """The sample standard deviation over the repeats, and 0 for a single one."""
    result: Array = curves.std(axis=0, ddof=min(1, len(curves) - 1))
    return result


@canvas.styled()
def transformed(pixels: Array, seed: int) -> bytes:
    """A row for each image, and a column for each transform."""
    figure = canvas.figure("Figure 3. Test images under each transform", 1.6 * len(pixels) + 0.6)
    grid = figure.subplots(len(pixels), len(transforms.TRANSFORMS), squeeze=False)
    for column, transform in zip(grid.T, transforms.TRANSFORMS, strict=True):
        column[0].set_title(transform.name, fontsize=10)
        images = transforms.apply(transform, pixels, seed, torch.device("cpu"))
        for axes, image in zip(column, images, strict=True):
            axes.imshow(image.permute(1, 2, 0).clamp(0, 1).numpy(), interpolation="nearest")
            axes.set_axis_off()
    return canvas.png(figure)
