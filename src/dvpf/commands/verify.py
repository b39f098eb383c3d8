"""`dvpf.verify`"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dvpf.data.importers.arrays import to_numpy
from dvpf.data.importers.arrow import unwrap_vector
from dvpf.data.importers.images import ImageRef, decode
from dvpf.data.readers import read_table
from dvpf.errors import DvpfError, warn
from dvpf.faces.backbones import BackboneLike, embedder_for
from dvpf.faces.detection import Detector
from dvpf.faces.embedding import Cropper, Embedder, embed_crops
from dvpf.inference.input_checks import screen
from dvpf.inference.loading import FunnelLike, best_device, load_funnel
from dvpf.inference.releasing import as_input_of, release_array
from dvpf.models.pictures import to_pixels, upright_rgb
from dvpf.models.release import FunnelBase
from dvpf_gallery.scores import paired_scores, unit
from dvpf_gallery.thresholds import is_score


def _as_photo(given: Any) -> ImageRef:
    """Return a photo as a path or as pixels, or None for a vector."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if isinstance(given, Image.Image):
        try:
            return np.asarray(upright_rgb(given))
        except ValueError as error:
            raise DvpfError(f"The photo cannot be used: {error}.") from error
    if getattr(given, "ndim", 0) != 3:
        return None
    if given.shape[2] != 3 or np.asarray(given).dtype != np.uint8:
        raise DvpfError("Give a photo as a path, a PIL image, or RGB pixels of shape [height, width, 3] in uint8.")
    return np.ascontiguousarray(given)


def _embed(which: str, photo: ImageRef, embedder: Embedder, detector: Detector | None) -> np.ndarray:
    cropper = Cropper(embedder.image_size, embedder.is_for_faces, detector=detector, crop_share=embedder.crop_share)
    crops = cropper(photo, 0)
    if isinstance(crops, str):
        raise DvpfError(f"The {which} photo cannot be used: {crops}. Give another.")
    if crops[0].detection[-1] > 1:
        warn(f"The {which} photo shows {crops[0].detection[-1]:.0f} faces, and the central one was taken.")
    return embed_crops(embedder, crops[0].pixels[None].copy())


def _release(
    which: str, given: Any, funnel: FunnelBase, embedder: Embedder | None, detector: Detector | None
) -> np.ndarray:
    if (photo := _as_photo(given)) is None:
        given = unwrap_vector(given)
        x = to_numpy(given if np.iterable(given) else [], f"The {which} vector").astype(np.float32)
        if x.size != x.shape[-1] or not np.isfinite(x).all() or not x.any():
            raise DvpfError(
                f"The {which} input is not one finite vector that is not zero. For many, use `dvpf.search`."
            )
        x = x.reshape(1, -1)
        if x.shape[1:] != funnel.input_shape and x.shape[1] == funnel.config.latent_dim:
            return x  # it is a release already, as a gallery holds them
    elif funnel.takes_images:
        x = to_pixels(decode(photo))[None].copy()
    elif embedder is None:
        raise DvpfError("This funnel takes vectors. To verify photos, give the `backbone` that it was trained behind.")
    else:
        x = _embed(which, photo, embedder, detector)
    table = as_input_of(funnel, read_table(x))
    screen(funnel, replace(table, name=f"the {which} input"))
    return release_array(funnel, table.load())


def verify(
    a: Any,
    b: Any,
    *,
    funnel: FunnelLike,
    backbone: BackboneLike | None = None,
    detector: str | None = None,
    fmr: float = 1e-3,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Say whether two photos or vectors are of one person.

    Args:
        a: A photo (a path, a PIL image or RGB pixels), a backbone's vector, or a vector that the funnel released.
        b: The same.
        funnel: A run folder, a Hub id or a loaded funnel.
        backbone: For photos, the backbone that the funnel was trained behind.
        detector: "yunet", or the path of its ONNX file. Without one, or "sface", photos must be aligned crops.
        fmr: The false match rate, among those for which an attached audit found a threshold.
        threshold: Use this score instead.

    Returns:
        The "score", which is the cosine or a blinded funnel's own score, the "threshold", and whether they "match".

    Example:
        >>> dvpf.verify("a.jpg", "b.jpg", funnel="runs/gender", backbone="edgeface_xs_q.pt", detector="yunet")["match"]
    """
    if threshold is not None and not is_score(threshold):
        raise DvpfError(f"A threshold is a score from -1 to 1, not {threshold!r}.")
    model = load_funnel(funnel, device=best_device())
    try:
        threshold = model.threshold(fmr) if threshold is None else threshold
    except ValueError as error:
        raise DvpfError(f"{error} Or pass `threshold`.") from error
    embedder = None if backbone is None else embedder_for(model, backbone)
    finder = embedder.detector(detector) if embedder else None
    first = unit(_release("first", a, model, embedder, finder))
    second = unit(_release("second", b, model, embedder, finder))
    score = float(paired_scores(first[0], second[0], blocks=model.config.blocks))
    return {"score": score, "threshold": threshold, "match": score > threshold}
