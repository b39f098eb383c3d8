"""`pipeline("privacy-funnel", model=...)`: vectors or images in, released vectors out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Pipeline


class FunnelPipeline(Pipeline):
    model: Any
    _load_processor: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_tokenizer: Any = False

    def __call__(self, inputs: Any, *args: Any, seed: int | None = None, **kwargs: Any) -> Any:
        """One vector or image gives one released vector; a list or a batch gives a list."""
        if isinstance(inputs, list | tuple) and inputs and np.isscalar(inputs[0]) and not isinstance(inputs[0], str):
            inputs = np.asarray(inputs)
        elif getattr(inputs, "ndim", 0) == (4 if self.model.takes_images else 2):
            inputs = list(inputs.to_numpy() if hasattr(inputs, "columns") else inputs)
        # Rows go through one at a time, where a rare outlier would look like another face model.
        is_screened = isinstance(inputs, list) and bool(inputs) and not self.model.takes_images
        if is_screened:
            self.model.screen(torch.cat([self.preprocess(row)["x"] for row in inputs]))
        # One generator for the whole call, or every row would get the same noise.
        generator = None if seed is None else np.random.default_rng(seed)
        return super().__call__(inputs, *args, generator=generator, is_screened=is_screened, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return str(self.model.push_to_hub(repo_id, **options))

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, object], dict[str, object], dict[str, object]]:
        return {}, {key: kwargs[key] for key in kwargs.keys() & {"generator", "normalize", "is_screened"}}, {}

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        if not self.model.takes_images:
            return {"x": torch.as_tensor(np.asarray(input_).astype(np.float32))[None]}
        if not isinstance(input_, np.ndarray | Tensor):
            input_ = self.model.pixels_of(input_)
        pixels = torch.as_tensor(input_)
        return {"x": (pixels if pixels.shape[0] == 3 else pixels.permute(2, 0, 1))[None]}

    def _forward(self, input_tensors: dict[str, Any], **parameters: Any) -> Any:
        funnel, x = self.model, input_tensors["x"]
        is_accepted = funnel.accepts(x) if parameters.get("is_screened") else funnel.screen(x)
        z = funnel.unguarded(x, seed=parameters.get("generator"), normalize=parameters.get("normalize", False))
        return {"z": funnel.blind(funnel.guard(z, is_accepted))}

    def postprocess(self, model_outputs: Any, **_: Any) -> Any:
        return model_outputs["z"][0].float().numpy()
