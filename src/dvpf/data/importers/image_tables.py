"""Write images, with a few columns beside them, as a Parquet file that `datasets` and our readers open."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.atomic import atomic_path
from dvpf.data.importers.images import encode_png
from dvpf.data.stamps import Stamp
from dvpf.data.writers import Columns, write_parquet
from dvpf.errors import DvpfError


def image_column(images: np.ndarray) -> list[dict[str, bytes | None]]:
    """From uint8 [n, 3, height, width]. PNG, so that what is read back is what was audited."""
    return [{"bytes": encode_png(image), "path": None} for image in images]


def write_images(path: Path, chunks: Iterable[np.ndarray], columns: Columns, stamp: Stamp) -> None:
    import datasets

    if path.suffix.lower() != ".parquet":
        raise DvpfError(f"{path}: released images are written as Parquet. End the output's name in .parquet.")
    features = datasets.Features.from_arrow_schema(pa.schema([(name, column.type) for name, column in columns.items()]))
    features["image"] = datasets.Image()

    def tables() -> Iterator[pa.Table]:
        start = 0
        for images in chunks:
            beside = {name: column.slice(start, len(images)) for name, column in columns.items()}
            yield pa.table({**beside, "image": image_column(images)})
            start += len(images)

    with atomic_path(path) as staged:
        write_parquet(staged, tables(), features.arrow_schema, stamp)
