"""CelebA, with its 40 attributes and its own person-disjoint partition."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.layout import find_file, recoded, require_file, with_images
from dvpf.builders.people import split_by_person
from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.lists import read_fields
from dvpf.data.joins import join_labels
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_PARTITIONS: dict[str, str | None] = {"0": "train", "1": "validation", "2": "test"}
_ANSWERS: dict[str, str | None] = {"-1": "no", "1": "yes", "0": "no", "False": "no", "True": "yes"}


def _read_list(path: Path, names: list[str] | None = None) -> Table:
    """A file name and values on each line. Without `names`, the line above the first gives them."""
    records = read_fields(path)
    start = next((n for n, (_, fields) in enumerate(records) if fields[0].lower().endswith((".jpg", ".png"))), None)
    if start is None or (names is None and start == 0):
        raise DvpfError(f"{path} lacks its header or its rows. Give CelebA's own file.")
    rows = records[start:]
    names = ["file", *(names or records[start - 1][1][1 - len(rows[0][1]) :])]
    for line, fields in rows:
        if len(fields) != len(names):
            raise DvpfError(f"{path}, line {line}: {len(fields)} fields where {len(names)} are due. Mend that line.")
    columns = {name: as_column([fields[n] for _, fields in rows]) for n, name in enumerate(names)}
    return Table(str(path), len(rows), columns, lines=[line for line, _ in rows])


class CelebA(ImageSetBuilder):
    slug = "celeba"
    title = "CelebA"
    credit = "Images and labels: Liu, Luo, Wang and Tang, 2015. For non-commercial research only."
    hub_id = "flwrlabs/celeba"

    def read_folder(self, folder: Path) -> dict[str, Table]:
        table = _read_list(require_file(folder, "list_attr_celeba.txt", "list_attr_celeba.csv"))
        for pattern, name in (("identity_celeba.*", "identity"), ("list_eval_partition.*", "partition")):
            if path := find_file(folder, pattern):
                table = join_labels(table, _read_list(path, [name]))
        aligned = next(folder.rglob("img_align_celeba"), folder)
        table = with_images(table, aligned)
        if not table.find("partition"):
            if not table.find("identity"):
                raise DvpfError(
                    f"{folder} needs list_eval_partition.txt or identity_CelebA.txt to keep people apart. Add one."
                )
            return {"all": table}
        partition = recoded(table, "partition", _PARTITIONS).to_numpy()
        masks = {str(split): partition == split for split in _PARTITIONS.values()}
        return {split: table.select(mask) for split, mask in masks.items() if np.any(mask)}

    def read_hub(self, splits: dict[str, Table]) -> dict[str, Table]:
        renamed = {}
        for split, table in splits.items():
            columns = {"identity" if name == "celeb_id" else name: column for name, column in table.columns.items()}
            renamed["validation" if split == "valid" else split] = replace(table, columns=columns)
        return renamed

    def finish(self, splits: dict[str, Table], seed: int) -> dict[str, Table]:
        finished = {}
        for split, table in (split_by_person(splits["all"], seed) if "all" in splits else splits).items():
            names = [name for name in table.columns if name != "partition"]
            columns = {n: table.column(n) if n in ("file", "identity") else recoded(table, n, _ANSWERS) for n in names}
            finished[split] = replace(table, columns=columns)
        return finished
