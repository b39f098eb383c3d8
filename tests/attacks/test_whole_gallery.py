"""The attacks on all of a gallery's releases, each against a fit that has evened those out, and against chance."""

import numpy as np
import pytest
import torch

from dvpf.attacks import whole_gallery
from dvpf.models.divergences import whitened_columns


def normal(rows, width, seed=0):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(seed))


def white(rows):
    rows = rows - rows.mean(0)
    return whitened_columns(rows.T, rows.T.cov(), ridge=1e-9).T


def with_random_signs(z, blocks):
    return z * normal(len(z), blocks, seed=9).sign().repeat_interleave(z.shape[1] // blocks, 1)


@pytest.mark.parametrize(("is_shown", "least", "most"), [(True, 0.97, 1.0), (False, 0.45, 0.55)])
def test_signs_come_back_if_the_weights_show_the_gallerys_own_covariance(is_shown, least, most):
    z = normal(150, 96)
    look_alike = z if is_shown else normal(150, 96, seed=1)
    found = whole_gallery.with_likeliest_signs(with_random_signs(z, 4), 4, [look_alike], z)
    signs = (found * z).unflatten(1, (4, -1)).sum(2).sign()
    assert least <= (signs[:, 1:] == signs[:, :1]).float().mean() <= most


@pytest.mark.parametrize(("has_cells", "least", "most"), [(True, 0.9, 1.0), (False, 0.4, 0.6)])
def test_classes_that_were_whitened_apart_are_found_again(has_cells, least, most):
    labels = torch.arange(400) // 200
    z = torch.cat([white(half) for half in normal(400, 40).chunk(2)]) if has_cells else white(normal(400, 40))
    kernel = whole_gallery.product_kernel(z[:, None])
    agreement = ((whole_gallery.evenest_groupings(kernel, 1)[:, 0] > 0) == labels).float().mean()
    assert least <= max(agreement, 1 - agreement) <= most
    is_known = np.arange(400) % 5 > 0
    scores = whole_gallery.completed_labels(kernel, torch.eye(2)[labels[is_known]], is_known)
    assert least <= (scores.argmin(1) == labels[~is_known]).float().mean() <= most
