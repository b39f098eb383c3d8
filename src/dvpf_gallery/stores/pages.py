"""A store's templates in memory, laid out for searching."""

from collections.abc import Iterator

import numpy as np

from dvpf_gallery.top_k import NOWHERE

PAGE_ROWS = 4096


class Pages:
    """Each template lies at its slot. Pages have one size, so that growing copies nothing."""

    def __init__(self, serial: str, width: int) -> None:
        self.serial = serial
        self.changes = -1  # the gallery's count of them when it was last read
        self._width = width
        self._pages: list[tuple[np.ndarray, np.ndarray]] = []

    def write(self, slots: np.ndarray, templates: np.ndarray) -> None:
        """A template of zeros empties its slot."""
        pages, rows = np.divmod(slots, PAGE_ROWS)
        while len(self._pages) <= pages.max():
            self._pages.append((np.full(PAGE_ROWS, NOWHERE), np.zeros((PAGE_ROWS, self._width), np.float32)))
        positions = np.where(templates.any(1), slots, NOWHERE)
        for page in np.unique(pages):
            here = pages == page
            page_slots, page_templates = self._pages[page]
            page_templates[rows[here]] = templates[here]
            page_slots[rows[here]] = positions[here]

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Slots, which are `NOWHERE` where empty, and templates."""
        for slots, templates in self._pages:
            slots = slots.copy()  # another thread may be writing
            if len(filled := np.flatnonzero(slots != NOWHERE)):
                yield slots[: filled[-1] + 1], templates[: filled[-1] + 1]
