"""What several photos of one person tell: with their scores added up, or pooled into one template as a gallery does."""

from dataclasses import dataclass

import numpy as np

from dvpf.attacks.base import Scores
from dvpf.attacks.results import Reading
from dvpf.attacks.scoring import examined, strongest
from dvpf.data.splits import place_in_group
from dvpf.statistics.matching import PHOTOS_PER_PERSON
from dvpf_gallery.scores import pooled

LEAST_PEOPLE = 30


class SeveralPhotos(Reading):
    people: int
    mean_photos: float


class Template(SeveralPhotos):
    one_photo: float  # what the same attackers read from the first photo of the same people


def _also_centred(scores: Scores) -> Scores:
    """Templates are less noisy than the rows that an attacker learnt from, which can tilt all its scores one way.

    One who holds a whole gallery can take that tilt out, and needs no labels to.
    """
    return scores | {f"{name} (centred)": values - values.mean(0) for name, values in scores.items()}


@dataclass(frozen=True)
class Albums:
    """The people who have several rows of one class."""

    rows: np.ndarray  # all of theirs
    album: np.ndarray  # for each of those rows, numbered from 0
    first: np.ndarray  # each album's first row
    truth: np.ndarray  # each album's class
    people: np.ndarray

    @classmethod
    def among(cls, truth: np.ndarray, groups: np.ndarray) -> "Albums | None":
        """None if too few people have several rows."""
        keys = groups * (truth.max() + 1) + truth
        _, own, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(sizes[own] > 1)
        _, places, album = np.unique(keys[rows], return_index=True, return_inverse=True)
        first = rows[places]
        if len(first) < LEAST_PEOPLE or len(np.unique(truth[first])) < 2:
            return None
        return cls(rows, album, first, truth[first], groups[first])

    def templates(self, z: np.ndarray, blocks: int) -> np.ndarray:
        """One for each album. An attacker who learns from single rows scales it to their usual length."""
        place = place_in_group(self.album)
        used = place < PHOTOS_PER_PERSON
        photos = np.zeros((len(self.first), place[used].max() + 1, z.shape[1]), z.dtype)
        photos[self.album[used], place[used]] = z[self.rows[used]]
        return np.asarray(pooled(photos, blocks=blocks) * np.median(np.linalg.norm(z, axis=1)))

    def _reading(self, scores: Scores, classes: list[str], known_people: np.ndarray, most: int) -> SeveralPhotos:
        best = examined(self.truth, scores, classes, self.people, known_people)
        photos = np.bincount(self.album).clip(max=most).mean()
        return SeveralPhotos(**best.measured(), people=len(self.first), mean_photos=photos)

    def added_up(self, of_rows: Scores, classes: list[str], known_people: np.ndarray) -> SeveralPhotos:
        totals = {name: np.zeros_like(values[self.first]) for name, values in of_rows.items()}
        for name, values in of_rows.items():
            np.add.at(totals[name], self.album, values[self.rows])
        return self._reading(totals, classes, known_people, len(self.rows))

    def read_as_templates(
        self, of_templates: Scores, of_rows: Scores, classes: list[str], known_people: np.ndarray
    ) -> Template:
        found = self._reading(_also_centred(of_templates), classes, known_people, PHOTOS_PER_PERSON)
        of_first = {name: values[self.first] for name, values in of_rows.items() if name in of_templates}
        return Template(**found.measured(), one_photo=strongest(self.truth, _also_centred(of_first))[1])
