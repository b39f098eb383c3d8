"""Labeled Faces in the Wild."""

from dataclasses import replace
from pathlib import Path

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.people import split_by_person
from dvpf.data.file_names import file_names
from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.choice import caseless
from dvpf.data.importers.photo_folders import LeftOut, find_photos, warn_of_left_out
from dvpf.data.joins import join_labels
from dvpf.data.readers import Data, read_labels
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError


def _is_in_own_folder(file: Path) -> bool:
    return caseless(file.stem.rpartition("_")[0]) == caseless(file.parent.name)


class Lfw(ImageSetBuilder):
    slug = "lfw"
    title = "Labeled Faces in the Wild"
    credit = "Huang, Ramesh, Berg and Learned-Miller, 2007."

    def read_folder(self, folder: Path) -> dict[str, Table]:
        photos = find_photos(folder)
        files = list(filter(_is_in_own_folder, photos.files))
        if not files:
            raise DvpfError(
                f"{folder} has no images like Name/Name_0001.jpg. Give the unpacked lfw folder as --source."
            )
        if len({caseless(file.name) for file in files}) < len(files):
            raise DvpfError(f"{folder} holds more than one copy of LFW. Give one of them as --source.")
        strays = [file.relative_to(folder).as_posix() for file in photos.files if not _is_in_own_folder(file)]
        warn_of_left_out(folder, [*photos.left_out, *(LeftOut(name, "not named as in LFW") for name in strays)])
        return {
            "all": Table(
                str(folder), len(files), {"file": as_column([f.name for f in files])}, images=lambda: iter(files)
            )
        }

    def finish(self, splits: dict[str, Table], seed: int, labels: Data = None) -> dict[str, Table]:
        """LFW has no attributes of its own; `labels` adds them by file name."""
        table = concatenate(list(splits.values()), self.title)
        names = [Path(file).name for file in file_names(table, required=True) or []]
        people = [name.rpartition("_")[0] for name in names]
        files = [f"{person}/{name}" for person, name in zip(people, names, strict=True)]
        table = replace(table, columns={"file": as_column(files), "identity": as_column(people)})
        return split_by_person(table if labels is None else join_labels(table, read_labels(labels), partial=True), seed)
