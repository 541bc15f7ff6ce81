import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA

from driftbus_lab.shift import measures, transforms
from driftbus_lab.shift.transforms import AGGRESSIVE, BLUR, NOISE, NONE, TRAIN, Transform

PIXELS = np.random.default_rng(0).integers(60, 120, (400, 3, 8, 8), np.uint8)


def apply(transform, seed=0):
    return transforms.apply(transform, PIXELS, seed, torch.device("cpu")).numpy()


def test_none_only_scales():
    np.testing.assert_allclose(apply(NONE), PIXELS / 255, atol=1e-7)


def test_the_seed_decides():
    np.testing.assert_array_equal(apply(NOISE), apply(NOISE))
    assert not np.array_equal(apply(NOISE), apply(NOISE, seed=1))


@pytest.mark.parametrize(("transform", "share"), [(TRAIN, 0.5), (AGGRESSIVE, 1.0)])
def test_the_share_of_gray_images(transform, share):
    gray = np.ptp(apply(transform), axis=1).max(axis=(1, 2)) == 0
    assert gray.mean() == pytest.approx(share, abs=0.07)


@pytest.mark.parametrize(
    ("transform", "enhancer"),
    [
        (Transform("", brightness=0.4), ImageEnhance.Brightness),
        (Transform("", contrast=0.4), ImageEnhance.Contrast),
    ],
)
def test_jitter_is_pillows_with_a_factor_for_each_image(transform, enhancer):
    images = apply(transform) * 255
    factors = images.std(axis=(1, 2, 3)) / PIXELS.std(axis=(1, 2, 3))
    assert (factors.min(), factors.max()) == pytest.approx((0.6, 1.4), abs=0.02)
    for before, after, factor in zip(PIXELS[:20], images, factors, strict=False):
        expected = enhancer(Image.fromarray(before.transpose(1, 2, 0))).enhance(factor)
        np.testing.assert_allclose(after.transpose(1, 2, 0), expected, atol=1.5)


def test_half_are_mirrored_left_to_right():
    images = apply(Transform("", flip=0.5))
    mirrored = (images == apply(NONE)[..., ::-1]).all(axis=(1, 2, 3))
    assert mirrored.mean() == pytest.approx(0.5, abs=0.07)
    np.testing.assert_array_equal(images[~mirrored], apply(NONE)[~mirrored])


def test_blur_is_a_gaussian_on_top_of_aggressive():
    sharp, blurred = apply(AGGRESSIVE)[:5], apply(BLUR)[:5]
    options = {"radius": 1, "mode": "mirror", "axes": (2, 3)}
    candidates = [gaussian_filter(sharp, s, **options) for s in np.linspace(0.1, 2, 400)]
    assert np.abs(candidates - blurred).max(axis=(2, 3, 4)).min(axis=0).max() < 1e-3
    assert np.abs(sharp - blurred).max() > 0.02


def test_noise_is_added_on_top_of_aggressive_and_clipped():
    clean, noisy = apply(AGGRESSIVE), apply(NOISE)
    assert (noisy - clean)[(clean > 0.4) & (clean < 0.6)].std() == pytest.approx(0.1, abs=0.005)
    assert noisy.min() == 0


def test_explained_variance_is_that_of_a_pca():
    images = apply(TRAIN)
    expected = PCA().fit(images.reshape(400, -1)).explained_variance_ratio_.cumsum()
    shares = measures.explained_variance(torch.tensor(images).split(150))
    np.testing.assert_allclose(shares, expected, atol=1e-4)


def test_js_histograms_share_their_edges():
    values = np.random.default_rng(0).random((500, 3))
    assert measures.js_distance(values, values) == 0
    assert measures.js_distance(values, values + 2) == pytest.approx(np.log(2) ** 0.5)
    assert measures.js_distance(np.zeros((9, 1)), np.zeros((9, 1))) == 0
