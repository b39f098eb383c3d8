"""Find the vectors among a table's columns, and turn them into a checked float32 matrix."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dvpf.data.importers.text import to_number
from dvpf.data.names import Choice, column_key, names_vectors
from dvpf.errors import DvpfError, listing
from dvpf_gallery.files import MAX_WIDTH

Place = Callable[[int], str]  # a row's position -> "file, row n"

UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|")  # what pandas and spreadsheets leave above an index
_NUMBERED = re.compile(r"(.*?)[ _.\-\[]?(\d{1,9})\]?")
_WRAPPED = re.compile(r"(?:np\.)?(?:array|tensor)\(([^()]*?)(?:,\s*(?:dtype|device|grad_fn)=[^,()]+)*\)")
_PRINTED = re.compile(r"(?:[\[({]\s*|(?:np\.)?(?:array|tensor|float\d+)\()+[-+.\d][^a-df-zA-DF-Z]*[\s,;]")
_TYPED_ARRAY = re.compile(r'\{\s*"0"\s*:\s*[-\d]')  # as JavaScript prints one
_SCALAR = re.compile(r"np\.float\d+\(([^()]*)\)")
_WIDTH_OF_LANDMARKS = 10
WIDE = 32  # numbers; no box or set of five landmarks has so many
_LEAST_ROWS = 3
_LEAST_FRACTIONAL_PER_WHOLE = 3
_LEAST_WIDTH_FOR_SCALE = 16
_OUT_OF_SCALE = 5
_USUAL_WIDTHS = {128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 2622, 4096}


def seems_transposed(rows: int, width: int) -> bool:
    return rows in _USUAL_WIDTHS and width not in _USUAL_WIDTHS


def is_printed_vector(cell: str) -> bool:
    return _PRINTED.match(cell) is not None or _TYPED_ARRAY.match(cell) is not None


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def numbered_columns(names: Sequence[str]) -> dict[str, list[str]]:
    """Return each family of columns such as `e0`, `e1`, in order, under its stem."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if (match := _NUMBERED.fullmatch(column_key(name))) and not UNNAMED.fullmatch(name):
            families[match[1]][int(match[2])] = name
    return {stem: [found[n] for n in sorted(found)] for stem, found in families.items() if len(found) > 1}


def _likeliest(schema: pa.Schema, families: dict[str, list[str]], widths: dict[str, int]) -> list[list[str]]:
    """Return the likeliest vectors. Boxes and landmarks yield to what is far wider, and then a usual name decides."""
    lists = [field for field in schema if is_list(field.type)]
    words = [field.name for field in lists if field.type.value_type in (pa.string(), pa.large_string(), pa.null())]
    candidates = {name: [name] for name in [*(field.name for field in lists), *widths]} | families
    widths = widths | {stem: len(names) for stem, names in families.items()}
    has_wide = max(widths.values(), default=0) >= WIDE
    names = [name for name in candidates if not has_wide or widths.get(name, WIDE) > _WIDTH_OF_LANDMARKS]
    usual = [name for name in names if names_vectors(name)]
    numeric = [name for name in names if name not in words]
    return [candidates[name] for name in usual or numeric or names]


def find_vector_columns(schema: pa.Schema, choice: Choice, source: str, widths: dict[str, int]) -> list[str]:
    """Return the one column, or the numbered ones, that hold the vectors. `widths` are of the cells that hold any."""
    families = numbered_columns(schema.names)
    candidates = [[name] for name in choice.among(schema.names)]
    candidates = candidates or [families[stem] for stem in choice.among(list(families))]
    if not candidates and choice.name is not None:
        raise DvpfError(f"{source} has no column {choice.name!r}. Its columns are {listing(schema.names)}.")
    candidates = candidates or _likeliest(schema, families, widths)
    if len(candidates) > 1:
        firsts = listing(names[0] for names in candidates)
        raise DvpfError(f"{source} has several columns that could be the vectors: {firsts}. Name one with --column.")
    names = candidates[0] if candidates else []
    if len(names) > 1:
        numbers = [int(re.findall(r"\d+", name)[-1]) for name in names]
        if gaps := [number + 1 for number, after in itertools.pairwise(numbers) if after != number + 1]:
            raise DvpfError(f"{source}: the numbered columns skip number {gaps[0]}. Restore that column.")
    return names


def check_width(width: int, source: str) -> None:
    if not 0 < width <= MAX_WIDTH:
        raise DvpfError(f"{source}: vectors are {width:,} wide; give vectors of 1 to {MAX_WIDTH:,} numbers.")


def not_a_number(where: str) -> DvpfError:
    return DvpfError(f"{where}: the vector has a missing, NaN or infinite value. Mend or drop that row.")


def as_matrix(values: np.ndarray, place: Place) -> np.ndarray:
    """Return finite float32 rows. One of NaN alone passes, for `read_table` to judge: a funnel releases those."""
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = values.astype(np.float32, copy=False)
        suspects = np.flatnonzero(~np.isfinite(np.einsum("ij->i", matrix)))  # cheaper than testing every number
    if len(suspects := suspects[~np.isnan(matrix[suspects]).all(1)]):
        raise not_a_number(place(int(suspects[0])))
    return matrix


def parse_vector(text: str, where: str) -> list[float]:
    """Read `[0.1, 0.2]`, NumPy's `[0.1 0.2]`, or `[0,1; 0,2]`."""
    if "..." in text or "\u2026" in text:
        raise DvpfError(
            f"{where}: the vector was cut short with '...' when NumPy printed it, so numbers are lost. "
            "Export it again with .tolist(), or as Parquet."
        )
    if _TYPED_ARRAY.match(text):
        with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
            numbers = json.loads(text)
            return [float(numbers[str(n)]) for n in range(len(numbers))]
        raise DvpfError(f"{where}: the typed array lacks a number or is cut short. Export it again.")
    body = _SCALAR.sub(r"\1", text.strip())
    body = _WRAPPED.sub(r"\1", body)
    if sum(map(body.count, "[({")) != sum(map(body.count, "])}")):
        raise DvpfError(f"{where}: the vector's bracket is not closed, so it is cut short. Export it again.")
    body = body.strip("[](){} \n")
    if "[" in body:
        raise DvpfError(f"{where}: the cell holds several vectors, as for a photo of several faces. Give each a row.")
    if ";" in body:
        cells = body.split(";")
    elif "." not in body and re.search(r"\d,\d", body) and re.search(r"\s", body):
        cells = re.split(r",?\s+", body)  # decimal commas
    else:
        cells = body.split(",") if "," in body else body.split()
    try:
        return [to_number(cell.strip()) for cell in cells]
    except ValueError:
        raise DvpfError(f"{where}: {text[:40]!r} is not a list of numbers. Write it like [0.1, 0.2].") from None


def check_lengths(lengths: np.ndarray, usual: int | None, place: Place, unit: str = "numbers") -> int:
    """Return the length that all must have, which is `usual` or else the commonest, and refuse any other."""
    if not usual:
        found, counts = np.unique(lengths, return_counts=True)
        usual = int(found[counts.argmax()])
    if len(odd := np.flatnonzero(lengths != usual)):
        row = int(odd[0])
        raise DvpfError(f"{place(row)}: the vector has {lengths[row]} {unit}, others {usual}. Mend or drop that row.")
    return usual


def _number_column(column: pa.ChunkedArray, name: str, place: Place) -> np.ndarray:
    with suppress(pa.ArrowException):
        return np.asarray(column.cast(pa.float64()).to_numpy(), dtype=np.float64)
    numbers = np.empty(len(column))
    for row, cell in enumerate(column.to_pylist()):
        try:
            numbers[row] = to_number(str(cell or ""))
        except ValueError:
            raise DvpfError(f"{place(row)}, column {name!r}: {cell!r} is not a number. Mend that cell.") from None
    return numbers


def _are_single(lists: pa.Array) -> bool:
    return bool(pc.all(pc.equal(pc.list_value_length(lists).fill_null(0), 1)).as_py())


def _without_single_axes(column: pa.Array) -> pa.Array:
    """Turn cells such as [[0.1, 0.2]] and [[0.1], [0.2]] into [0.1, 0.2]."""
    while is_list(column.type) and is_list(column.type.value_type):
        if _are_single(column):
            column = column.flatten()
        elif _are_single(column.flatten()):
            ends = np.cumsum([0, *pc.list_value_length(column).fill_null(0).to_numpy()])
            column = pa.LargeListArray.from_arrays(ends, column.flatten().flatten())
        else:
            break
    return column


def to_matrix(table: pa.Table, place: Place, width: int | None = None) -> np.ndarray:
    """Return the vectors of a table that holds only what `find_vector_columns` named."""
    if table.num_columns > 1:
        check_width(table.num_columns, place(0))
        return as_matrix(np.stack([_number_column(table[n], n, place) for n in table.column_names], 1), place)
    column = table.column(0).combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    column = _without_single_axes(column)
    if is_list(column.type):
        size = check_lengths(pc.list_value_length(column).fill_null(0).to_numpy(), width, place)
        check_width(size, place(0))
        flat = column.flatten()
        if flat.type in (pa.string(), pa.large_string()):
            flat = pa.array(_number_column(pa.chunked_array([flat]), table.column_names[0], lambda n: place(n // size)))
        values = flat.to_numpy(zero_copy_only=False)
        if values.dtype.kind not in "fiub":
            raise DvpfError(f"{place(0)}: {table.column_names[0]!r} is not a flat list of numbers. Check --column.")
        return as_matrix(values.reshape(-1, size), place)
    rows = [parse_vector("" if cell is None else str(cell), place(row)) for row, cell in enumerate(column.to_pylist())]
    check_width(check_lengths(np.array([len(row) for row in rows]), width, place), place(0))
    return as_matrix(np.array(rows), place)


def _whole_among_fractions(chunk: np.ndarray, first_row: np.ndarray) -> list[int]:
    suspects = np.flatnonzero(chunk[0] == chunk[0].round())
    values = np.vstack([first_row[suspects], chunk[:, suspects]])
    is_whole = (values == values.round()).all(0)
    # A column of zeros is a unit that never fires, and one of ones is a bias.
    says_something = (values != values[0]).any(0) | (np.abs(values[0]) > 1)
    found = suspects[is_whole & says_something]
    fractional = chunk.shape[1] - is_whole.sum()
    is_telling = len(chunk) >= _LEAST_ROWS and fractional >= _LEAST_FRACTIONAL_PER_WHOLE * len(found)
    return found.tolist() if is_telling else []


def _out_of_scale(chunk: np.ndarray) -> list[int]:
    """Return the ends that hold an id or a time, which shows even among coordinates that are whole numbers."""
    if chunk.shape[1] < _LEAST_WIDTH_FOR_SCALE:
        return []
    greatest = np.abs(chunk[:64, 1:-1]).max()
    return [end for end in (0, chunk.shape[1] - 1) if chunk[:, end].min() > _OUT_OF_SCALE * greatest > 0]


def _with_id_columns(chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, set[int]]]:
    first_row = None  # a sorted label may not vary within any one chunk
    for chunk in chunks:
        first_row = chunk[0] if first_row is None else first_row
        yield chunk, {*_whole_among_fractions(chunk, first_row), *_out_of_scale(chunk)}


def find_id_columns(chunks: Iterable[np.ndarray]) -> list[int]:
    """Return the positions of ids and labels among the coordinates, where they would decide every score."""
    return sorted({position for _, found in _with_id_columns(chunks) for position in found})


def refusing_id_columns(
    chunks: Iterable[np.ndarray], source: str, names: Sequence[str], choice: Choice
) -> Iterator[np.ndarray]:
    """Yield the chunks, and refuse ids among them. Dropping those unasked could hide a release's very leak."""
    if "all" in choice.endings:
        yield from chunks
        return
    for chunk, found in _with_id_columns(chunks):
        if found:
            raise DvpfError(
                f"{source}: {listing((names[n] for n in sorted(found)), 5)} looks like an id or a label and not a "
                "coordinate, because it holds whole numbers among fractions or is far out of scale. Give "
                f"{choice.flag('fractions')} to read it as a label, or {choice.flag('all')} if it is a coordinate."
            )
        yield chunk
