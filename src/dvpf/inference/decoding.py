"""Release X̂, the run's reconstruction of X from Z, for a system that expects the backbone's width or an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dvpf.data.stamps import FunnelMark, Stamp
from dvpf.errors import DvpfError
from dvpf.inference.loading import load_funnel, load_network, run_folder_of
from dvpf.inference.releasing import evaluating, in_batches, stamp_of
from dvpf.models.base import fingerprint_of
from dvpf.models.release import FunnelBase

_SUBFOLDER = "utility_decoder"


@dataclass(frozen=True)
class Decoder:
    """It sees only the released Z, noise included, so X̂ tells no more than Z does."""

    funnel: FunnelBase
    network: Any

    def __call__(self, z: np.ndarray, normalize: bool = False) -> np.ndarray:
        """Vectors, or images as uint8 [n, 3, height, width]."""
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
        """Never that of a funnel, so that X̂ is not compared with Z or with another decoder's X̂."""
        return f"decoded-{fingerprint_of(self.network.state_dict(), self.funnel.fingerprint())}"

    def stamp(self) -> Stamp:
        maker = FunnelMark(fingerprint=self.fingerprint(), decoded_from=self.funnel.fingerprint())
        return {**stamp_of(self.funnel), "funnel": maker}


def load_decoder(funnel: FunnelBase) -> Decoder:
    """The decoder that was saved beside the funnel."""
    if funnel.config.blocks:
        raise DvpfError(
            "A blinded funnel has no --decoded form. Its release has lost the sign of each block, so it stands for "
            "many inputs, and a decoder that knew the signs would give back what blinding hides. Compare the releases "
            "by their own score, or train without --blind."
        )
    if (folder := run_folder_of(funnel)) is None or not (folder / _SUBFOLDER).is_dir():
        raise DvpfError(
            f"--decoded needs the run's {_SUBFOLDER} folder, and this funnel has none beside it. "
            "Give the whole local folder that `dvpf train --output-dir` wrote."
        )
    network = load_network(folder, _SUBFOLDER)
    if kept := network.config.attributes:
        raise DvpfError(
            f"This run's decoder predicts {', '.join(kept)} and does not rebuild X. "
            "Leave out --decoded, or train without --utility."
        )
    fits = (network.config.latent_dim, *network.config.output_shape) == (
        funnel.config.latent_dim,
        *funnel.prepared_shape,
    )
    if not fits or load_funnel(folder).fingerprint() != funnel.fingerprint():
        raise DvpfError(f"The decoder in {folder} was not trained with this funnel. Give the run as it was saved.")
    return Decoder(funnel, network.to(funnel.device))
