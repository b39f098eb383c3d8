"""`pipeline("privacy-funnel", model=...)`: vectors or images in, released vectors out."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset
from transformers import Pipeline
from transformers.pipelines.pt_utils import PipelineDataset

from .layers import as_unit_images

_BATCH_SIZE = 32
_ROWS_JUDGED_TOGETHER = 256  # of a stream: alone, a rare outlier would look like another face model


def _chunks(items: Iterable[Tensor], size: int) -> Iterator[list[Tensor]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def _column(table: Any, name: str) -> Any:
    """Return that column of a table or a record, and anything else as it is."""
    names = table if isinstance(table, Mapping) else getattr(table, "column_names", getattr(table, "columns", None))
    if names is None or name in names:
        return table if names is None else table[name]
    if hasattr(table, "to_numpy") and (numbers := table.to_numpy()).dtype != object:
        return numbers
    raise ValueError(f"These rows have no {name!r} column. Give the column that holds the input, or a KeyDataset.")


@dataclass
class _Releases:
    """A data set's releases, made as they are read. A progress bar asks for their number."""

    make: Callable[[], Iterator[np.ndarray]]
    count: int

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.make()

    def __len__(self) -> int:
        return self.count


class FunnelPipeline(Pipeline):
    """Releases through a funnel, or through the `funnel` of a model that has one."""

    model: Any
    _load_processor: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_tokenizer: Any = False

    def __init__(self, model: Any, *args: Any, batch_size: int | None = None, **kwargs: Any) -> None:
        if not hasattr(getattr(model, "funnel", model), "screen"):
            raise ValueError(f"A {type(model).__name__} is not a funnel, and has none. Give the run folder's root.")
        super().__init__(model, *args, batch_size=_BATCH_SIZE if batch_size is None else batch_size, **kwargs)
        self._has_backbone = hasattr(model, "embed_crops")
        self._takes_images = self._has_backbone or self._funnel.takes_images
        self._column_name = "image" if self._takes_images else "embedding"

    @property
    def _funnel(self) -> Any:
        return getattr(self.model, "funnel", self.model)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """One row gives one released vector, a batch or a column gives a list, and a stream gives an iterator."""
        inputs = _column(inputs, self._column_name)
        if isinstance(inputs, Dataset) and not isinstance(inputs, IterableDataset):
            return super().__call__(inputs, *args, **kwargs)
        if isinstance(inputs, IterableDataset) or (isinstance(inputs, Iterable) and not isinstance(inputs, Sized)):
            return super().__call__((row for row in inputs), *args, **kwargs)
        if self._is_one_row(inputs):
            return super().__call__([inputs], *args, **kwargs)[0]
        if self._takes_images and not isinstance(inputs, list):  # a column may decode more pictures than memory holds
            return list(super().__call__((row for row in inputs), *args, **kwargs))
        rows = inputs.to_pylist() if hasattr(inputs, "to_pylist") else list(inputs)
        return super().__call__(rows, *args, **kwargs) if rows else []

    def _is_one_row(self, inputs: Any) -> bool:
        if isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Sized):
            return True
        if isinstance(inputs, Tensor) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "iuf"):
            return inputs.ndim <= (3 if self._takes_images else 1)
        values: Any = inputs
        return len(values) > 0 and all(isinstance(value, Real) for value in values)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return str(self.model.push_to_hub(repo_id, **options))

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, object], dict[str, object], dict[str, object]]:
        options = {"normalize": kwargs["normalize"]} if "normalize" in kwargs else {}
        if "seed" in kwargs:  # one generator for all the batches, or each would get the same noise
            options["seed"] = None if kwargs["seed"] is None else np.random.default_rng(kwargs["seed"])
        return {}, options, {}

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        """Return the row as a batch of one, in the shape and number type that all rows share."""
        row = _column(input_, self._column_name)
        row = row.detach().cpu() if isinstance(row, Tensor) else row
        if self._has_backbone:
            return {"x": self.model.crop_of(row)[None]}
        return {"x": self._pixels(row) if self._takes_images else self._vector(row)[None]}

    def _vector(self, row: Any) -> Tensor:
        shape = tuple(self._funnel.input_shape)
        try:
            x = row.float() if isinstance(row, Tensor) else torch.from_numpy(np.asarray(row).astype(np.float32))
        except (TypeError, ValueError) as error:
            remedy = "For pictures, join it to its backbone with `with_backbone`."
            raise ValueError(f"This funnel takes vectors, not a {type(row).__name__} like this. {remedy}") from error
        if x.ndim == 0 and x.isnan():  # a table's missing value is a failed embedding
            return x.expand(shape)
        if x.shape != shape:
            remedy = "Give one vector for each row, from the backbone that it was trained behind."
            raise ValueError(f"This funnel takes vectors of width {shape[0]}, not of shape {list(x.shape)}. {remedy}")
        return x

    def _pixels(self, row: Any) -> Tensor:
        if not isinstance(row, np.ndarray | Tensor):
            row = self._funnel.pixels_of(row)
        x = row if isinstance(row, Tensor) else torch.from_numpy(row.copy())
        x = x.permute(2, 0, 1) if x.ndim == 3 and x.shape[0] != 3 else x
        return as_unit_images(x[None], self._funnel.input_shape[1:])

    def get_iterator(
        self,
        inputs: Any,
        num_workers: int,
        batch_size: int,
        preprocess_params: Any,
        forward_params: Any,
        postprocess_params: Any,
    ) -> Any:
        """Batch here: transformers' own batching needs a tokenizer, and shows the funnel too few rows to judge."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        if not isinstance(inputs, Sized):
            return self._releases(map(self.preprocess, inputs), batch_size, _ROWS_JUDGED_TOGETHER, forward_params)
        rows: Any = DataLoader(PipelineDataset(inputs, self.preprocess, {}), batch_size=None, num_workers=num_workers)
        is_judged_whole = isinstance(inputs, list) and not self._takes_images  # as the funnel itself would judge it
        judged = len(inputs) if is_judged_whole else _ROWS_JUDGED_TOGETHER
        return _Releases(partial(self._releases, rows, batch_size, judged, forward_params), len(inputs))

    def _releases(self, rows: Iterable[Any], batch_size: int, judged: int, options: Any) -> Iterator[np.ndarray]:
        """Yield each row's release, but only once it has been screened among at least `judged` rows."""
        batches = (self._funnel_input(torch.cat(chunk)) for chunk in _chunks((row["x"] for row in rows), batch_size))
        before: list[Tensor] = []
        for block in _chunks(batches, -(-judged // batch_size)):
            sizes = [len(batch) for batch in block]
            with self._evaluating():  # a short last block is filled up with the rows before it
                verdicts = self._funnel.screen(torch.cat([*before, *block])[-max(sum(sizes), judged) :])
            for x, is_accepted in zip(block, verdicts[-sum(sizes) :].split(sizes), strict=True):
                yield from self.postprocess(self.forward({"x": x, "is_accepted": is_accepted}, **options))
            before = block

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """A model that is being trained has dropout, and noise that a global seed gives away."""
        training = [module for module in self.model.modules() if module.training]
        if training:
            self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module in training:
                module.training = True

    def _funnel_input(self, x: Tensor) -> Tensor:
        with self._evaluating():
            return self.model.embed_crops(x).cpu() if self._has_backbone else x

    def _forward(self, input_tensors: dict[str, Any], **parameters: Any) -> Any:
        funnel, x, is_accepted = self._funnel, input_tensors["x"], input_tensors.get("is_accepted")
        with self._evaluating():
            z = funnel.blind(funnel.unguarded(x, **parameters))
            return {"z": funnel.guard(z, funnel.screen(x) if is_accepted is None else is_accepted)}

    def postprocess(self, model_outputs: Any, **_: Any) -> Any:
        return model_outputs["z"].float().numpy()
