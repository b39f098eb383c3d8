"""Run a funnel, and its decoder, over arrays. Nothing here refuses a row: `input_checks` screens a user's rows."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from dvpf.data.screening import refuse_as_input
from dvpf.data.stamps import FunnelMark, Stamp, is_same_backbone
from dvpf.data.table import CHUNK_ROWS, Table
from dvpf.errors import DvpfError
from dvpf.inference.loading import has_part, load_funnel, load_network, run_folder_of
from dvpf.migrations import method_in
from dvpf.models.base import checksum_of, fingerprint_of
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.models.parts import DECODER
from dvpf.models.release import FunnelBase, Seed, noise_source

KNOWN_SEED = "Whoever knows or guesses --seed can subtract the release noise. Leave it out for a real release."
_OF_THE_PROJECTION = ("linear.weight", "linear.bias", "log_variance")
_PIXELS_PER_BATCH = 2**19
_MOST_PUBLIC_CLASSES = 10
_PERSONAL = re.compile(r"identity|person|name|subject|speaker|user|(\b|_)id\b", re.IGNORECASE)


@contextmanager
def evaluating(network: Any) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def in_batches(x: np.ndarray, grows_to: tuple[int, ...] | None = None) -> tuple[torch.Tensor, ...]:
    """Split rows into tensors. `grows_to` is the shape that each row will be given, if that is larger than its own."""
    shape = grows_to or x.shape[1:]
    size = CHUNK_ROWS if len(shape) == 1 else max(_PIXELS_PER_BATCH // (shape[1] * shape[2]), 1)
    return torch.from_numpy(x if x.flags.writeable and min(x.strides) > 0 else x.copy()).split(size)


def _over_batches(funnel: FunnelBase, x: np.ndarray, run: Callable[[torch.Tensor], torch.Tensor]) -> np.ndarray:
    with evaluating(funnel):
        parts = [run(batch).float().cpu().numpy() for batch in in_batches(x)]
    z = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not np.isfinite(z).all():
        raise DvpfError(
            "The funnel gave NaN or infinite values. Check that these inputs are like those it was trained on."
        )
    return z


def release_array(funnel: FunnelBase, x: np.ndarray, seed: Seed = None, normalize: bool = False) -> np.ndarray:
    source = noise_source(seed)
    return _over_batches(funnel, x, lambda batch: funnel.blind(funnel.unguarded(batch, source, normalize=normalize)))


def unblinded_array(funnel: FunnelBase, x: np.ndarray, seed: Seed = None) -> np.ndarray:
    """Return what `release_array` gives for the same seed, before the blocks lose their signs."""
    source = noise_source(seed)
    return _over_batches(funnel, x, lambda batch: funnel.unguarded(batch, source))


def fold_key(funnel: FunnelBase) -> Hashable:
    """Return a key that two funnels share if they differ only in their projection and what follows it."""
    weights = {name: one for name, one in funnel.state_dict().items() if name not in _OF_THE_PROJECTION}
    return checksum_of(weights), *(getattr(funnel.config, name, None) for name in ("normalizes_input", "temperature"))


class RepeatedRows:
    """Rows that one candidate after another releases. The fold is nearly all of that work, so the latest is kept."""

    def __init__(self, x: np.ndarray) -> None:
        self._x = x
        self._folded: dict[Hashable, np.ndarray] = {}

    def unblinded(self, funnel: FunnelBase, seed: Seed) -> np.ndarray:
        """Return what `unblinded_array` gives for these rows."""
        if not isinstance(funnel, MixtureFunnel):
            return unblinded_array(funnel, self._x, seed)
        key, device, source = fold_key(funnel), funnel.device, noise_source(seed)
        if key not in self._folded:
            folded = _over_batches(funnel, self._x, lambda x: funnel.before_projection(funnel.prepare(x.to(device))))
            self._folded = {key: folded}
        return _over_batches(
            funnel, self._folded[key], lambda x: funnel.sample(*funnel.posterior_of_folded(x.to(device)), source)
        )


def cell_densities(funnel: FunnelBase, x: np.ndarray) -> torch.Tensor | None:
    if not isinstance(funnel, MixtureFunnel):
        return None
    with evaluating(funnel):
        return torch.cat([funnel.cell_densities(batch.to(funnel.device)).cpu() for batch in in_batches(x)])


def cells_of(funnel: FunnelBase, x: np.ndarray) -> torch.Tensor | None:
    densities = cell_densities(funnel, x)
    return None if densities is None else densities.argmax(1)


def code_lengths(funnel: FunnelBase, x: np.ndarray) -> np.ndarray:
    """Return the length of Z's mean, before any scaling to unit length."""
    return _over_batches(funnel, x, lambda batch: funnel.encode(batch.to(funnel.device))[0].norm(dim=1))


def method_of(funnel: FunnelBase) -> str | None:
    """Return the name of the method that trained the encoder."""
    return method_in(funnel.config.provenance or {}, funnel.takes_images)


def may_name_people(column: str, classes: Iterable[str]) -> bool:
    """Say whether a column's classes may be people's names, which then stay out of all that can be published."""
    return len(set(classes)) > _MOST_PUBLIC_CLASSES or bool(_PERSONAL.search(column))


def stamp_of(funnel: FunnelBase) -> Stamp:
    stamp = Stamp(funnel={"fingerprint": funnel.fingerprint()})
    if funnel.config.blocks:
        stamp["funnel"]["blocks"] = funnel.config.blocks
    if backbone := (funnel.config.provenance or {}).get("backbone"):
        stamp["backbone"] = backbone
    return stamp


def as_input_of(funnel: FunnelBase, table: Table) -> Table:
    """Return the table as this funnel takes it, or raise an error that says why it cannot."""
    if "funnel" in table.stamp and table.stamp["funnel"]["fingerprint"] == funnel.fingerprint():
        raise DvpfError(f"{table.name} was already released by this funnel. Give it the raw rows.")
    refuse_as_input(table)
    if funnel.takes_images:
        if table.images is None:
            raise DvpfError(f"This funnel takes images, and {table.name} holds none. Give an image folder or column.")
        return replace(table, image_size=(funnel.input_shape[1], funnel.input_shape[2]))
    if table.images is not None:
        raise DvpfError(f"This funnel takes vectors, and {table.name} holds images. Run `dvpf embed` on them first.")
    if table.shape != funnel.input_shape:
        raise DvpfError(
            f"{table.name} has vectors of width {table.shape[0]}, but the funnel was trained for width "
            f"{funnel.input_shape[0]}. Use the backbone that it was trained behind."
        )
    trained = (funnel.config.provenance or {}).get("backbone")
    given = table.stamp.get("backbone")
    if trained and given and not is_same_backbone(trained, given):
        raise DvpfError(
            f"{table.name} was embedded by {given['name']} ({given['fingerprint']}), but the funnel was trained behind "
            f"{trained['name']} ({trained['fingerprint']}) and would hide nothing here. Embed with that backbone."
        )
    return table


@dataclass(frozen=True)
class Decoder:
    """Rebuilds X̂ at the input's shape. It sees only the released Z, noise included, so X̂ tells no more than Z does."""

    funnel: FunnelBase
    network: Any

    def __call__(self, z: np.ndarray, normalize: bool = False) -> np.ndarray:
        """Return vectors, or images as uint8 [n, 3, height, width]."""
        if normalize and self.funnel.takes_images:
            raise DvpfError("--normalize scales vectors, and with --decoded this funnel releases images. Leave it out.")
        with evaluating(self.network):
            decoded = torch.cat([self._decode(batch) for batch in in_batches(z, self.funnel.input_shape)])
        return (torch.nn.functional.normalize(decoded) if normalize else decoded).cpu().contiguous().numpy()

    def _decode(self, z: torch.Tensor) -> torch.Tensor:
        decoded = self.network(z.to(self.funnel.device) * self.funnel.config.decoder_scale)
        if not decoded.isfinite().all():
            raise DvpfError("The decoder gave NaN or infinite values. Check that the run folder is a whole copy.")
        restored = self.funnel.restore(decoded)
        return restored if self.funnel.takes_images else restored.float()

    def fingerprint(self) -> str:
        """Return one that no funnel has, so that X̂ is not compared with Z or with another decoder's X̂."""
        return f"decoded-{fingerprint_of(self.network.state_dict(), self.funnel.fingerprint())}"

    def stamp(self) -> Stamp:
        maker = FunnelMark(fingerprint=self.fingerprint(), decoded_from=self.funnel.fingerprint())
        return {**stamp_of(self.funnel), "funnel": maker}


def load_decoder(funnel: FunnelBase) -> Decoder:
    """Load the decoder that was saved beside the funnel."""
    if funnel.config.blocks:
        raise DvpfError(
            "A blinded funnel has no --decoded form. Its release has lost the sign of each block, so it stands for "
            "many inputs, and a decoder that knew the signs would give back what blinding hides. Compare the releases "
            "by their own score, or train without --blind."
        )
    if (folder := run_folder_of(funnel)) is None or not has_part(folder, DECODER):
        raise DvpfError(
            f"--decoded needs the run's {DECODER} folder, and this funnel has none beside it. "
            "Give the whole local folder that `dvpf train --output-dir` wrote."
        )
    network = load_network(folder, DECODER)
    if kept := network.config.attributes:
        raise DvpfError(
            f"This run's decoder predicts {', '.join(kept)} and does not rebuild X. "
            "Leave out --decoded, or train without --utility."
        )
    shapes = (network.config.latent_dim, tuple(network.config.output_shape))
    if (
        shapes != (funnel.config.latent_dim, funnel.prepared_shape)
        or load_funnel(folder).fingerprint() != funnel.fingerprint()
    ):
        raise DvpfError(f"The decoder in {folder} was not trained with this funnel. Give the run as it was saved.")
    return Decoder(funnel, network.to(funnel.device))
