"""Vectors packed as bytes, in pgvector's binary forms, or as the base64 or hexadecimal text of those."""

import base64
import io
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from dvpf.data.importers.vectors import Place, check_lengths
from dvpf.data.names import Choice
from dvpf.errors import DvpfError, refusing
from dvpf_gallery.files import MAX_WIDTH

_PGVECTOR_HEAD_BYTES = 4
_BASE64 = re.compile(r"(?=.*[A-Za-z])[A-Za-z0-9+/_\-\n]{20,}={0,2}\n?")
_HEXADECIMAL = re.compile(r"(\\x|(?=.*\d))[0-9a-fA-F]+")  # PostgreSQL begins it with \x
_PYTHON_BYTES = re.compile(r"""b(['"])(?=.*\\x).*\1""")  # as pandas writes bytes in a CSV
_LONGEST_HASH = 128
_PRINTED = re.compile(rb"\[[\s\d.,eE+\-\[\]]+\]\s*")
_NPY = b"\x93NUMPY"
_PICKLE = re.compile(rb"\x80[\x02-\x05].*(numpy|torch|\]).*\.", re.DOTALL)
_FLOATS = ("<f4", "<f8", ">f4", ">f8")
_HALF = "<f2"
_LEAST_NUMBERS_FOR_HALF = 64
_MOST_SPREAD = 2.0**12  # of the middle 80 % of magnitudes; it is 13 for normally distributed numbers
_USUAL_MAGNITUDES = (1e-7, 1e7)
_ROWS_TO_PROBE = 256


def _pgvector_numbers(content: bytes) -> np.ndarray | None:
    """Read pgvector's `vector` or `halfvec`: two bytes of width, two of zeros, and big-endian floats."""
    width = int.from_bytes(content[:2])
    number_type = {4 * width: ">f4", 2 * width: ">f2"}.get(len(content) - _PGVECTOR_HEAD_BYTES)
    if not width or number_type is None or any(content[2:_PGVECTOR_HEAD_BYTES]):
        return None
    return np.frombuffer(content, number_type, offset=_PGVECTOR_HEAD_BYTES).astype(np.float32)


def _is_sparsevec_or_bit(content: bytes) -> bool:
    width, filled, unused = (int.from_bytes(content[start : start + 4]) for start in (0, 4, 8))
    is_sparse = not unused and filled <= width and len(content) == 12 + 8 * filled
    return width > 0 and (is_sparse or len(content) == _PGVECTOR_HEAD_BYTES + (width + 7) // 8)


def is_encoded(cell: object) -> bool:
    """Whether the cell is text that spells bytes, as base64, as hexadecimal or as Python prints them."""
    if not isinstance(cell, str):
        return False
    if _PYTHON_BYTES.fullmatch(cell):
        return True
    if _HEXADECIMAL.fullmatch(cell):
        return cell.startswith("\\x") or len(cell) > _LONGEST_HASH
    return _BASE64.fullmatch(cell) is not None


def is_packed(cell: object) -> bool:
    return isinstance(cell, bytes) or is_encoded(cell)


def _to_bytes(cell: str | bytes | None) -> bytes:
    if isinstance(cell, bytes) and cell.isascii() and is_encoded(cell.decode()):
        cell = cell.decode()  # Python's b64encode gives bytes
    if not isinstance(cell, str):
        return cell or b""
    if _PYTHON_BYTES.fullmatch(cell):
        return cell[2:-1].encode().decode("unicode_escape").encode("latin-1")
    if _HEXADECIMAL.fullmatch(cell):
        return bytes.fromhex(cell.removeprefix("\\x"))
    text = "".join(cell.split())
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)


def _reads_as(content: bytes, number_type: str) -> bool:
    """Whether the numbers are plausible. The wrong type gives some that are not finite, or lie very far apart."""
    numbers = np.frombuffer(content, number_type)
    if not np.isfinite(numbers).all() or not numbers[::2].any():  # the low halves of wider numbers may be all zero
        return False
    magnitudes = np.abs(numbers[numbers != 0].astype(np.float64))
    low, high = np.quantile(magnitudes, [0.1, 0.9], method="nearest")
    is_usual = _USUAL_MAGNITUDES[0] < high and magnitudes.max() < _USUAL_MAGNITUDES[1]
    # A length written before the numbers would read as a subnormal one.
    return bool(is_usual and high <= _MOST_SPREAD * low and magnitudes.min() >= np.finfo(np.float32).tiny)


def _evident_type(cells: Sequence[bytes]) -> str | None:
    """Return the type of number under which the cells read plausibly, or None if that is unclear."""
    content = b"".join(cells[:_ROWS_TO_PROBE])
    size = max(map(len, cells))
    kinds = (_HALF, *_FLOATS) if len(content) >= 2 * _LEAST_NUMBERS_FOR_HALF else _FLOATS
    fitting = [kind for kind in kinds if size % np.dtype(kind).itemsize == 0 and _reads_as(content, kind)]
    if _HALF in fitting and "<f4" in fitting:  # as bfloat16 does
        return None
    return next(iter(fitting), None)  # wider numbers do not read as narrower ones


def is_packed_vector(cell: object) -> bool:
    """Whether one cell shows by itself that it holds a vector."""
    if not isinstance(cell, str | bytes) or len(cell) > 16 * MAX_WIDTH or not is_packed(cell):
        return False
    try:
        content = _to_bytes(cell)
    except ValueError:
        return False
    if content.startswith(_NPY) or _PRINTED.fullmatch(content) or _pgvector_numbers(content) is not None:
        return True
    return len(content) >= 2 * _LEAST_NUMBERS_FOR_HALF and _evident_type([content]) is not None


def _usual_type(cells: list[bytes]) -> str | None:
    """Return the type that most rows show by themselves, so that a row with a NaN is blamed and not the type."""
    votes = [_evident_type([cell]) for cell in cells[:_ROWS_TO_PROBE]]
    return next((kind for kind in set(votes) if votes.count(kind) > len(votes) / 2), None)


def _from_npy(content: bytes, where: str) -> np.ndarray:
    # NumPy's parser of headers raises errors of many kinds.
    with refusing(f"{where} does not hold one plain vector", "Store vector.tobytes().", Exception):
        array = np.load(io.BytesIO(content), allow_pickle=False).squeeze()
        return array.astype(np.float64).reshape(len(array))


def _from_pgvector(content: bytes, where: str) -> np.ndarray:
    if (numbers := _pgvector_numbers(content)) is None:
        raise DvpfError(f"{where} is not a whole vector in pgvector's form, as the others are. Mend or drop that row.")
    return numbers


class Unpacker:
    """Turns a packed column into lists, chunk by chunk. The first chunk settles the type of number for all."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self._number_type = choice.number_type

    def __call__(self, chunk: pa.Table, place: Place) -> pa.Table:
        first = next(iter(chunk.column(0).drop_null()[:1].to_pylist()), None)
        if chunk.num_columns > 1 or not is_packed(first):
            return chunk
        cells = []
        for row, cell in enumerate(chunk.column(0).to_pylist()):
            try:
                cells.append(_to_bytes(cell))
            except ValueError as error:
                raise DvpfError(f"{place(row)}: the text does not decode to bytes. Export it again.") from error
        return pa.table([self._lists(cells, place)], chunk.column_names)

    def _lists(self, cells: list[bytes], place: Place) -> pa.Array:
        first = next(filter(None, cells), b"")
        if _PRINTED.fullmatch(first):
            return pa.array([cell.decode(errors="replace") for cell in cells])
        if first.startswith(_NPY):
            return pa.array([_from_npy(cell, place(row)) for row, cell in enumerate(cells)])
        probed = list(islice(filter(None, cells), _ROWS_TO_PROBE))
        if sum(_pgvector_numbers(cell) is not None for cell in probed) > len(probed) / 2:
            return pa.array([_from_pgvector(cell, place(row)) for row, cell in enumerate(cells)])
        if probed and all(map(_is_sparsevec_or_bit, probed)):
            raise DvpfError(f"{place(0)} holds pgvector's sparsevec or bit form. Export it as a vector or as a list.")
        if all(_PICKLE.fullmatch(cell) for cell in cells[:_ROWS_TO_PROBE]):
            remedy = "Store vector.tobytes()."
            raise DvpfError(f"{place(0)} holds a pickle, which could run code and is never loaded. {remedy}")
        size = check_lengths(np.array([len(cell) for cell in cells]), None, place, "bytes")
        self._number_type = self._number_type or _evident_type(cells) or _usual_type(cells)
        if not size or self._number_type is None or size % np.dtype(self._number_type).itemsize:
            raise DvpfError(
                f"{place(0)}: these {size:,} bytes do not show which type of number they hold. Name it, as in "
                f"{Choice(self._choice.name).flag('float32')}, or with :float16, :float64, :int8 or :uint8."
            )
        numbers = np.frombuffer(b"".join(cells), self._number_type)
        with np.errstate(over="ignore", invalid="ignore"):  # the row is named where all vectors are checked
            return pa.FixedSizeListArray.from_arrays(numbers.astype(np.float32), len(numbers) // len(cells))
