"""`dvpf dataset`, and `load_dataset`, which returns the same rows in place of writing them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dvpf.arguments import check_seed
from dvpf.data.atomic import FOLDER_MODE, atomic_files, remove, scratch_in
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data
from dvpf.data.writers import write_list, write_parquet
from dvpf.errors import DvpfError, explaining_memory, listing, refusing
from dvpf.faces.backbones import BackboneLike
from dvpf.migrations import DATASET_FORMAT
from dvpf.publishing.pushing import DATASET_RECORD, push_dataset, refuse_licensed
from dvpf.report.cards import dataset_card

if TYPE_CHECKING:
    from datasets import DatasetDict

    from dvpf.builders import ImageSetBuilder

_ROWS_PER_GROUP = 1000
_SPLITS = ("train", "validation", "test")


def _builder(
    name: str, source: str | os.PathLike[str] | None, seed: int, cache: Path, options: dict[str, Any]
) -> "ImageSetBuilder":
    from dvpf.builders import BUILDERS  # `datasets` is slow to import

    if name not in BUILDERS:
        raise DvpfError(f"There is no data set {name!r}. Choose among {listing(BUILDERS)}.")
    check_seed(seed)
    path = None if source is None else str(Path(source).expanduser())
    given = {key: value for key, value in options.items() if value is not None}
    return BUILDERS[name](path, seed=seed, cache_dir=str(cache), **given)


@contextmanager
def _private_cache(cache_dir: str | os.PathLike[str] | None) -> Iterator[Path]:
    """Yield a folder that only its owner can enter, which also covers what a later `map` caches beside the rows."""
    import datasets

    folder = Path(cache_dir or datasets.config.HF_DATASETS_CACHE, "dvpf").expanduser().absolute()
    remedy = "Check the permissions and free space, delete that cache if it is damaged, or give another cache_dir."
    with refusing(f"The data set could not be built in {folder}", remedy, OSError, pa.ArrowInvalid):
        folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        folder.chmod(FOLDER_MODE)  # fails for another user's folder, in which no faces may be left
        yield folder


def _write(folder: Path, builder: Any, splits: Any) -> None:
    features = builder.info.features
    record = {
        "format_version": DATASET_FORMAT,
        **builder.stamp,
        "options": {key: value for key, value in builder.options.items() if key != "labels"},
        "rows": {split: len(rows) for split, rows in splits.items()},
        "classes": {column: feature.names for column, feature in features.items() if hasattr(feature, "names")},
    }
    card = dataset_card(record, builder.title, builder.credit, builder.license_id)
    with atomic_files(folder, last=DATASET_RECORD) as staged:
        for split, rows in splits.items():
            tables = rows.with_format("arrow").iter(_ROWS_PER_GROUP)
            write_parquet(staged / f"{split}.parquet", tables, rows.features.arrow_schema, builder.stamp)
        if builder.skipped:
            write_list(staged / "skipped.csv", ["split", "file", "reason"], builder.skipped)
        (staged / "README.md").write_text(card, encoding="utf-8")
        (staged / DATASET_RECORD).write_text(json.dumps(record, indent=2, default=str), encoding="utf-8")
    if not builder.skipped:
        remove(folder / "skipped.csv")
    for split in set(_SPLITS) - set(splits):  # an overwritten data set may have had it
        remove(folder / f"{split}.parquet")


@explaining_memory
def load_dataset(
    name: str,
    source: str | os.PathLike[str] | None = None,
    *,
    embeddings: Data = None,
    backbone: BackboneLike | None = None,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "DatasetDict":
    """Return a data set of images or of embeddings, with its attributes as `ClassLabel` columns.

    The rows are cached by their content, so a changed source or backbone is built anew.

    Args:
        name: "fairface", "morph", "celeba", "lfw" or "colored-mnist".
        source: Its folder or Hub id. Some data sets have a default on the Hub, and LFW with `embeddings` needs none.
        embeddings: Your own vectors, joined by their `file` column: a file, a folder, a table, or a list of those.
        backbone: A model that embeds the images, as for `embed`. With `embeddings`, the name to record.
        seed: Sets random splits and colours.
        cache_dir: Where the folder `dvpf` is kept, which other users cannot enter. By default, the cache of `datasets`.
        **options: For all: landmarks, detector, align. For some: races, labels, colors, correlation.
            docs/images.md describes them.

    Returns:
        The splits "train" and "test", and for CelebA "validation". Each has the column "image" or "embedding".

    Example:
        >>> data = dvpf.load_dataset("fairface", source="FairFace", embeddings="arcface.parquet")
        >>> funnel = dvpf.train(data, "gender")
    """
    with _private_cache(cache_dir) as cache:
        return _builder(name, source, seed, cache, {"embeddings": embeddings, "backbone": backbone, **options}).load()


@explaining_memory
def dataset(
    name: str,
    source: str | os.PathLike[str] | None = None,
    *,
    output_dir: str | os.PathLike[str],
    seed: int = 0,
    push_to_hub: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Path]:
    """Build a data set as one Parquet file per split, with a card. Interrupted while it embeds, a repeat goes on.

    Args:
        name: "fairface", "morph", "celeba", "lfw" or "colored-mnist".
        source: Its folder or Hub id. Some data sets have a default on the Hub.
        output_dir: The folder to write.
        seed: Sets random splits and colours.
        push_to_hub: A private repository to push to.
        overwrite: Replace an earlier output.
        **options: For all: backbone, embeddings, landmarks, detector, align. For some: races, labels, colors,
            correlation. docs/images.md describes them. With cache_dir, the cache of `load_dataset` is used and kept.

    Returns:
        The files, by split.

    Example:
        >>> files = dvpf.dataset("fairface", "FairFace", output_dir="data/fairface")
    """
    if push_to_hub:
        refuse_licensed(name)
    cache_dir = options.pop("cache_dir", None)
    with output_folder(output_dir, DATASET_RECORD, overwrite, list(options.values()), "*.parquet") as folder:
        with scratch_in(folder, folder) if cache_dir is None else _private_cache(cache_dir) as cache:
            builder = _builder(name, source, seed, cache, {**options, "parts_dir": folder})
            splits = builder.load()
            _write(folder, builder, splits)
        if push_to_hub:
            push_dataset(folder, push_to_hub, is_public=False)
        return {split: folder / f"{split}.parquet" for split in splits}
