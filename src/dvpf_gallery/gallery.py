"""The `Gallery`."""

import os
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dvpf_gallery.enrolment import add_photos
from dvpf_gallery.errors import GalleryError, NotEnrolledError
from dvpf_gallery.funnel import Funnel, as_releases
from dvpf_gallery.identities import Identity, identity_of, key_of
from dvpf_gallery.rates import FALSE_ALARMS, FMR, Rates, Threshold, stored_thresholds
from dvpf_gallery.results import Hit, Info, Verification
from dvpf_gallery.scores import blinded, paired_scores
from dvpf_gallery.stores import open_store
from dvpf_gallery.stores.base import FORMAT_VERSION, Person, Records, Space
from dvpf_gallery.thresholds import is_score

_ROWS_PER_STEP = 8192


def _rate(name: str, rate: float) -> float:
    if not isinstance(rate, Real) or not 0 < rate < 1:
        raise GalleryError(f"{name} is a share above 0 and below 1, such as 0.001, not {rate!r}.")
    return float(rate)


def _given(threshold: float) -> Threshold:
    if not is_score(threshold):
        raise GalleryError(f"A threshold is a score from -1 to 1, not {threshold!r}.")
    return Threshold(float(threshold), measured=False)


class Gallery:
    """Enrolled people, each with one template that is pooled from the releases of their photos.

    Methods take raw embeddings, and pass them through the funnel. No raw embedding is stored. Threads may share one
    `Gallery`, and processes one store.

    Args:
        store: The path of an SQLite file, or a postgresql:// URL. With a funnel, a gallery is started if none is there.
        funnel: The file that `dvpf export` wrote. Listing and deleting need none.

    Example:
        >>> gallery = Gallery("people.db", funnel="funnel.onnx")
        >>> gallery.enrol("ada", rows)
        >>> gallery.verify("ada", x).match
    """

    def __init__(self, store: str | os.PathLike[str], funnel: str | os.PathLike[str] | None = None) -> None:
        self._funnel = None
        space = None
        if funnel is not None:
            self._funnel = Funnel(funnel)
            space = Space(self._funnel.fingerprint, self._funnel.width, self._funnel.blocks)
        self._store = open_store(store, space)
        self._rates = Rates(self._store, self._funnel.thresholds if self._funnel else {})

    def _releases(self, rows: ArrayLike, released: bool, first_row: int = 0) -> np.ndarray:
        space = self._store.space
        if released:
            z = as_releases(rows, space.width, first_row)
            if not np.array_equal(blinded(z, blocks=space.blocks), z):
                raise GalleryError("These rows are not blinded, so the gallery's funnel did not release them.")
            return z
        if self._funnel is None:
            raise GalleryError(
                "Raw embeddings need the gallery's funnel. Give the .onnx file that it was started with."
            )
        return self._funnel.release(rows, first_row)

    def _person(self, records: Records, identity: Identity) -> Person:
        key = key_of(identity)
        if (person := records.find([key]).get(key)) is None:
            raise NotEnrolledError(
                f"{identity_of(key)!r} is not enrolled in {self._store.name}. Identities are compared exactly: check "
                "letter case, spaces, and whether it is text or a number."
            )
        return person

    def enrol(self, identity: Identity, rows: ArrayLike, *, released: bool = False) -> None:
        """Enrol a person, or add photos to their template.

        Args:
            identity: Text or a whole number. It comes back exactly as given.
            rows: One embedding or several.
            released: The rows have been through this funnel already.
        """
        key = key_of(identity)
        releases = self._releases(rows, released)
        if not len(releases):
            raise GalleryError(f"There is no embedding to enrol {identity!r} from. Give at least one.")
        with self._store.transaction(write=True) as records:
            add_photos(records, [key] * len(releases), releases)

    def enrol_many(
        self, identities: Iterable[Identity], rows: ArrayLike | Iterator[np.ndarray], *, released: bool = False
    ) -> None:
        """Enrol many people at once. If any row is refused, nobody is enrolled.

        Args:
            identities: One for each row. Rows of one identity are pooled.
            rows: The embeddings, or an iterator over chunks of them.
            released: The rows have been through this funnel already, as the output of `dvpf apply` has.
        """
        if isinstance(identities, str):
            raise GalleryError("`enrol_many` takes one identity for each row. For one person, call `enrol`.")
        keys = [key_of(identity) for identity in identities]
        chunks = []
        count = 0
        for chunk in rows if isinstance(rows, Iterator) else [rows]:  # first, so that other writers wait less
            chunks.append(self._releases(chunk, released, count))
            count += len(chunks[-1])
        if count != len(keys):
            raise GalleryError(f"There are {len(keys):,} identities for {count:,} rows. Give one for each row.")
        with self._store.transaction(write=True) as records:
            done = 0
            for releases in chunks:
                for start in range(0, len(releases), _ROWS_PER_STEP):
                    step = releases[start : start + _ROWS_PER_STEP]
                    add_photos(records, keys[done : done + len(step)], step)
                    done += len(step)

    def verify(
        self,
        identity: Identity,
        x: ArrayLike,
        *,
        fmr: float = 1e-3,
        threshold: float | None = None,
        released: bool = False,
    ) -> Verification:
        """Say whether a photo is of the person that it claims to be of.

        Args:
            identity: An enrolled person. Any other raises `NotEnrolledError`.
            x: One embedding.
            fmr: The false match rate: the share of other people's photos that may match.
            threshold: Use this score instead.
            released: `x` has been through this funnel already.
        """
        releases = self._releases(x, released)
        if len(releases) != 1:
            raise GalleryError(f"`verify` takes one embedding, not {len(releases):,}. Call it for each.")
        with self._store.transaction() as records:
            person = self._person(records, identity)
        if threshold is None:
            limit = self._rates.for_person(_rate(FMR, fmr), records.header, person)
        else:
            limit = _given(threshold)
        score = float(paired_scores(releases[0], person.template, blocks=self._store.space.blocks))
        return Verification(score > limit.value, score, limit.value, limit.measured)

    def identify(
        self,
        xs: ArrayLike,
        *,
        top_k: int = 5,
        false_alarms: float = 0.01,
        threshold: float | None = None,
        released: bool = False,
    ) -> list[list[Hit]]:
        """Find the people who are most like each probe, and say which of them match.

        Args:
            xs: One embedding or several. A batch is much faster than one call for each.
            top_k: How many people to list for each probe.
            false_alarms: The share of searches for someone who is not enrolled that may find a match.
            threshold: Use this score instead.
            released: `xs` have been through this funnel already.

        Returns:
            For each probe a list of hits, best first. It is shorter than `top_k` if the gallery is.
        """
        if not isinstance(top_k, Integral) or top_k < 1:
            raise GalleryError(f"top_k is a whole number of at least 1, not {top_k!r}.")
        rate = _rate(FALSE_ALARMS, false_alarms)
        limit = None if threshold is None else _given(threshold)
        releases = self._releases(xs, released)
        header = self._store.header()
        if not header.people or not len(releases):
            return [[] for _ in releases]
        limit = limit or self._rates.for_search(rate, header)
        return [
            [Hit(score > limit.value, score, limit.value, limit.measured, identity_of(key)) for key, score in found]
            for found in self._store.search(releases, min(int(top_k), header.people))
        ]

    def delete(self, identity: Identity) -> None:
        """Delete a person and their template. One who is not enrolled raises `NotEnrolledError`."""
        with self._store.transaction(write=True) as records:
            person = self._person(records, identity)
            records.header.people -= 1
            records.header.photos -= person.photos
            records.header.changes += 1
            records.remove(person)

    def calibrate(self, false_alarms: float = 0.01) -> float:
        """Renew the threshold of `identify` now, so that no request has to wait for it, and return it."""
        return self._rates.for_search(_rate(FALSE_ALARMS, false_alarms), self._store.header(), renew=True).value

    def duplicates(self) -> list[tuple[Identity, Identity, float]]:
        """Pairs of identities that seem to be of one person, with their score. It compares everyone with everyone."""
        return self._rates.duplicates()

    def build_index(self) -> bool:
        """Index a plain funnel's gallery in PostgreSQL, and say whether the index finds enough to be kept."""
        return self._store.build_index()

    def info(self) -> Info:
        is_indexed = self._store.is_indexed()
        header = self._store.header()
        return Info(
            store=self._store.name,
            format_version=FORMAT_VERSION,
            fingerprint=header.space.fingerprint,
            width=header.space.width,
            blocks=header.space.blocks,
            people=header.people,
            photos=header.photos,
            thresholds=stored_thresholds(header),
            indexed=is_indexed,
        )

    def close(self) -> None:
        """Give up connections and memory. A later call takes them again."""
        self._store.close()

    def __len__(self) -> int:
        return self._store.header().people

    def __contains__(self, identity: object) -> bool:
        try:
            key = key_of(identity)
        except GalleryError:
            return False
        with self._store.transaction() as records:
            return key in records.find([key])

    def __iter__(self) -> Iterator[Identity]:
        with self._store.transaction() as records:
            return map(identity_of, records.keys())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
