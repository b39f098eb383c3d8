"""The `Gallery`, and what it answers."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Self

from dvpf_gallery.calibration import FALSE_ALARMS, FMR, find_duplicates, stored_thresholds, threshold_for
from dvpf_gallery.enrolment import Enrolment, add_photos, describe
from dvpf_gallery.errors import GalleryError, NotEnrolledError, warn
from dvpf_gallery.fitted import UNTIL_A_REFIT, Fitted, trace_of
from dvpf_gallery.funnel import SAME_MODEL, Embeddings, Funnel, Releases, releases_of
from dvpf_gallery.identities import Identity, identity_of, key_of, keys_of
from dvpf_gallery.moving import Move, Mover, Reader
from dvpf_gallery.scores import paired_scores, too_many_hits
from dvpf_gallery.stores import open_store
from dvpf_gallery.thresholds import is_score

_SHOWN_IDENTITIES = 10
_MOST_PARTITIONS = 256  # each lookup locks them all


@dataclass(frozen=True)
class Verification:
    """The outcome of one comparison. It is true only for a match, so `if gallery.verify(...)` lets no stranger in."""

    match: bool
    score: float
    threshold: float
    measured: bool  # False if the caller gave the threshold

    def __bool__(self) -> bool:
        return self.match


@dataclass(frozen=True)
class Hit(Verification):
    identity: Identity


@dataclass(frozen=True)
class Info:
    store: str  # without a password
    schema: str | None  # in PostgreSQL
    format_version: int
    fingerprint: str
    width: int
    blocks: int
    people: int
    photos: int
    thresholds: dict[str, float]  # those that are stored and need no renewal, by a name such as "false_alarms=0.01"
    indexed: bool
    fitted: Fitted | None  # None unless the funnel was trained with `--enrolled`


def _rate(name: str, rate: float) -> float:
    if not isinstance(rate, Real) or not 0 < rate < 1:
        raise GalleryError(f"{name} is a share above 0 and below 1, such as 0.001, not {rate!r}.")
    return float(rate)


def _given(threshold: float) -> float:
    if not is_score(threshold):
        raise GalleryError(f"A threshold is a score from -1 to 1, not {threshold!r}.")
    return float(threshold)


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
        self._funnel = None if funnel is None else Funnel(funnel)
        self._store = open_store(store, self._funnel.space if self._funnel else None)
        if self._funnel:
            self._store.evidence = self._funnel.evidence

    def _releases(self, rows: Embeddings, released: bool, expected: int = 0) -> Releases:
        return releases_of(rows, self._funnel, self._store.space, released, expected)

    def _not_enrolled(self, keys: list[bytes], outcome: str = "") -> NotEnrolledError:
        self._store.check_whole()  # or a person whom the store has lost would pass for one who was never there
        shown = ", ".join(repr(identity_of(key)) for key in keys[:_SHOWN_IDENTITIES])
        subject = f"{shown} is" if len(keys) == 1 else f"{len(keys):,} people, among them {shown}, are"
        return NotEnrolledError(
            f"{subject} not enrolled in {self._store.name}.{outcome} Check spelling and letter case."
        )

    def _enrol(self, keys: list[bytes], releases: Releases, *, force: bool, is_import: bool) -> Enrolment:
        with self._store.transaction(write=True) as records:
            self._store.add_evidence(records.header)
            enrolment = add_photos(records, keys, releases, force=force, is_import=is_import)
        if left_out := enrolment.left_out:
            warn(f"Left out: {len(left_out):,} of {len(keys):,} photos. {describe(left_out)}")
        return enrolment

    def enrol(self, identity: Identity, rows: Embeddings, *, released: bool = False, force: bool = False) -> Enrolment:
        """Enrol a person, or add photos to their template.

        A photo that plainly shows someone else, or that the funnel refuses, is left out and named in a warning. So
        are a new person's photos if no face is the most common. If that leaves none, it raises `GalleryError`.

        Args:
            identity: Text or a whole number. It comes back exactly as it was first given.
            rows: One embedding or several.
            released: The rows have been through this funnel already.
            force: Pool the photos even if they seem to show someone else.

        Returns:
            How many photos were stored, and which were left out.
        """
        key = key_of(identity)
        releases = self._releases(rows, released)
        if not len(releases.z):
            raise GalleryError(f"There is no face to enrol {identity!r} from. Give at least one embedding.")
        return self._enrol([key] * len(releases.z), releases, force=force, is_import=False)

    def enrol_many(
        self, identities: Iterable[Identity], rows: Embeddings, *, released: bool = False, force: bool = False
    ) -> Enrolment:
        """Enrol many people in one transaction. Photos are left out as in `enrol`, and the rest go on.

        If no face is the most common among a new person's photos, the first is taken, as in separate calls.

        Args:
            identities: One for each row. Rows of one identity are pooled.
            rows: The embeddings, or an iterator over chunks of them.
            released: The rows have been through this funnel already, as the output of `dvpf apply` has.
            force: Pool the photos even if they seem to show someone else.

        Returns:
            How many photos were stored, and which were left out.
        """
        keys = keys_of(identities)
        releases = self._releases(rows, released, len(keys))  # first, so that other writers wait less
        if len(releases.z) != len(keys):
            raise GalleryError(
                f"There are {len(keys):,} identities for {len(releases.z):,} rows. Give one for each row."
            )
        return self._enrol(keys, releases, force=force, is_import=True)

    def verify(
        self,
        identity: Identity,
        x: Embeddings,
        *,
        fmr: float = 1e-3,
        threshold: float | None = None,
        released: bool = False,
    ) -> Verification:
        """Say whether a photo is of the person that it claims to be of.

        If no measurement supports `fmr`, it raises `GalleryError` and decides nothing.

        Args:
            identity: An enrolled person. Any other raises `NotEnrolledError`.
            x: One embedding.
            fmr: The false match rate: the share of other people's photos that may match.
            threshold: Use this score instead.
            released: `x` has been through this funnel already.
        """
        key = key_of(identity)
        releases = self._releases(x, released).z
        if len(releases) != 1:
            raise GalleryError(f"`verify` takes one embedding, not {len(releases):,}. Give a photo of one face.")
        with self._store.transaction() as records:
            person = records.find([key]).get(key)
        if person is None:
            raise self._not_enrolled([key])
        if threshold is None:
            limit = threshold_for(self._store, records.header, FMR, _rate(FMR, fmr), person)
        else:
            limit = _given(threshold)
        score = float(paired_scores(releases[0], person.template, blocks=self._store.space.blocks))
        return Verification(score > limit, score, limit, measured=threshold is None)

    def identify(
        self,
        xs: Embeddings,
        *,
        top_k: int = 5,
        false_alarms: float = 0.01,
        threshold: float | None = None,
        released: bool = False,
    ) -> list[list[Hit]]:
        """Find the people who are most like each probe, and say which of them match.

        If no measurement supports `false_alarms`, it raises `GalleryError` and decides nothing.

        Args:
            xs: One embedding, several or none. A batch is much faster than one call for each.
            top_k: How many people to list for each probe.
            false_alarms: The share of searches for someone who is not enrolled that may find a match.
            threshold: Use this score instead.
            released: `xs` have been through this funnel already.

        Returns:
            For each probe a list of hits, best first. It is shorter than `top_k` if the gallery is, and empty for a
            probe that the funnel refuses.
        """
        if not isinstance(top_k, Integral) or top_k < 1:
            raise GalleryError(f"top_k is a whole number of at least 1, not {top_k!r}.")
        rate = _rate(FALSE_ALARMS, false_alarms)
        limit = None if threshold is None else _given(threshold)
        releases = self._releases(xs, released)
        if releases.refused:
            warn(f"Probes not searched for: {len(releases.refused):,}. {releases.first_refusal()} {SAME_MODEL}")
        header = self._store.header()
        hits: list[list[Hit]] = [[] for _ in releases.z]
        if not header.people or not hits:
            return hits
        count = min(int(top_k), header.people)
        if problem := too_many_hits(len(hits), count):
            raise GalleryError(problem)
        if limit is None:
            limit = threshold_for(self._store, header, FALSE_ALARMS, rate)
        rows = releases.accepted
        for row, found in zip(rows, self._store.search(releases.z[rows], count, header), strict=True):
            hits[row] = [Hit(score > limit, score, limit, threshold is None, identity_of(key)) for key, score in found]
        return hits

    def delete(self, identity: Identity) -> None:
        """Delete a person and their template. One who is not enrolled raises `NotEnrolledError`."""
        self.delete_many([identity])

    def delete_many(self, identities: Iterable[Identity]) -> None:
        """Delete people in one transaction. If one is not enrolled, it raises `NotEnrolledError` and deletes nobody."""
        keys = list(dict.fromkeys(keys_of(identities)))
        with self._store.transaction() as records:  # first, so that a mistyped name neither upgrades nor rewrites
            people = records.find(keys)
        leaves_a_trace = records.header.evidence.enrolled
        if len(people) == len(keys):
            self._store.prepare_to_delete()
            with self._store.transaction(write=True) as records:
                people = records.find(keys)
                if len(people) == len(keys):
                    staying = records.delete(people.values())
        if unknown := [key for key in keys if key not in people]:
            raise self._not_enrolled(unknown, " Nobody was deleted.")
        if staying:
            names = ", ".join(repr(identity_of(person.key)) for person in staying)
            warn(f"Still enrolled under a like name, with another face: {names}.")
        if leaves_a_trace and people:
            warn(trace_of(people.values()))

    def move_to(
        self, new: "Gallery", identities: Iterable[Identity], rows: Embeddings | Reader, *, unchecked: bool = False
    ) -> Move:
        """Fill a new gallery, under another funnel, with this one's people. This one is never changed.

        Call it again to resume, to give rows for those who are missing, or to carry later deletions over. Rows of
        anybody whom this gallery does not hold are ignored. A row must match its person's template here.

        Args:
            new: A gallery with the new funnel, which nothing but this move has filled.
            identities: One for each row. Give all the rows of one person in one call.
            rows: Raw embeddings, or an iterator over chunks of them. To embed no photo needlessly, give a function
                that takes a mask over the rows, and returns the embeddings of those that it selects.
            unchecked: Trust the identities, as you must if the rows are from another face model than this gallery's.

        Returns:
            How many people were moved, who is missing, and which rows were left out.

        Example:
            >>> old.move_to(Gallery("new.db", funnel="new.onnx"), identities, rows).missing
        """
        if not isinstance(new, Gallery) or new._funnel is None:
            raise GalleryError("Open the gallery to move to with its funnel, as Gallery(store, funnel).")
        if not unchecked and (self._funnel is None or self._funnel.input_shape != new._funnel.input_shape):
            raise GalleryError(
                "Rows are checked against the old templates, which needs the old gallery's funnel (--old-funnel) and "
                "one face model for both funnels. Otherwise give unchecked=True, or --unchecked."
            )
        keys = keys_of(identities)
        move = Mover(self._store, None if unchecked else self._funnel, new._store, new._funnel).run(keys, rows)
        if move.missing:
            shown = ", ".join(map(repr, move.missing[:_SHOWN_IDENTITIES]))
            warn(
                f"People not moved, for want of a usable row: {len(move.missing):,}, such as {shown}. Run it again "
                "with other rows of theirs, or enrol them after the switch."
            )
        if (fitted := Fitted.of(new._store.header())) and fitted.absent:
            warn(
                f"People whom the new funnel holds a trace of, and the new gallery has no fitted row of: "
                f"{fitted.absent:,}. If they were deleted, their trace stays {UNTIL_A_REFIT}."
            )
        return move

    def calibrate(self, false_alarms: float = 0.01) -> float:
        """Renew the threshold of `identify` now, so that no request has to wait for it, and return it."""
        rate = _rate(FALSE_ALARMS, false_alarms)
        return threshold_for(self._store, self._store.header(), FALSE_ALARMS, rate, renew=True)

    def duplicates(self) -> list[tuple[Identity, Identity, float]]:
        """List the pairs of identities that seem to be one person, with their score. It compares all with all."""
        return find_duplicates(self._store)

    def build_index(self) -> bool:
        """Index a plain funnel's gallery in PostgreSQL, and say whether the index finds enough to be kept."""
        return self._store.build_index()

    def partition(self, count: int) -> None:
        """Spread a PostgreSQL gallery over so many partitions. Enrolments and deletions wait while it is copied."""
        if not isinstance(count, Integral) or not 1 <= int(count) <= _MOST_PARTITIONS:
            raise GalleryError(f"A gallery has from 1 to {_MOST_PARTITIONS} partitions, not {count!r}.")
        self._store.partition(int(count))

    def info(self) -> Info:
        """Describe the gallery: its size, its funnel, its stored thresholds, and whom the funnel was fitted on."""
        is_indexed = self._store.is_indexed()
        header = self._store.header()
        return Info(
            store=self._store.name,
            schema=self._store.schema,
            format_version=header.format_version,
            fingerprint=header.space.fingerprint,
            width=header.space.width,
            blocks=header.space.blocks,
            people=header.people,
            photos=header.photos,
            thresholds=stored_thresholds(header),
            indexed=is_indexed,
            fitted=Fitted.of(header),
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
            is_enrolled = key in records.find([key])
        if not is_enrolled:
            self._store.check_whole()
        return is_enrolled

    def __iter__(self) -> Iterator[Identity]:
        return map(identity_of, self._store.keys())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
