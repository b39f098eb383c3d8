"""Fold new photos into people's templates."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.identities import identity_of
from dvpf_gallery.scores import summed
from dvpf_gallery.stores.base import Person, Records

_LEAST_WEIGHT = 1e-3


def add_photos(records: Records, keys: Sequence[bytes], releases: np.ndarray) -> None:
    """Each release has unit length, and is a photo of the person whose key stands in the same place."""
    header = records.header
    rows_of = defaultdict(list)
    for row, key in enumerate(keys):
        rows_of[key].append(row)
    enrolled = records.find(list(rows_of))
    people = []
    for key, rows in rows_of.items():
        photos = releases[rows]
        count = len(rows)
        if before := enrolled.get(key):
            photos = np.vstack([before.weight * before.template, photos])
            count += before.photos
        total = summed(photos, blocks=header.space.blocks) if len(photos) > 1 else photos[0]
        weight = float(np.linalg.norm(total))
        if weight < _LEAST_WEIGHT:
            raise GalleryError(f"The embeddings of {identity_of(key)!r} cancel out. Give photos of one person.")
        people.append(Person(key, total / weight, count, weight, before.slot if before else None))
    header.people += len(people) - len(enrolled)
    header.photos += len(keys)
    header.changes += len(people)
    records.put(people)
