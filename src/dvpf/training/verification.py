"""How a fit measures verification: on `--verification`, on the validation rows' people, or by an estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from dvpf.attacks.views import as_features
from dvpf.data.labels import read_identities
from dvpf.data.screening import row_lengths
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.releasing import release_array
from dvpf.models.release import FunnelBase
from dvpf.statistics.matching import verification_rows
from dvpf.statistics.principal import Principal
from dvpf.training.sightings import MadeUpSightings, RealSightings, Sightings


@dataclass(frozen=True)
class Verification:
    sightings: Sightings
    raw_tmr: float

    @classmethod
    def measured(cls, sightings: RealSightings) -> "Verification":
        return cls(sightings, sightings.tmr(as_features(sightings.x), blocks=0))

    @classmethod
    def estimated(cls, sightings: MadeUpSightings, working: Principal) -> "Verification":
        """The raw TMR is taken in the `working` directions, which the rows suffice to whiten."""
        raw = working.whitened(torch.from_numpy(sightings.x).to(working.center.device))
        return cls(sightings, sightings.tmr(raw.cpu().numpy(), blocks=0))

    def tmr_of(self, funnel: FunnelBase) -> float:
        return self.sightings.tmr(release_array(funnel, self.sightings.x, seed=1), funnel.config.blocks)


def read_sightings(tables: Sequence[Table], like: Table, identity: str | None, least_pairs: int) -> RealSightings:
    """From the tables of `--verification`, whose rows must be of the kind that `like` holds."""
    names = listing(table.name for table in tables)
    tables = [replace(table, image_size=like.image_size) for table in tables]
    for table in tables:
        if (table.images is None) != (like.images is None) or table.shape != like.shape:
            raise DvpfError(
                f"{table.name} has rows of shape {list(table.shape)}, and the training rows have {list(like.shape)}. "
                "Give --verification rows from the same backbone."
            )
        table.column(identity or "identity")
    identities = read_identities(tables, identity)
    rows = np.arange(0) if identities is None else verification_rows(identities)
    pairs = 0
    if identities is not None and len(rows):
        joined = concatenate(tables, names)
        x = joined.take(rows)
        is_usable = row_lengths(as_features(x)) > 0
        if not is_usable.all():
            warn(f"{names}: {(~is_usable).sum():,} rows are all zeros, so they are not used to measure verification.")
        sightings = RealSightings(x[is_usable], identities[rows][is_usable])
        pairs = sightings.genuine_pairs
    if pairs < least_pairs:
        raise DvpfError(
            f"{names} has {pairs} pairs of rows of one person, and --verification needs {least_pairs} from several "
            "people to measure a TMR. Add people who have two or more rows, or leave the flag out for an estimate."
        )
    return sightings
