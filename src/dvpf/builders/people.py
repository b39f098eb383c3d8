"""Splits and labels for data sets in which people recur."""

import numpy as np
import pyarrow as pa

from dvpf.data.labels import IDENTITY, MISSING, read_classes
from dvpf.data.splits import groups_of, hold_out
from dvpf.data.table import Table
from dvpf.errors import warn

_TEST_SHARE = 0.2


def split_by_person(table: Table, seed: int) -> dict[str, Table]:
    is_test = hold_out(groups_of(read_classes([table], IDENTITY).codes, len(table)), _TEST_SHARE, seed)
    return {split: table.select(mask) for split, mask in (("train", ~is_test), ("test", is_test)) if mask.any()}


def one_label_per_person(table: Table, name: str) -> pa.ChunkedArray:
    """Each person's commonest label; the first in alphabetical order if there is a tie."""
    people = groups_of(read_classes([table], IDENTITY).codes, len(table))
    labels = read_classes([table], name)
    votes = np.zeros((people.max() + 1, len(labels.classes) + 1))
    np.add.at(votes, (people, labels.codes), np.where(labels.codes == MISSING, 1e-9, 1))
    if conflicted := int(((votes[:, :-1] > 0).sum(1) > 1).sum()):
        warn(f"{table.name}: {conflicted:,} people carry more than one {name}. Each now has their commonest one.")
    return pa.chunked_array(
        [pa.array(np.array([*labels.classes, None], dtype=object)[votes.argmax(1)[people]], pa.string())]
    )
