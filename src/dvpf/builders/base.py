"""What the builders share: class columns, images or embeddings, and a cache keyed by content."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, ClassVar

import datasets
import numpy as np
import pyarrow as pa
from datasets.features.features import FeatureType

from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.huggingface import from_dataset, hub_name, load_hub_dataset
from dvpf.data.importers.images import ImageRef, UnreadableImageError, content_of, decode, encode_png, readable_formats
from dvpf.data.labels import MISSING, read_classes
from dvpf.data.names import Choice, locate
from dvpf.data.outputs import Parts
from dvpf.data.readers import every_split, read_joined
from dvpf.data.stamps import Stamp, blocks_of, description_with, file_digest
from dvpf.data.table import Table, with_spans
from dvpf.data.writers import vector_column
from dvpf.errors import DvpfError, listing, warn
from dvpf.faces.backbones import BackboneLike, load_embedder
from dvpf.faces.detection import LANDMARKS, TEMPLATE_SIDE, Detector, landmarks_of
from dvpf.faces.embedding import Cropper, chunks_of, describe_backbone, embed_chunk
from dvpf.runtime import track
from dvpf_gallery import __version__

_SKIPPED = "skipped.json"
_Chunk = tuple[np.ndarray, Any]  # for each photo, why it was skipped or ''; and the cells of those that were kept


def find_file(folder: Path, *patterns: str) -> Path | None:
    """Find a file in the folder or in one below it, whatever its letter case."""
    entries = sorted(folder.iterdir())
    below = (inner for entry in entries if entry.is_dir() for inner in entry.iterdir())
    entries += sorted(path for path in below if path.suffix.lower() in (".txt", ".csv", ".gz", ""))
    found = (path for pattern in patterns for path in entries if fnmatch(path.name.lower(), pattern))
    return next((path for path in found if path.is_file()), None)


def require_file(folder: Path, *patterns: str) -> Path:
    if (path := find_file(folder, *patterns)) is None:
        raise DvpfError(f"{folder} has no {patterns[0]}. Give the data set's own folder as --source.")
    return path


def _local_folder(source: str | Path | None) -> Path | None:
    # `datasets` patches Path in a builder's module, so that it would ask the Hub about hf://, or hf:/ as a Path has it.
    if source is None or str(source).startswith("hf:") or not Path(source).is_dir():
        return None
    return Path(source)


def _encoded(ref: ImageRef, row: int, aligner: Cropper | None) -> bytes | str:
    """Return the bytes to store for an image, or why it is skipped."""
    if aligner is not None:
        crops = aligner(ref, row)
        return crops if isinstance(crops, str) else encode_png(crops[0].pixels)
    if isinstance(ref, np.ndarray):
        return encode_png(ref.transpose(2, 0, 1))
    try:
        decode(ref)
    except UnreadableImageError as error:
        return str(error)
    return content_of(ref)


class ImageSetBuilder(datasets.ArrowBasedBuilder):
    """A subclass reads its layout into one `Table` per split. Its own options are the keywords of `finish`."""

    slug: ClassVar[str]
    title: ClassVar[str]
    credit: ClassVar[str]
    license_id: ClassVar[str] = "other"
    hub_id: ClassVar[str | None] = None
    hub_config: ClassVar[str | None] = None
    may_be_shared: ClassVar[bool] = True
    shows_faces: ClassVar[bool] = True
    class_order: ClassVar[dict[str, Sequence[str]]] = {}

    def read_folder(self, folder: Path) -> dict[str, Table]:
        raise NotImplementedError

    def read_hub(self, splits: dict[str, Table]) -> dict[str, Table]:
        return splits

    def read_embeddings(self, vectors: Table) -> dict[str, Table] | None:
        """Return the rows, if the names of the embedded files say enough to need no source."""
        return None

    def finish(self, splits: dict[str, Table], seed: int) -> dict[str, Table]:
        """Apply the data set's own options, which a subclass adds as keywords."""
        return splits

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        backbone: BackboneLike | None = None,
        embeddings: Any = None,
        landmarks: str | Path | None = None,
        detector: str | None = None,
        align: bool = False,
        seed: int = 0,
        cache_dir: str | None = None,
        parts_dir: Path | None = None,
        **options: Any,
    ) -> None:
        """Embedded chunks wait in `parts_dir`, or else in the cache, so that an interrupted build goes on."""
        if unknown := sorted(options.keys() - inspect.signature(self.finish).parameters.keys()):
            raise DvpfError(f"{self.slug} has no option {listing('--' + name for name in unknown)}. Leave it out.")
        self.options = {"seed": seed, **options}
        self.skipped: list[list[Any]] = []
        self._vectors = read_joined(every_split(embeddings), None)
        # Before the source, which may be a long download.
        self._embedder = load_embedder(backbone) if backbone is not None and self._vectors is None else None
        if landmarks is None and (folder := _local_folder(source)) and (folder / "landmarks.csv").is_file():
            landmarks = folder / "landmarks.csv"
        if self._embedder is not None:
            self._detector = self._embedder.detector(detector, self.shows_faces and landmarks is None)
        else:
            self._detector = Detector(detector) if detector else None
        self._aligns = align
        if align and self._detector is None and landmarks is None:
            raise DvpfError("--align needs --landmarks or --detector yunet.")
        self._splits = self.finish(self._read(source), seed, **options)
        self.stamp = Stamp(dataset=self.slug)
        if self._vectors is not None:
            self._keep_embedded_splits(self._vectors)
            self._stamp_as(self._vectors, backbone)
        tables = list(self._splits.values())
        landmark_file = Path(landmarks) if landmarks else None
        self._landmarks = {split: landmarks_of(table, landmark_file) for split, table in self._splits.items()}
        if self._embedder is not None:
            self.stamp["backbone"] = self._embedder.record
        names = [name for name in tables[0].columns if name not in ("file", "identity")]
        self._classes = {name: read_classes(tables, name, self.class_order.get(name, ())).classes for name in names}
        digest = self._digest()
        super().__init__(cache_dir=cache_dir, dataset_name=self.slug, config_name="default", config_id=digest)
        self._parts = Parts(parts_dir / self.slug if parts_dir else Path(self.cache_dir), digest)

    def _read(self, source: str | Path | None) -> dict[str, Table]:
        if source is None and self._vectors is not None and (splits := self.read_embeddings(self._vectors)):
            return splits
        if folder := _local_folder(source):
            return self.read_folder(folder)
        if not self.may_be_shared or (repo := self.hub_id if source is None else hub_name(source)) is None:
            remedy = f"Give your copy of {self.title} as --source."
            raise DvpfError(f"{source or self.title}: there is no such folder. {remedy}")
        repo, _, config = repo.partition(":")
        loaded = load_hub_dataset(repo, config or (self.hub_config if repo == self.hub_id else None), None)
        return self.read_hub({split: from_dataset(f"{repo} ({split})", loaded[split], Choice()) for split in loaded})

    def _keep_embedded_splits(self, vectors: Table) -> None:
        tables = list(self._splits.values())
        if unnamed := [table.name for table in (*tables, vectors) if not table.file_column]:
            remedy = "Give --embeddings and --source with file names, or use --backbone."
            raise DvpfError(f"{unnamed[0]} has no `file` column by which embeddings could find their rows. {remedy}")
        files = [file for table in tables for file in table.files()]
        # Over all splits at once, so that no two of their files share one vector.
        is_found = locate(files, vectors.files(), vectors.name) >= 0
        if not is_found.any():
            raise DvpfError(
                f"{vectors.name} has no row for any file of {self.title}. Its `file` column holds names like "
                f"{vectors.files()[0]!r}; give it names like {files[0]!r}."
            )
        for split, (span, _) in zip(list(self._splits), with_spans(tables), strict=True):
            if not is_found[span].any():
                warn(f"{vectors.name} has no row for any file of the {split} split, so that split is left out.")
                del self._splits[split]

    def _stamp_as(self, vectors: Table, backbone: BackboneLike | None) -> None:
        if callable(backbone):
            raise DvpfError("With --embeddings no backbone runs. Give its name to record, or leave it out.")
        if vectors.stamp.get("backbone"):
            self.stamp["backbone"] = vectors.stamp["backbone"]
        elif backbone is not None:
            self.stamp["backbone"] = describe_backbone(str(backbone), None, None)
        if blocks_of(vectors.stamp):  # their score must follow them
            self.stamp["funnel"] = vectors.stamp["funnel"]

    def _digest(self) -> str:
        """Hash all that shapes the data set, since the cache would miss a changed file."""
        detector = self._detector and file_digest(self._detector.path)
        settings = [__version__, self.stamp, self._classes, self._aligns, detector, sorted(readable_formats())]
        digest = hashlib.sha256(json.dumps(settings).encode())
        if (embedder := self._embedder) is not None:
            # No fingerprint covers the code of a function or a module, so its answer to noise stands in.
            noise = np.random.default_rng(0).integers(256, size=(2, 3, *embedder.image_size), dtype=np.uint8)
            digest.update(embedder.forward(noise).tobytes())
        for split, table in self._splits.items():
            columns = {name: column.to_pylist() for name, column in table.columns.items()}
            digest.update(json.dumps([split, columns], default=str).encode())
            if (points := self._landmarks[split]) is not None:
                digest.update(points.tobytes())
            for ref in table.images() if table.images and self._vectors is None else ():
                digest.update(hashlib.sha256(content_of(ref)).digest())
        if self._vectors is not None:
            digest.update(json.dumps(self._vectors.files()).encode())
            for chunk in self._vectors.chunks():
                digest.update(chunk.tobytes())
        return digest.hexdigest()[:24]

    def _info(self) -> datasets.DatasetInfo:
        first = next(iter(self._splits.values()))
        features: dict[str, FeatureType] = {
            name: datasets.ClassLabel(names=self._classes[name]) if name in self._classes else datasets.Value("string")
            for name in first.columns
        }
        if self._vectors is not None or self._embedder is not None:
            features["embedding"] = datasets.List(datasets.Value("float32"))
        else:
            features["image"] = datasets.Image()
            if not self._aligns and any(points is not None for points in self._landmarks.values()):
                features[LANDMARKS] = datasets.List(datasets.Value("float32"))
        description = description_with(self.title, self.stamp)
        return datasets.DatasetInfo(description=description, citation=self.credit, features=datasets.Features(features))

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(name, {"split": name}) for name in self._splits]

    def _chunks(self, split: str) -> Iterator[_Chunk]:
        """Yield the given vectors, those of the backbone, or else the images."""
        table, points = self._splits[split], self._landmarks[split]
        if self._vectors is not None:
            rows = locate(table.files(), self._vectors.files(), self._vectors.name)
            reasons = np.where(rows < 0, "no embedding with this file name", "")
            yield reasons, vector_column(self._vectors.take(rows[rows >= 0]))
        elif (embedder := self._embedder) is not None:
            expects_faces = embedder.is_for_faces and self.shows_faces
            cropper = Cropper(embedder.image_size, expects_faces, points, self._detector, embedder.crop_share)
            for start, refs in chunks_of(table):
                if not self._parts.has(key := f"{split}-{start}"):
                    self._parts.save(key, **vars(embed_chunk(embedder, cropper, start, refs, batch_size=32)))
                yield self._parts.load(key, "reasons"), list(self._parts.load(key, "vectors"))
        else:
            aligner = Cropper((TEMPLATE_SIDE, TEMPLATE_SIDE), True, points, self._detector) if self._aligns else None
            for start, refs in chunks_of(table):
                found = [_encoded(ref, row, aligner) for row, ref in enumerate(refs, start)]
                reasons = np.array([one if isinstance(one, str) else "" for one in found])
                yield reasons, [{"bytes": one, "path": None} for one in found if isinstance(one, bytes)]

    def _generate_tables(self, split: str) -> Iterator[tuple[Any, pa.Table]]:
        table = self._splits[split]
        points = self._landmarks[split]
        features = list(self.info.features or ())
        x_column = "image" if self._vectors is None and self._embedder is None else "embedding"
        labels = {name: column.cast(pa.string()) for name, column in table.columns.items() if name not in self._classes}
        for name, classes in self._classes.items():
            labels[name] = as_column(np.ma.masked_equal(read_classes([table], name, classes).codes, MISSING))
        if points is not None:
            labels[LANDMARKS] = as_column([None if np.isnan(face).any() else face.ravel() for face in points])
        names = table.files() if table.file_column else range(1, len(table) + 1)
        skipped = []
        start = 0
        with track(f"Building {split}", len(table)) as advance:
            for reasons, cells in self._chunks(split):
                skipped += [[split, names[start + n], reasons[n]] for n in np.flatnonzero(reasons != "")]
                if len(rows := start + np.flatnonzero(reasons == "")):
                    columns = {name: column.take(rows) for name, column in labels.items()} | {x_column: cells}
                    yield datasets.builder.Key(0, start), pa.table(columns).select(features)
                start += len(reasons)
                advance(count=len(reasons))
        if len(skipped) == len(table):
            raise DvpfError(f"{table.name}: no row could be used; the first: {skipped[0][2]}. Check --source.")
        self.skipped += skipped

    def _download_and_prepare(self, *arguments: Any, **options: Any) -> None:
        super()._download_and_prepare(*arguments, **options)
        Path(self._output_dir, _SKIPPED).write_text(json.dumps(self.skipped))  # for those whom the cache answers

    def load(self) -> datasets.DatasetDict:
        """Return the splits, from the cache if they are there, and warn of the rows that they lack."""
        had_bars = datasets.is_progress_bar_enabled()
        datasets.disable_progress_bars()
        try:
            with self._parts.resumable():
                self.download_and_prepare()
            splits = self.as_dataset()
        except datasets.exceptions.DatasetGenerationError as error:
            raise error.__cause__ or error from None
        finally:
            if had_bars:
                datasets.enable_progress_bars()
        self._parts.discard()
        self.skipped = json.loads(Path(self.cache_dir, _SKIPPED).read_text())
        for split, table in self._splits.items():
            if skipped := [row for row in self.skipped if row[0] == split]:
                _, file, reason = skipped[-1]
                warn(f"{len(skipped):,} of the {len(table):,} {split} rows were skipped; the last: {file}, {reason}.")
        return datasets.DatasetDict({str(split): rows for split, rows in splits.items()})
