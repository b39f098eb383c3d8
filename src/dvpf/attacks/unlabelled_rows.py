"""Label rows by the attackers' own guesses, so that a campaign, or a fit, can learn from them too."""

from collections.abc import Sequence

import numpy as np

from dvpf.attacks.campaign import Campaign
from dvpf.attacks.scoring import strongest
from dvpf.attacks.settings import AttackSettings
from dvpf.attacks.views import Views
from dvpf.data.splits import hold_out

_HELD_OUT_SHARE = 0.25


def best_labeller(
    x: np.ndarray, y: np.ndarray, classes: int, people: np.ndarray, labellers: Sequence[str], settings: AttackSettings
) -> tuple[str, float]:
    """With its balanced accuracy on labelled people whom it did not see."""
    held = hold_out(people, _HELD_OUT_SHARE, 0, y)
    views = Views(x[~held], x[held])
    campaign = Campaign(given=views, labels=y[~held], classes=classes, groups=people[~held], settings=settings)
    return strongest(y[held], campaign.scores(views, labellers))


def label_scores(campaign: Campaign, unlabelled: np.ndarray, labellers: Sequence[str]) -> np.ndarray:
    """[rows, classes], by the first of the labellers that can read this many classes."""
    scores = campaign.scores(campaign.given.asking(unlabelled), labellers)
    return next(iter(scores.values()))


def one_class_per_person(
    scores: np.ndarray, people: np.ndarray, labelled_people: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """For each scored row: the class that its person has on a labelled row, or else their best over all their rows."""
    persons, person = np.unique(people, return_inverse=True)
    totals = np.zeros((len(persons), scores.shape[1]), np.float32)
    np.add.at(totals, person, scores)
    given = np.zeros_like(totals)
    shared = np.isin(labelled_people, persons)
    np.add.at(given, (np.searchsorted(persons, labelled_people[shared]), labels[shared]), 1)
    return np.where(given.any(1), given.argmax(1), totals.argmax(1))[person]
