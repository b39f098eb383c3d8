"""Pairs of rows of one person, real or simulated, on which a fit measures verification."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import stats

from dvpf.attacks.views import as_features
from dvpf.data.labels import read_identities
from dvpf.data.screening import row_lengths
from dvpf.data.splits import subsample
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.releasing import RepeatedRows
from dvpf.models.release import FunnelBase
from dvpf.runtime import from_main_rank
from dvpf.statistics.matching import (
    MatchScores,
    all_pairs,
    comparison_for,
    pair_scores,
    score_blocks,
    verification_rows,
)
from dvpf.statistics.moments import Principal, Projection
from dvpf.training.enrolment import Enrolment

TMR = "TMR at FMR 1e-3"
ESTIMATED_TMR = f"estimated {TMR}"
_FMR = 1e-3
_TINY = 1e-12
_MOST_FIRST_SIGHTINGS = 1500
_MOST_OTHER_ROWS = 4000
_VIEW_CELLS = 2**23  # up to 16,384 views, enough to tell checkpoints a point apart
_ONE_DEVIATION = float(stats.norm.cdf(1))


@dataclass(frozen=True)
class RealPairs:
    x: np.ndarray
    people: np.ndarray
    measure: str = TMR

    @classmethod
    def among(cls, x: np.ndarray, identities: np.ndarray) -> "RealPairs":
        rows = verification_rows(identities)
        return cls(x[rows], identities[rows])

    @property
    def _photos(self) -> np.ndarray:
        return np.unique(self.people, return_counts=True)[1]

    @property
    def count(self) -> int:
        return int((self._photos * (self._photos - 1) // 2).sum())

    def tmr(self, z: np.ndarray, blocks: int) -> float:
        """Return the TMR of `z`, which has one row for each row of `x`."""
        return all_pairs(z, self.people, compare=comparison_for(blocks)).tmr_at(_FMR)

    def standard_error(self, share: float) -> float:
        """Return that of a share measured on these pairs. One person's pairs count as one draw."""
        return (share * (1 - share) / (self._photos > 1).sum()) ** 0.5


@dataclass(frozen=True, kw_only=True)
class NewPhotoPairs(RealPairs):
    """Pairs of an enrolled row and a photo that the fit has not seen. Two fitted rows would match differently."""

    is_new: np.ndarray

    @classmethod
    def of(cls, enrolled: Enrolment) -> "NewPhotoPairs":
        rows = verification_rows(enrolled.people)
        return cls(enrolled.x[rows], enrolled.people[rows], is_new=enrolled.is_new[rows])

    @property
    def _is_genuine(self) -> np.ndarray:
        return np.asarray(self.people[self.is_new, None] == self.people[~self.is_new])

    @property
    def count(self) -> int:
        return int(self._is_genuine.sum())

    def tmr(self, z: np.ndarray, blocks: int) -> float:
        found = score_blocks(z[self.is_new], z[~self.is_new], comparison_for(blocks))
        scores, is_genuine = torch.cat([block for _, block in found]).numpy(), self._is_genuine
        return MatchScores(scores[is_genuine], scores[~is_genuine]).tmr_at(_FMR)


@dataclass(frozen=True)
class SimulatedPairs:
    """A second sighting keeps a part of its row, and draws the rest from a Gaussian with the rows' covariance."""

    x: np.ndarray  # first sightings, then second ones of each of those in turn, then rows that give Z's covariance
    first: int  # how many there are
    second: int
    tail_deviations: float
    measure: str = ESTIMATED_TMR

    @classmethod
    def of(
        cls, x: np.ndarray, others: np.ndarray, count: int, cosine: tuple[float, float], tail_deviations: float
    ) -> "SimulatedPairs":
        """Simulate `count` second sightings of the rows `x`, whose cosines have this mean and deviation.

        `others` are further rows like `x`. Whitened by their own covariance, the sightings would seem too easy.
        """
        x = x[subsample(len(x), _MOST_FIRST_SIGHTINGS, 0)]
        others = others[:_MOST_OTHER_ROWS]
        rng = np.random.default_rng(0)
        # Evenly spaced quantiles, since the few hardest sightings decide the TMR and chance would vary their number.
        quantiles = rng.permutation((np.arange(count) + 0.5) / count)
        cosines = stats.norm.ppf(quantiles, *cosine).clip(0, 1)[:, None]
        center = x.mean(0)
        centered = x - center
        noise = rng.standard_normal((count, len(x)), np.float32) @ centered / len(x) ** 0.5
        second = center + cosines * centered[np.arange(count) % len(x)] + (1 - cosines**2) ** 0.5 * noise
        return cls(np.concatenate([x, second, others], dtype=np.float32), len(x), count, tail_deviations)

    def _whitened(self, z: np.ndarray, blocks: int) -> np.ndarray:
        """Return the sightings whitened: unlike real ones, they are as noisy in wide directions as in narrow ones."""
        sightings, others = np.split(z, [self.first + self.second])
        if blocks:  # they lie on principal axes, which must not be turned
            return sightings / np.sqrt(np.square(others).mean(0)).clip(_TINY)
        return Projection.fit(others, whiten=True)(sightings).numpy()

    def tmr(self, z: np.ndarray, blocks: int) -> float:
        z = self._whitened(z, blocks)
        compare = comparison_for(blocks)
        # Rows without identities may repeat people, so the highest scores say nothing about impostors. The bulk does.
        impostor = all_pairs(z[: self.first], np.arange(self.first), compare=compare).impostor
        middle, above = np.quantile(impostor, [0.5, _ONE_DEVIATION])
        second = np.arange(self.first, len(z))
        genuine = pair_scores(z, second % self.first, second, compare)
        return float((genuine > middle + self.tail_deviations * (above - middle)).mean())


@dataclass(frozen=True)
class TmrEvaluator:
    """Measures a funnel's TMR on fixed pairs, beside the raw rows' TMR."""

    pairs: RealPairs | SimulatedPairs
    raw_tmr: float
    unseen_loss: float = 0.0  # what a funnel is known to lose beyond what these pairs show

    @classmethod
    def measured(cls, pairs: RealPairs) -> "TmrEvaluator":
        return cls(pairs, from_main_rank(pairs.tmr(as_features(pairs.x), blocks=0)))

    @classmethod
    def estimated(cls, pairs: SimulatedPairs, working: Principal) -> "TmrEvaluator":
        """Take the raw TMR in the `working` directions, which the rows suffice to whiten."""
        raw = working.whitened(torch.from_numpy(pairs.x).to(working.center.device))
        return cls(pairs, from_main_rank(pairs.tmr(raw.cpu().numpy(), blocks=0)))

    @cached_property
    def _rows(self) -> RepeatedRows:
        return RepeatedRows(self.pairs.x)

    def tmr_of(self, funnel: FunnelBase) -> float:
        z = funnel.blind(torch.from_numpy(self._rows.unblinded(funnel, seed=1)))
        found = self.pairs.tmr(z.numpy(), funnel.config.blocks)
        return max(found - self.unseen_loss, 0.0)


def read_real_pairs(tables: Sequence[Table], like: Table, identity: str | None, least_pairs: int) -> RealPairs:
    """Read the tables of `--verification`, whose rows must be of the kind that `like` holds."""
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
        sightings = RealPairs(x[is_usable], identities[rows][is_usable])
        pairs = sightings.count
    if pairs < least_pairs:
        raise DvpfError(
            f"{names} has {pairs} pairs of rows of one person, and --verification needs {least_pairs} from several "
            "people to measure a TMR. Add people who have two or more rows, or leave the flag out for an estimate."
        )
    return sightings


def second_views(
    x: np.ndarray, funnel: FunnelBase, cosine: tuple[float, float], within_spread: bool = False
) -> np.ndarray:
    """Return noisy views of all rows in turn, whose cosines with them have this mean and deviation.

    With `within_spread`, a view moves no further along a direction than the rows do. A fold magnifies the narrow
    directions, so it would otherwise be judged on rows unlike any that it will meet.
    """
    rows = len(x)
    rng = np.random.default_rng(0)
    x = np.tile(x, (max(_VIEW_CELLS // max(x.shape[1], 512) // rows, 1), 1))
    prepared = funnel.prepare(torch.from_numpy(x).to(funnel.device)).cpu()
    cosines = torch.tensor(rng.normal(*cosine, (len(x), 1)).clip(0, 1), dtype=torch.float32)
    offsets = torch.from_numpy(rng.standard_normal((len(x), *funnel.prepared_shape), np.float32))
    if within_spread:
        offsets *= prepared[:rows].std(0).clamp_max(1)
    views = cosines * prepared + (1 - cosines**2).sqrt() * offsets
    return funnel.restore(views.to(funnel.device)).cpu().numpy()
