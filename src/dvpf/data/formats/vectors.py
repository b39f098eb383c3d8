"""Find the vectors among a table's columns, and turn them into a checked float32 matrix."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dvpf.data.limits import MAX_WIDTH
from dvpf.errors import DvpfError, listing

Place = Callable[[int], str]  # a row's position -> "file, row n"

UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|")  # what pandas and spreadsheets leave above an index
_NUMBERED = re.compile(r"(.*?)[ _.\-\[]?(\d{1,9})\]?")
_WRAPPED = re.compile(r"(?:np\.)?(?:array|tensor)\((.*?)(?:,\s*(?:dtype|device|grad_fn)=[^,()]+)*\)", re.DOTALL)
_PRINTED = re.compile(r"(?:[\[({]\s*|(?:np\.)?(?:array|tensor|float\d+)\()+[-+.\d][^a-df-zA-DF-Z]*[\s,;]")
_SCALAR = re.compile(r"np\.float\d+\(([^)]*)\)")


def column_key(name: str) -> str:
    """Column names match whatever their letter case and spacing."""
    return re.sub(r"[\s_\-]+", "_", name.strip().casefold())


def is_printed_vector(cell: str) -> bool:
    return _PRINTED.match(cell) is not None


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _numbered_columns(names: Sequence[str]) -> dict[str, list[str]]:
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if (match := _NUMBERED.fullmatch(column_key(name))) and not UNNAMED.fullmatch(name):
            families[match[1]][int(match[2])] = name
    return {stem: [found[n] for n in sorted(found)] for stem, found in families.items() if len(found) > 1}


def find_vector_columns(schema: pa.Schema, column: str | None, source: str, printed: Sequence[str] = ()) -> list[str]:
    """The one column, or the numbered columns in order, that hold the vectors; empty if there are none.

    `printed` names text columns that hold lists.
    """
    wanted = column_key(column or "embedding")
    if named := [name for name in schema.names if column_key(name) == wanted]:
        return named[:1]
    families = _numbered_columns(schema.names)
    if wanted in families:
        candidates = [families[wanted]]
    elif column is not None:
        raise DvpfError(f"{source} has no column {column!r}. Its columns are {listing(schema.names)}.")
    else:
        candidates = [[f.name] for f in schema if is_list(f.type) or f.name in printed] + list(families.values())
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


def as_matrix(values: np.ndarray, place: Place) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = values.astype(np.float32, copy=False)
        suspects = np.flatnonzero(~np.isfinite(np.einsum("ij->i", matrix)))  # cheaper than testing every number
    if len(suspects):
        raise DvpfError(
            f"{place(int(suspects[0]))}: the vector has a missing, NaN or infinite value. Mend or drop that row."
        )
    return matrix


def _number(cell: str) -> float:
    if "_" in cell:  # Python would read 1_0 as ten
        raise ValueError(cell)
    return float(cell.replace("\u2212", "-").replace(",", ".") or "nan")


def parse_vector(text: str, where: str) -> list[float]:
    """Read `[0.1, 0.2]`, NumPy's `[0.1 0.2]`, or `[0,1; 0,2]`."""
    if "..." in text or "\u2026" in text:
        raise DvpfError(
            f"{where}: the vector was cut short with '...' when NumPy printed it, so numbers are lost. "
            "Export it again with .tolist(), or as Parquet."
        )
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
        return [_number(cell.strip()) for cell in cells]
    except ValueError:
        raise DvpfError(f"{where}: {text[:40]!r} is not a list of numbers. Write it like [0.1, 0.2].") from None


def _check_lengths(lengths: np.ndarray, width: int | None, place: Place) -> int:
    width = width or int(np.bincount(lengths).argmax())
    if len(odd := np.flatnonzero(lengths != width)):
        row = int(odd[0])
        raise DvpfError(f"{place(row)}: the vector has {lengths[row]} numbers, others {width}. Mend or drop that row.")
    check_width(width, place(0))
    return width


def _number_column(column: pa.ChunkedArray, name: str, place: Place) -> np.ndarray:
    try:
        return np.asarray(column.cast(pa.float64()).to_numpy(), dtype=np.float64)
    except pa.ArrowException:
        numbers = np.empty(len(column))
    for row, cell in enumerate(column.to_pylist()):
        try:
            numbers[row] = _number(str(cell or ""))
        except ValueError:
            raise DvpfError(f"{place(row)}, column {name!r}: {cell!r} is not a number. Mend that cell.") from None
    return numbers


def to_matrix(table: pa.Table, place: Place, width: int | None = None) -> np.ndarray:
    """The vectors of a table that holds only what `find_vector_columns` named."""
    if table.num_columns > 1:
        check_width(table.num_columns, place(0))
        return as_matrix(np.stack([_number_column(table[n], n, place) for n in table.column_names], 1), place)
    column = table.column(0).combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if (
        is_list(column.type)
        and is_list(column.type.value_type)
        and pc.all(pc.equal(pc.list_value_length(column), 1)).as_py()
    ):
        column = column.flatten()  # each cell is a list of one vector
    if is_list(column.type):
        size = _check_lengths(pc.list_value_length(column).fill_null(0).to_numpy(), width, place)
        flat = column.flatten()
        if flat.type in (pa.string(), pa.large_string()):
            flat = pa.array(_number_column(pa.chunked_array([flat]), table.column_names[0], lambda n: place(n // size)))
        values = flat.to_numpy(zero_copy_only=False)
        if values.dtype.kind not in "fiub":
            raise DvpfError(f"{place(0)}: {table.column_names[0]!r} is not a flat list of numbers. Check --column.")
        return as_matrix(values.reshape(-1, size), place)
    rows = [parse_vector("" if cell is None else str(cell), place(row)) for row, cell in enumerate(column.to_pylist())]
    _check_lengths(np.array([len(row) for row in rows]), width, place)
    return as_matrix(np.array(rows), place)
