"""A store's templates in memory, laid out for searching."""

from collections.abc import Iterator

import numpy as np

from dvpf_gallery.top_k import NOWHERE

_PAGE_ROWS = 4096
DIGEST_RANGE = 2**64


def digest_of(slots: np.ndarray, checksums: np.ndarray) -> int:
    """A sum over people, so that it can follow each change. An empty slot has the checksum 0."""
    return int(((2 * slots + 1).astype(np.uint64) * checksums.astype(np.uint64)).sum())


class Pages:
    """Each template lies at its slot. Pages have one size, so that growing copies nothing."""

    def __init__(self, width: int) -> None:
        self.serial: str | None = None  # of the gallery that they were read from
        self.last_read = (-1, -1)  # the change, and the slot that it changed
        self.people = 0
        self.digest = 0
        self._width = width
        self._pages: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def write(self, slots: np.ndarray, checksums: np.ndarray, templates: np.ndarray) -> None:
        """A template of zeros empties its slot."""
        pages, rows = np.divmod(slots, _PAGE_ROWS)
        while len(self._pages) <= pages.max():
            empty = np.zeros((_PAGE_ROWS, self._width), np.float32)
            self._pages.append((np.full(_PAGE_ROWS, NOWHERE), np.zeros(_PAGE_ROWS, np.uint32), empty))
        positions = np.where(templates.any(1), slots, NOWHERE)
        for page in np.unique(pages):
            here = pages == page
            page_slots, page_checksums, page_templates = self._pages[page]
            self.people += int((positions[here] != NOWHERE).sum() - (page_slots[rows[here]] != NOWHERE).sum())
            change = digest_of(slots[here], checksums[here]) - digest_of(slots[here], page_checksums[rows[here]])
            self.digest = (self.digest + change) % DIGEST_RANGE
            page_templates[rows[here]] = templates[here]
            page_checksums[rows[here]] = checksums[here]
            page_slots[rows[here]] = positions[here]

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Slots, which are `NOWHERE` where empty, and templates."""
        for slots, _, templates in self._pages:
            slots = slots.copy()  # another thread may be writing
            if len(filled := np.flatnonzero(slots != NOWHERE)):
                yield slots[: filled[-1] + 1], templates[: filled[-1] + 1]
