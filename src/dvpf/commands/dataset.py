"""`dvpf dataset`"""

import json
import os
from pathlib import Path
from typing import Any

from dvpf.arguments import check_seed
from dvpf.data.atomic import atomic_files, remove, scratch_in
from dvpf.data.outputs import output_folder
from dvpf.data.writers import write_list, write_parquet
from dvpf.errors import DvpfError, explaining_memory, listing
from dvpf.migrations import DATASET_FORMAT
from dvpf.publishing.pushing import DATASET_RECORD, push_dataset, refuse_licensed
from dvpf.report.cards import dataset_card

_ROWS_PER_GROUP = 1000


def _prepare(builder: Any) -> Any:
    import datasets

    had_bars = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        builder.download_and_prepare()
        return builder.as_dataset()
    except datasets.exceptions.DatasetGenerationError as error:
        raise error.__cause__ or error from None
    finally:
        if had_bars:
            datasets.enable_progress_bars()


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
    """Build a data set as one Parquet file per split, with a card.

    Args:
        name: "fairface", "morph", "celeba", "lfw" or "colored-mnist".
        source: Its folder or Hub id. Some data sets have a default on the Hub.
        output_dir: The folder to write.
        seed: Sets random splits and colours.
        push_to_hub: A private repository to push to.
        overwrite: Replace an earlier output.
        **options: For all: backbone, embeddings, landmarks, detector, align. For some: races, labels, colors,
            correlation. docs/images.md describes them.

    Returns:
        The files, by split.

    Example:
        >>> files = dvpf.dataset("fairface", "FairFace", output_dir="data/fairface")
    """
    from dvpf.builders import BUILDERS  # `datasets` is slow to import

    if name not in BUILDERS:
        raise DvpfError(f"There is no data set {name!r}. Choose among {listing(BUILDERS)}.")
    check_seed(seed)
    if push_to_hub:
        refuse_licensed(name)
    options = {key: value for key, value in options.items() if value is not None}
    with output_folder(output_dir, DATASET_RECORD, overwrite, list(options.values()), "*.parquet") as folder:
        with scratch_in(folder, folder) as cache:
            path = None if source is None else str(Path(source).expanduser())
            builder = BUILDERS[name](path, seed=seed, cache_dir=str(cache), **options)
            splits = _prepare(builder)
            _write(folder, builder, splits)
        if push_to_hub:
            push_dataset(folder, push_to_hub, is_public=False)
        return {split: folder / f"{split}.parquet" for split in splits}
