from itertools import product

import numpy as np
import pytest
import torch

from dvpf_gallery.scores import aligned, blinded, paired_scores, pooled, scores, unit

KINDS = pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])


def rows(*shape, seed=0):
    return unit(np.random.default_rng(seed).normal(size=shape).astype("float32"))


@KINDS
def test_the_blinded_score_is_the_best_cosine_over_all_signs(kind):
    first = rows(300, 12)
    second = rows(700, 12, seed=1)
    best = np.max([first * np.repeat(signs, 4) @ second.T for signs in product([-1, 1], repeat=3)], axis=0)
    np.testing.assert_allclose(scores(kind(first), kind(second), blocks=3), best, atol=1e-6)
    np.testing.assert_allclose(paired_scores(kind(first), kind(second[:300]), blocks=3), best.diagonal(), atol=1e-6)
    np.testing.assert_allclose(scores(kind(first), kind(second)), first @ second.T, atol=1e-6)
    stacked = scores(kind(first.reshape(2, 150, 12)), kind(second), blocks=3)
    np.testing.assert_allclose(stacked, best.reshape(2, 150, 700), atol=1e-6)
    np.testing.assert_allclose(scores(kind(first), kind(second), blocks=1), abs(first @ second.T), atol=1e-6)
    turned = aligned(kind(first), kind(second[0]), blocks=3)
    np.testing.assert_allclose(np.asarray(turned) @ second[0], best[:, 0], atol=1e-6)


@KINDS
def test_pooling_blinded_photos_gives_the_blinded_mean_of_the_photos(kind):
    photos = unit(rows(50, 1, 64) + 0.3 * rows(50, 4, 64, seed=1))
    released = np.concatenate([np.zeros((50, 1, 64), "float32"), blinded(photos, blocks=4)], axis=1)
    np.testing.assert_allclose(pooled(kind(released), blocks=4), blinded(unit(photos.mean(1)), blocks=4), atol=1e-6)


@KINDS
def test_unit_length_survives_huge_tiny_and_zero_rows(kind):
    z = np.array([[3e30, 4e30], [3e-30, -4e-30], [0, 0]], "float32")
    np.testing.assert_allclose(unit(kind(z)), [[0.6, 0.8], [0.6, -0.8], [0, 0]], atol=1e-6)


def test_the_blinded_score_has_a_gradient():
    first, second = (torch.tensor(rows(3, 6, seed=seed), dtype=torch.float64, requires_grad=True) for seed in (0, 1))
    assert torch.autograd.gradcheck(lambda a, b: scores(unit(a), unit(b), blocks=2), (first, second))
