"""FairFace, MORPH II, CelebA, LFW, and MNIST with each digit red, green or blue."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dvpf.builders.base import ImageSetBuilder, find_file, require_file
from dvpf.data.importers.arrays import from_array, with_columns
from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.images import LeftOut, PhotoFolder, warn_of_left_out
from dvpf.data.importers.text import read_bytes, read_fields
from dvpf.data.joins import join_labels
from dvpf.data.labels import FACE_COLUMNS, IDENTITY, MISSING, class_key, read_classes
from dvpf.data.names import caseless, locate
from dvpf.data.readers import Data, read_labels
from dvpf.data.splits import groups_of, hold_out
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError, listing, warn

_TEST_SHARE = 0.2
_AGES = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")
_RACES = ("Black", "East Asian", "Indian", "Latino_Hispanic", "Middle Eastern", "Southeast Asian", "White")
_RARE_RACES = dict.fromkeys("OINU", "Other")  # other, Indian, Native American and unknown
_PARTITIONS = {"0": "train", "1": "validation", "2": "test"}
_ANSWERS = {"-1": "no", "1": "yes", "0": "no", "False": "no", "True": "yes"}
COLORS = ("red", "green", "blue")
_NAMED_ODDS = {"uniform": (1, 1, 1), "biased": (3, 1, 2)}
_DIGITS = tuple("0123456789")


def _split_by_person(table: Table, seed: int) -> dict[str, Table]:
    is_test = hold_out(groups_of(read_classes([table], IDENTITY).codes, len(table)), _TEST_SHARE, seed)
    return {split: table.select(mask) for split, mask in (("train", ~is_test), ("test", is_test)) if mask.any()}


def _with_images(table: Table, folder: Path) -> Table:
    """Find each row's file anywhere under `folder`. One that is absent is skipped later, with its reason."""
    files = PhotoFolder(folder).files
    rows = locate(table.files(), [file.relative_to(folder).as_posix() for file in files], str(folder))
    return replace(table, images=lambda: (files[row] if row >= 0 else None for row in rows))


def _named(classes: Iterable[str | None], codes: np.ndarray) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(np.array([*classes, None], object)[codes], pa.string())])


def _recoded(table: Table, name: str, meanings: dict[str, str]) -> pa.ChunkedArray:
    """Return a column with each value replaced by its meaning. Any other value is an error; a blank stays blank."""
    lookup = {class_key(meaning): meaning for meaning in meanings.values()}
    lookup |= {class_key(value): meaning for value, meaning in meanings.items()}
    labels = read_classes([table], name)
    for code, label in enumerate(labels.classes):
        if class_key(label) not in lookup:
            where = table.place(int(np.argmax(labels.codes == code)))
            raise DvpfError(f"{where}: {label!r} is not a known {name}. Use one of {listing(meanings)}.")
    return _named((lookup[class_key(label)] for label in labels.classes), labels.codes)


def _one_label_per_person(table: Table, name: str) -> pa.ChunkedArray:
    """Give each row its person's commonest label, or the first in alphabetical order if there is a tie."""
    people = groups_of(read_classes([table], IDENTITY).codes, len(table))
    labels = read_classes([table], name)
    votes = np.zeros((people.max() + 1, len(labels.classes) + 1))
    np.add.at(votes, (people, labels.codes), np.where(labels.codes == MISSING, 1e-9, 1))
    if conflicted := int(((votes[:, :-1] > 0).sum(1) > 1).sum()):
        warn(f"{table.name}: {conflicted:,} people carry more than one {name}. Each now has their commonest one.")
    return _named(labels.classes, votes.argmax(1)[people])


class FairFace(ImageSetBuilder):
    """FairFace, with its seven races or the paper's six."""

    slug = "fairface"
    title = "FairFace"
    credit = "Images and labels: Kärkkäinen and Joo, 2021, CC BY 4.0."
    license_id = "cc-by-4.0"
    hub_id = "HuggingFaceM4/FairFace"
    hub_config = "0.25"
    class_order: ClassVar = {"age": _AGES, "gender": ("Male", "Female")}

    def read_folder(self, folder: Path) -> dict[str, Table]:
        files = {"train": "fairface_label_train.csv", "test": "fairface_label_val.csv"}
        return {split: _with_images(read_labels(require_file(folder, name)), folder) for split, name in files.items()}

    def read_hub(self, splits: dict[str, Table]) -> dict[str, Table]:
        return {"test" if split == "validation" else split: table for split, table in splits.items()}

    def finish(self, splits: dict[str, Table], seed: int, races: int = 6) -> dict[str, Table]:
        if races not in (6, 7):
            raise DvpfError(f"--races is 7, or 6 to merge East and Southeast Asian; not {races}.")
        meanings = {
            "age": {age: age for age in _AGES},
            "gender": {"Male": "Male", "Female": "Female"},
            "race": {race: "Asian" if races == 6 and "Asian" in race else race for race in _RACES},
        }
        finished = {}
        for split, table in splits.items():
            columns = {"file": table.column("file")} if table.find("file") else {}
            columns |= {name: _recoded(table, name, meanings[name]) for name in meanings}
            finished[split] = replace(table, columns=columns)
        return finished


class Morph(ImageSetBuilder):
    """MORPH II, from a licensed local copy."""

    slug = "morph"
    title = "MORPH II"
    credit = "Ricanek and Tesafaye, 2006. Licensed: it may not be redistributed."
    may_be_shared = False

    def read_folder(self, folder: Path) -> dict[str, Table]:
        table = read_labels(require_file(folder, "morph_2008_noncommercial.csv", "morph*.csv"))
        # Names are unique, and copies differ in the subfolders that hold them.
        names = as_column([PureWindowsPath(str(photo)).name for photo in table.column("photo").to_pylist()])
        return {"all": _with_images(replace(table, columns={**table.columns, "file": names}), folder)}

    def finish(self, splits: dict[str, Table], seed: int, races: int = 4) -> dict[str, Table]:
        if races not in (4, 5):
            raise DvpfError(f"--races is 4, or 5 to keep the class Other; not {races}.")
        table = splits["all"]
        columns = {
            "file": table.column("file"),
            "identity": table.column("id_num"),
            "gender": _recoded(table, "gender", {"M": "Male", "F": "Female"}),
            "race": _recoded(table, "race", {"B": "Black", "W": "White", "H": "Hispanic", "A": "Asian", **_RARE_RACES}),
        }
        table = replace(table, columns=columns)
        settled = {name: _one_label_per_person(table, name) for name in ("gender", "race")}
        table = replace(table, columns=columns | settled)
        is_other = table.column("race").to_numpy() == "Other"
        if races == 4 and is_other.any():
            warn(f"{is_other.sum():,} photos of race Other are left out, as in the paper. Pass --races 5 to keep them.")
            table = table.select(~is_other)
        return _split_by_person(table, seed)


def _read_list(path: Path, names: list[str] | None = None) -> Table:
    """Read a file name and values from each line. Without `names`, the line above the first gives them."""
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
    """CelebA, with its 40 attributes and its own person-disjoint partition."""

    slug = "celeba"
    title = "CelebA"
    credit = "Images and labels: Liu, Luo, Wang and Tang, 2015. For non-commercial research only."
    hub_id = "flwrlabs/celeba"

    def read_folder(self, folder: Path) -> dict[str, Table]:
        table = _read_list(require_file(folder, "list_attr_celeba.txt", "list_attr_celeba.csv"))
        for pattern, name in (("identity_celeba.*", "identity"), ("list_eval_partition.*", "partition")):
            if path := find_file(folder, pattern):
                table = join_labels(table, _read_list(path, [name]))
        table = _with_images(table, next(folder.rglob("img_align_celeba"), folder))
        if table.find("partition"):
            partition = _recoded(table, "partition", _PARTITIONS).to_numpy()
            return {split: table.select(partition == split) for split in _PARTITIONS.values() if split in partition}
        if table.find("identity"):
            return {"all": table}
        raise DvpfError(f"{folder} needs list_eval_partition.txt or identity_CelebA.txt to keep people apart. Add one.")

    def read_hub(self, splits: dict[str, Table]) -> dict[str, Table]:
        renamed = {}
        for split, table in splits.items():
            columns = {"identity" if name == "celeb_id" else name: column for name, column in table.columns.items()}
            renamed["validation" if split == "valid" else split] = replace(table, columns=columns)
        return renamed

    def finish(self, splits: dict[str, Table], seed: int) -> dict[str, Table]:
        finished = {}
        for split, table in (_split_by_person(splits["all"], seed) if "all" in splits else splits).items():
            names = [name for name in table.columns if name != "partition"]
            columns = {n: table.column(n) if n in ("file", "identity") else _recoded(table, n, _ANSWERS) for n in names}
            finished[split] = replace(table, columns=columns)
        return finished


def _is_in_own_folder(file: Path) -> bool:
    return caseless(file.stem.rpartition("_")[0]) == caseless(file.parent.name)


class Lfw(ImageSetBuilder):
    slug = "lfw"
    title = "Labeled Faces in the Wild"
    credit = "Huang, Ramesh, Berg and Learned-Miller, 2007."

    def read_folder(self, folder: Path) -> dict[str, Table]:
        photos = PhotoFolder(folder)
        files = list(filter(_is_in_own_folder, photos.files))
        if not files:
            remedy = "Give the unpacked lfw folder as --source."
            raise DvpfError(f"{folder} has no images like Name/Name_0001.jpg. {remedy}")
        if len({caseless(file.name) for file in files}) < len(files):
            raise DvpfError(f"{folder} holds more than one copy of LFW. Give one of them as --source.")
        strays = [file.relative_to(folder).as_posix() for file in photos.files if not _is_in_own_folder(file)]
        warn_of_left_out(folder, [*photos.left_out, *(LeftOut(name, "not named as in LFW") for name in strays)])
        names = as_column([file.name for file in files])
        return {"all": Table(str(folder), len(files), {"file": names}, images=lambda: iter(files))}

    def read_hub(self, splits: dict[str, Table]) -> dict[str, Table]:
        return {split: replace(table, columns={"file": as_column(table.files())}) for split, table in splits.items()}

    def read_embeddings(self, vectors: Table) -> dict[str, Table]:
        for row, file in enumerate(vectors.files()):
            if not re.fullmatch(r".+_\d{4}", PureWindowsPath(file).stem):
                raise DvpfError(f"{vectors.place(row)}: {file!r} is not like Name_0001.jpg. Give LFW's own file names.")
        no_attributes = {vectors.file_column, vectors.find(IDENTITY), "label", *FACE_COLUMNS}  # `embed` adds the last
        columns = {
            n: c for n, c in vectors.columns.items() if n not in no_attributes and not pa.types.is_nested(c.type)
        }
        return {"all": Table(vectors.name, len(vectors), {"file": as_column(vectors.files()), **columns})}

    def finish(self, splits: dict[str, Table], seed: int, labels: Data = None) -> dict[str, Table]:
        """Name each photo's person. LFW has no attributes of its own; `labels` adds them by file name."""
        table = concatenate(list(splits.values()), self.title)
        names = [PureWindowsPath(file).name for file in table.files()]
        people = [name.rpartition("_")[0] for name in names]
        files = [f"{person}/{name}" for person, name in zip(people, names, strict=True)]
        table = replace(table, columns={**table.columns, "file": as_column(files), "identity": as_column(people)})
        if labels is not None:
            table = join_labels(table, read_labels(labels), partial=True)
        return _split_by_person(table, seed)


def _color_shares(odds: str | Sequence[float]) -> np.ndarray:
    given = _NAMED_ODDS.get(odds, odds.replace(":", ",").split(",")) if isinstance(odds, str) else odds
    with suppress(ValueError):
        weights = np.array(given, float)
        if weights.shape == (3,) and np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0:
            return weights / weights.sum()
    raise DvpfError(f"--colors takes 'uniform', 'biased' or the odds of red, green and blue, like 3,1,2; not {odds!r}.")


def paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Turn grey [n, height, width] into [n, height, width, 3], each image in its one colour."""
    return grey[..., None] * np.eye(len(COLORS), dtype=grey.dtype)[colors][:, None, None]


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    content = read_bytes(path)
    offset = 4 + 4 * dimensions
    shape = [int.from_bytes(content[start : start + 4]) for start in range(4, offset, 4)]
    if content[:4] != bytes([0, 0, 8, dimensions]) or not all(shape) or len(content) != offset + math.prod(shape):
        raise DvpfError(f"{path} is damaged or is not one of MNIST's IDX files. Download it again.")
    return np.frombuffer(content, np.uint8, offset=offset).reshape(shape)


class ColoredMnist(ImageSetBuilder):
    slug = "colored-mnist"
    title = "Colored-MNIST"
    credit = "Digits: LeCun, Cortes and Burges. The colours are drawn at random by dvpf."
    hub_id = "ylecun/mnist"
    shows_faces = False
    class_order: ClassVar = {"digit": _DIGITS, "color": COLORS}

    def read_folder(self, folder: Path) -> dict[str, Table]:
        splits = {}
        for split, prefix in (("train", "train"), ("test", "t10k")):
            images = require_file(folder, f"{prefix}-images?idx3-ubyte*")
            digits = read_idx(require_file(folder, f"{prefix}-labels?idx1-ubyte*"), 1)
            splits[split] = with_columns(from_array(str(images), read_idx(images, 3)[:, None]), {"label": digits})
        return splits

    def finish(
        self, splits: dict[str, Table], seed: int, colors: str | Sequence[float] = "uniform", correlation: float = 0.0
    ) -> dict[str, Table]:
        """Paint the digits. With probability `correlation` one takes colour `digit % 3`, and otherwise a random one."""
        shares = _color_shares(colors)
        if not 0 <= correlation <= 1:
            raise DvpfError(f"--correlation must be from 0 to 1, not {correlation}.")
        rng = np.random.default_rng(seed)
        finished = {}
        for split in sorted(splits, reverse=True):
            table = splits[split]
            digits = read_classes([table], "label", _DIGITS).codes
            drawn = rng.choice(len(COLORS), len(digits), p=shares)
            drawn = np.where(rng.random(len(digits)) < correlation, digits % len(COLORS), drawn)
            painted = from_array(table.name, paint(table.load()[:, 0], drawn))
            finished[split] = with_columns(painted, {"digit": digits, "color": np.array(COLORS)[drawn]})
        return finished
