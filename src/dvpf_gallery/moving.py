"""Fill a new store, under another funnel, with the people of an old one. The old store is only read.

The old store alone says who belongs. Each moved person carries the checksum of their old record, so any later run sees
who is done, and who has been deleted or changed since. No list of deleted people is needed, or kept.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, pairwise

import numpy as np

from dvpf_gallery.calibration import unstored_threshold
from dvpf_gallery.enrolment import ANOTHER_PERSON, LeftOut, from_totals, of_one_person, pooling_threshold
from dvpf_gallery.errors import GalleryError
from dvpf_gallery.funnel import Embeddings, Funnel, Refusals, are_failed, as_rows
from dvpf_gallery.identities import Identity, identity_of
from dvpf_gallery.scores import paired_scores, summed
from dvpf_gallery.stores.base import ROWS_PER_READ, Store
from dvpf_gallery.stores.records import Header, History, Person, Records

_FMR = 1e-3  # a row must be one that `verify` would take for that person
_FAILED = "is a failed embedding"

Reader = Callable[[np.ndarray], Embeddings]  # from a mask over all the rows to the embeddings of those that it selects


@dataclass(frozen=True)
class Move:
    moved: int  # people, by this call
    people: int  # in the new gallery
    deleted: int  # from the new gallery, since they have left the old one
    missing: list[Identity]  # in the old gallery, and not in the new one
    ignored: int  # rows of people whom the old gallery does not hold
    left_out: list[LeftOut]


@dataclass(frozen=True)
class _Photo:
    row: int
    z: np.ndarray
    is_fitted: bool


def _found(store: Store, keys: list[bytes]) -> Iterator[tuple[bytes, Person]]:
    for start in range(0, len(keys), ROWS_PER_READ):
        with store.transaction() as records:
            people = records.find(keys[start : start + ROWS_PER_READ])
        yield from people.items()


def _selected(rows: Embeddings, shape: tuple[int, ...], mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows that the mask selects. A chunk waits for the next, so that a wrong count is noticed in time."""
    chunks = (as_rows(chunk, shape) for chunk in (rows if isinstance(rows, Iterator) else [rows]))
    count = 0
    for chunk, following in pairwise(chain(chunks, [None])):
        assert chunk is not None
        first, count = count, count + len(chunk)
        if count <= len(mask) and (following is not None or count == len(mask)):
            chosen = np.flatnonzero(mask[first:count])
            yield from (chunk[chosen[at : at + ROWS_PER_READ]] for at in range(0, len(chosen), ROWS_PER_READ))
    if count != len(mask):
        raise GalleryError(f"There are {len(mask):,} identities for {count:,} rows. Give one for each row.")


class Mover:
    """One run of a move. `old_funnel` checks each row against its person's old template, unless it is None."""

    def __init__(self, old: Store, old_funnel: Funnel | None, new: Store, new_funnel: Funnel) -> None:
        self._old, self._old_funnel = old, old_funnel
        self._new, self._new_funnel = new, new_funnel
        self._source = old.header()
        self._check_target(new.header())
        self._photos: dict[bytes, list[_Photo]] = {}  # of people who have more rows to come
        self._reasons: dict[int, str] = {}

    def _check_target(self, header: Header) -> None:
        """Refuse a store with a life of its own: a move would undo its deletions, and delete its people."""
        if header.serial == self._source.serial:
            problem = "is the old gallery, or a copy of it"
        elif not header.keeps_history:
            problem = "was started by an earlier release"
        elif header.moved_from not in (None, self._source.serial):
            problem = "was filled from another gallery"
        elif header.changes != header.changes_by_move:
            problem = "has had enrolments or deletions of its own, which a move would undo"
        else:
            return
        raise GalleryError(f"{self._new.name} {problem}. Move to a new file or database, or add people with `enrol`.")

    @contextmanager
    def _writing(self) -> Iterator[Records]:
        with self._new.transaction(write=True) as records:
            header = records.header
            self._check_target(header)
            self._new.add_evidence(header)
            yield records
            header.moved_from, header.changes_by_move = self._source.serial, header.changes

    def _catch_up(self) -> tuple[set[bytes], dict[bytes, int]]:
        """Drop whoever has since left the old store, or changed there.

        Returns:
            Who has left, and the checksums of those who are yet to move.
        """
        old = {person.key: person.checksum for _, person in _found(self._old, self._old.keys())}
        new = {key: one.history and one.history.moved_from for key, one in _found(self._new, self._new.keys())}
        if stale := [key for key in new if new[key] != old.get(key)]:
            self._new.prepare_to_delete()
        exact_spellings = self._old.header().exact_spellings
        with self._writing() as records:
            records.drop([person for key, person in records.find(stale).items() if key == person.key])
            records.header.exact_spellings = exact_spellings
        return new.keys() - old.keys(), {key: checksum for key, checksum in old.items() if new.get(key) != checksum}

    def _refused_by_the_old_gallery(self, x: np.ndarray, owners: list[bytes]) -> Refusals:
        if self._old_funnel is None:
            return {}
        space = self._old.space
        z, refused = self._old_funnel.release(x)
        templates = {person.key: person.template for _, person in _found(self._old, list(set(owners)))}
        gone = np.zeros(space.width, np.float32)  # deleted a moment ago
        scores = paired_scores(z, np.stack([templates.get(key, gone) for key in owners]), blocks=space.blocks)
        return dict.fromkeys(np.flatnonzero(~(scores > self._threshold)).tolist(), ANOTHER_PERSON) | refused

    @cached_property
    def _threshold(self) -> float:
        return unstored_threshold(self._old, _FMR)

    def _take(self, x: np.ndarray, rows: np.ndarray, owners: list[bytes]) -> None:
        """Release the rows by the new funnel, and keep those that pass until their person is stored."""
        is_failed = are_failed(x)
        self._reasons |= dict.fromkeys(rows[is_failed].tolist(), _FAILED)
        if is_failed.all():
            return
        x, rows, owners = x[~is_failed], rows[~is_failed], list(compress(owners, ~is_failed))
        z, refused = self._new_funnel.release(x)
        refused = self._refused_by_the_old_gallery(x, owners) | refused
        # Among rows with the wrong names a few pass by chance, and must not be stored.
        if 2 * len(refused) > len(x) + self._new.header().photos + sum(map(len, self._photos.values())):
            raise GalleryError(
                f"The move stopped, since most rows do not fit: the one at index {rows[min(refused)]} "
                f"{refused[min(refused)]}. Check that the identities are in the order of the rows, and that the rows "
                "are from the face model of both funnels."
            )
        for at, (row, is_fitted) in enumerate(zip(rows.tolist(), self._new_funnel.were_fitted(x), strict=True)):
            if at in refused:
                self._reasons[row] = refused[at]
            else:
                self._photos.setdefault(owners[at], []).append(_Photo(row, z[at], bool(is_fitted)))

    def _of_one_face(self, records: Records, photos: dict[bytes, list[_Photo]]) -> dict[bytes, list[_Photo]]:
        """Keep each person's most common face, as an import does. It stands in for the old gallery's check."""
        threshold = pooling_threshold(records, np.stack([own[0].z for own in photos.values()]))
        kept = {}
        for key, own in photos.items():
            z = np.stack([photo.z for photo in own])
            passes = of_one_person(z, None, threshold, self._new.space.blocks, first_wins=True)
            self._reasons |= {photo.row: ANOTHER_PERSON for photo in compress(own, ~passes)}
            kept[key] = list(compress(own, passes))
        return kept

    def _store(self, checksums: dict[bytes, int]) -> int:
        """Store these people in one transaction, and return how many were new."""
        photos = {key: self._photos.pop(key) for key in checksums}
        with self._writing() as records:
            there = {person.key for person in records.find(photos).values()}  # if another run was quicker
            photos = photos if self._old_funnel else self._of_one_face(records, photos)
            if new := {key: own for key, own in photos.items() if key not in there}:
                blocks = self._new.space.blocks
                totals = np.stack([summed(np.stack([photo.z for photo in own]), blocks=blocks) for own in new.values()])
                counts = np.array([len(own) for own in new.values()])
                histories = [History(sum(photo.is_fitted for photo in own), checksums[key]) for key, own in new.items()]
                records.keep(from_totals(list(new), totals, counts, np.array(histories)), replaced=[])
        return len(new)

    def run(self, keys: list[bytes], rows: Embeddings | Reader) -> Move:
        deleted, waiting = self._catch_up()
        held_as = {key: person.key for key, person in _found(self._old, list(set(keys)))}
        is_wanted = np.array([held_as.get(key) in waiting for key in keys], bool)
        wanted = np.flatnonzero(is_wanted)
        rows_to_come = Counter(held_as[keys[row]] for row in wanted)
        if callable(rows):
            rows, is_wanted = rows(is_wanted) if len(wanted) else [], is_wanted[wanted]
        moved = 0
        for x in _selected(rows, self._new_funnel.input_shape, is_wanted):
            here, wanted = np.split(wanted, [len(x)])
            owners = [held_as[keys[row]] for row in here]
            self._take(x, here, owners)
            rows_to_come.subtract(owners)
            if complete := {key: waiting[key] for key in owners if not rows_to_come[key] and key in self._photos}:
                moved += self._store(complete)
        deleted_meanwhile, missing = self._catch_up()
        return Move(
            moved=moved,
            people=self._new.header().people,
            deleted=len(deleted | deleted_meanwhile),
            missing=list(map(identity_of, missing)),
            ignored=sum(key not in held_as for key in keys),
            left_out=[LeftOut(row, identity_of(keys[row]), reason) for row, reason in sorted(self._reasons.items())],
        )
