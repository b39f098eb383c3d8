"""Verification protocols: lists of pairs or trials, LFW's list, and IJB-C's meta folder."""

import csv
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pandas as pd

from dvpf.data.importers import text
from dvpf.data.importers.kaldi import is_text_archive
from dvpf.data.importers.text import Records, is_count, is_number
from dvpf.data.names import is_file_name
from dvpf.errors import DvpfError, refusing

TEMPLATE_PROTOCOL = "IJB-C"  # the one whose pairs are templates, each pooled from many photos
_IJB_FILES = ("face_tid_mid", "template_pair_label", "name_5pts_score")
_LARGE_LIST_BYTES = 2**20
_PAIR_LABELS = {
    **dict.fromkeys(("1", "true", "target", "tgt"), True),
    **dict.fromkeys(("0", "-1", "false", "nontarget", "non-target", "imp"), False),
}
_USUAL_FOLDS = 10
_LINES_TO_SNIFF = 200


@dataclass(frozen=True)
class Templates:
    """For each file: its template's number, its medium's, and its detector score."""

    template: np.ndarray
    medium: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class Protocol:
    name: str
    files: list[str]
    first: np.ndarray  # positions in `files`, or template numbers
    second: np.ndarray
    same: np.ndarray
    fold: np.ndarray | None = None
    templates: Templates | None = None
    path: Path | None = None  # the file or folder that it was read from

    def __post_init__(self) -> None:
        if self.same.all() or not self.same.any():
            raise DvpfError(f"The {self.name} list needs both matching and non-matching pairs. Give the whole file.")


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(text.csv_reader([line], separator, strict=True))
    except csv.Error:  # something else follows a closing quote
        return []
    return [cleaned for cell in cells if (cleaned := text.clean_cell(cell).strip(text.SEPARATORS))]


def _read_cells(path: Path) -> tuple[Records, set[int]]:
    """Split at the one separator that gives most lines the cells of a pair, so that a cell may hold spaces.

    Lines without it are split at spaces too, and their numbers are returned.
    """
    lines = text.read_lines(path)
    head = [line for _, line in lines[:_LINES_TO_SNIFF]]
    counts = {separator: [len(_cells(line, separator)) for line in head] for separator in text.SEPARATORS}
    separator = max(counts, key=lambda one: [sum(count >= least for count in counts[one]) for least in (3, 2)])
    # Plain text may have one tab among its spaces, but a table that lacks a column is still a table.
    least = 2 if path.suffix.lower() in (".csv", ".tsv") else 3
    is_separated = 2 * sum(count >= least for count in counts[separator]) >= len(head)
    records = []
    spaced = set()
    for number, line in lines:
        cells = _cells(line, separator) if is_separated else []
        if len(cells) < 2:
            cells = text.split_fields(line)
            spaced.add(number)
        if cells:
            records.append((number, cells))
    return records, spaced


def _is_trial(fields: list[str]) -> bool:
    return len(fields) == 3 and _pair_label(fields[2]) is not None


def _check_one_separator(path: Path, records: Records) -> None:
    """Refuse a pair with both names in one cell. Splitting it would be a guess, since a name may hold a space."""
    for line, cells in records:
        if len(cells) == 2 and _is_trial([*cells[0].split(), cells[1]]):
            raise DvpfError(
                f"{path}, line {line}: {cells[0]!r} is one cell, so it is read as one name, and a pair needs two. "
                "Put the same separator between them as before the label."
            )


def _is_word_header(fields: list[str]) -> bool:
    return not _is_trial(fields) and not any(is_number(field) or is_file_name(field) for field in fields)


def _pair_label(field: str) -> bool | None:
    return _PAIR_LABELS.get(f"{text.to_number(field):g}" if is_number(field) and field.isascii() else field.lower())


def _check_whole_names(path: Path, records: Records, spaced: set[int]) -> None:
    """Refuse a spaced line in which a word before a file name may be its start. An index or a label is not."""
    pairs = [(line, fields) for line, fields in records if line in spaced and sum(map(is_file_name, fields)) == 2]
    places = [[n for n, field in enumerate(fields) if is_file_name(field)] for _, fields in pairs]
    start = min((first for first, _ in places), default=0)
    for (line, fields), place in zip(pairs, places, strict=True):
        are_numbers = all(is_number(field) or _pair_label(field) is not None for field in fields[:start])
        if place != [start, start + 1] or not are_numbers:
            raise DvpfError(
                f"{path}, line {line}: spaces separate the fields, so it is unclear where the file names begin. "
                "Put names in double quotes and notes last, or separate the fields with tabs or commas."
            )


def _pairs_of_files(records: Records) -> Records:
    """Return each line as its two file names and then their label, wherever those stand in it."""
    body = dropwhile(lambda record: not any(map(is_file_name, record[1])), records)
    lines = [(line, fields) for line, fields in body if any(map(is_file_name, fields)) or _is_trial(fields)]
    names = [list(filter(is_file_name, fields)) or fields[:2] for _, fields in lines]
    rests = [[field for field in fields if field not in own] for (_, fields), own in zip(lines, names, strict=True)]
    # Beside an index or a note, the label is the one place that holds nothing else.
    places = range(max(map(len, rests)))
    labelled = [n for n in places if all(n >= len(rest) or _pair_label(rest[n]) is not None for rest in rests)]
    label = slice(labelled[0], labelled[0] + 1) if len(labelled) == 1 else slice(None)
    return [(line, own + rest[label]) for (line, _), own, rest in zip(lines, names, rests, strict=True)]


def _labelled_pairs(records: Records) -> Records | None:
    """Return each line as two names and then their label, or None if the list is of another kind."""
    if any(sum(map(is_file_name, fields)) == 2 for _, fields in records):
        return _pairs_of_files(records)
    lines = list(dropwhile(lambda record: len(record[1]) < 3 or _is_word_header(record[1]), records))
    if len(lines) > 1 and lines[0][1][-1].lower() == "target" and is_number(lines[1][1][-1]):
        del lines[0]  # a heading after all
    if all(_pair_label(fields[0]) is not None and _pair_label(fields[-1]) is None for _, fields in lines[:20]):
        lines = [(line, [*fields[1:], fields[0]]) for line, fields in lines]  # VoxCeleb puts the label first
    # In LFW's own list a line of three is a name and two numbers from 1 up, so it never ends in 0 or -1.
    return lines if any(len(fields) == 3 and _pair_label(fields[2]) is False for _, fields in lines) else None


def _of_names(kind: str, names: list[str], same: np.ndarray, fold: np.ndarray | None) -> Protocol:
    """Return the protocol of `names`, of which each two are a pair."""
    numbers, files = pd.factorize(np.array(names, object))
    return Protocol(kind, files.tolist(), numbers[::2], numbers[1::2], same, fold)


def _read_trials(path: Path, lines: Records) -> Protocol:
    for line, fields in lines:
        if not _is_trial(fields):
            form = "two names and then 1 or target, or 0, -1 or nontarget"
            raise DvpfError(f"{path}, line {line}: write a pair as {form}.")
    same = np.array([_pair_label(fields[2]) for _, fields in lines])
    fold = np.arange(len(lines)) * _USUAL_FOLDS // len(lines)
    has_folds = len(lines) % _USUAL_FOLDS == 0 and all(same[fold == n].mean() == 0.5 for n in range(_USUAL_FOLDS))
    return _of_names("pairs", [name for _, fields in lines for name in fields[:2]], same, fold if has_folds else None)


def _read_lfw(path: Path, records: Records) -> Protocol:
    records = list(dropwhile(lambda record: _is_word_header(record[1]), records))
    start = next((n for n, (_, fields) in enumerate(records[:5]) if len(fields) < 3 and all(map(is_count, fields))), -1)
    header = [int(field) for field in records[start][1]] if start >= 0 else []
    names = []
    same = []
    for line, fields in records[start + 1 :]:
        entries = [fields[0], fields[1], fields[0], fields[2]] if len(fields) == 3 else fields
        if len(entries) != 4 or not (is_count(entries[1]) and is_count(entries[3])):
            raise DvpfError(f"{path}, line {line}: write a pair as 'name i j' or 'name1 i name2 j'.")
        names += [f"{name}/{name}_{int(number):04d}.jpg" for name, number in (entries[:2], entries[2:])]
        same.append(entries[0] == entries[2])
    folds = header[0] if len(header) == 2 else 1
    per_fold = 2 * header[-1] if header else len(same)
    if not same or folds * per_fold != len(same):
        due = folds * per_fold or "some"
        raise DvpfError(f"{path} has {len(same)} pairs where {due} are due. Give the whole file.")
    if folds > 1 and any(len(set(fold)) < 2 for fold in np.reshape(same, (folds, per_fold))):
        raise DvpfError(f"{path}: each fold needs matching and non-matching pairs. Restore the file's order.")
    return _of_names("LFW pairs", names, np.array(same), np.arange(len(same)) // per_fold)


def read_pairs(path: Path) -> Protocol:
    records, spaced = _read_cells(path)
    _check_one_separator(path, records)
    _check_whole_names(path, records, spaced)
    lines = _labelled_pairs(records)
    return _read_lfw(path, records) if lines is None else _read_trials(path, lines)


def _columns(path: Path, width: int, layout: str) -> list[tuple[str, ...]]:
    records = list(dropwhile(lambda record: not is_number(record[1][-1]), text.read_fields(path)))  # a title or header
    for line, fields in records or [(1, [])]:
        if len(fields) != width or not all(map(is_number, fields[1:])):
            raise DvpfError(f"{path}, line {line}: write each line as '{layout}'.")
    return list(zip(*(fields for _, fields in records), strict=True))


def _integers(path: Path, values: object) -> np.ndarray:
    problem = f"{path}: templates, media and labels must be whole numbers"
    with refusing(problem, "Mend that value.", ValueError, OverflowError):
        return np.array(values, dtype=np.int64)


def _template_pairs(path: Path) -> np.ndarray:
    if path.stat().st_size > _LARGE_LIST_BYTES:
        with suppress(ValueError, OverflowError):  # the real list has 15 million lines; only an untidy one goes slowly
            pairs = pd.read_csv(path, sep=r"\s+", header=None, dtype=np.int64).to_numpy().T
            if len(pairs) == 3:
                return pairs
    return _integers(path, _columns(path, 3, "template template 0-or-1"))


def _ijb_file(folder: Path, kind: str) -> Path | None:
    return next((p for place in (folder, folder / "meta") for p in sorted(place.glob(f"ijb*_{kind}.txt"))), None)


def _read_ijbc(folder: Path) -> Protocol:
    listed, paired, scored = (_ijb_file(folder, kind) for kind in _IJB_FILES)
    if listed is None or paired is None or scored is None:
        names = ", ".join(f"ijbc_{kind}.txt" for kind in _IJB_FILES)
        raise DvpfError(f"{folder} needs all of {names}. Copy IJB-C's whole meta folder.")
    files, template_ids, medium_ids = _columns(listed, 3, "image template medium")
    detections = _columns(scored, 12, "image, ten coordinates, score")
    score_of = dict(zip(detections[0], detections[-1], strict=True))
    if unscored := [file for file in files if file not in score_of]:
        raise DvpfError(f"{scored} has no line for {unscored[0]!r}. Give the whole file.")
    known, template = np.unique(_integers(listed, template_ids), return_inverse=True)
    medium = np.unique(_integers(listed, medium_ids), return_inverse=True)[1]
    *sides, same = _template_pairs(paired)
    if not np.isin(same, (0, 1)).all():
        raise DvpfError(f"{paired}, pair {np.isin(same, (0, 1)).argmin() + 1}: the label must be 0 or 1.")
    first, second = (pd.Index(known).get_indexer(side).astype(np.int32) for side in sides)
    if (stray := np.minimum(first, second) < 0).any():
        where = f"{paired}, pair {stray.argmax() + 1}"
        raise DvpfError(f"{where}: a template is not in {listed.name}. Use one release's files.")
    templates = Templates(template, medium, np.array([text.to_number(score_of[file]) for file in files]))
    return Protocol(TEMPLATE_PROTOCOL, list(files), first, second, same == 1, templates=templates)


def _is_pair_list(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv"):
        is_list = path.suffix.lower() in (".txt", ".lst", ".list", ".trials", "") or path.stem.lower() == "trials"
        return is_list and not is_text_archive(path) and not text.starts_with(path, text.SQLITE)
    if "pairs" in path.name.lower() or "trials" in path.name.lower():
        return True
    lines = _labelled_pairs(_read_cells(path)[0]) if path.stat().st_size < _LARGE_LIST_BYTES else None
    return bool(lines and all(len(fields) == 3 and all(map(is_file_name, fields[:2])) for _, fields in lines))


def read_protocol(source: object) -> Protocol | None:
    """Return the protocol at this path, or None if it is ordinary data."""
    if not isinstance(source, str | Path):
        return None
    path = Path(source).expanduser()
    if not path.is_file():
        return _read_ijbc(path) if any(_ijb_file(path, kind) for kind in _IJB_FILES) else None
    if path.stem.endswith(_IJB_FILES):
        return _read_ijbc(path.parent)
    if path.suffix.lower() == ".bin" and text.starts_with(path, *text.PICKLE):
        raise DvpfError(
            f"{path} is a verification pack: a pickle, which could run code and is never loaded. Unpack its images "
            "yourself, embed them, and give --verification the vectors and a list of pairs (two files and 1 or 0)."
        )
    return read_pairs(path) if _is_pair_list(path) else None
