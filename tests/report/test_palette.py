from itertools import combinations

import numpy as np
import pytest

from driftbus_shared.palette import COLOURS, NEUTRAL, colour, ink, luminance

# Machado, Oliveira and Fernandes, "A Physiologically-based Model for Simulation of Color Vision
# Deficiency", 2009: on linear RGB, at full severity.
VISION = {
    "typical": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def cielab(rgb, vision):
    encoded = np.array(list(bytes.fromhex(rgb[1:]))) / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    x, y, z = np.cbrt(TO_XYZ @ np.clip(VISION[vision] @ linear, 0, 1) / TO_XYZ.sum(axis=1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def nearest(colours, vision):
    return min(
        np.linalg.norm(a - b) for a, b in combinations((cielab(c, vision) for c in colours), 2)
    )


@pytest.mark.parametrize("vision", VISION)
def test_every_pair_of_colours_can_be_told_apart(vision):
    assert nearest([*COLOURS, NEUTRAL], vision) > 15


def test_the_check_rejects_a_red_beside_a_green():
    assert nearest(["#D62728", "#2CA02C"], "deuteranopia") < 15


def test_numbers_are_legible_on_every_colour():
    for background in (*COLOURS, NEUTRAL):
        dark, light = sorted([luminance(background), luminance(ink(background))])
        assert (light + 0.05) / (dark + 0.05) >= 4.5


def test_clusters_count_from_one():
    assert colour(1) == colour(len(COLOURS) + 1) == COLOURS[0]
    assert colour(None) == colour(-1) == NEUTRAL
