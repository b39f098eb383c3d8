"""Second sightings of people, real or made up, on which a fit measures verification."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import stats

from dvpf.data.splits import subsample
from dvpf.statistics.comparison import comparison_for
from dvpf.statistics.matching import all_pairs, pair_scores, verification_rows
from dvpf.statistics.whitening import Projection
from dvpf.training.settings import WidthSettings

TMR = "TMR at FMR 1e-3"
ESTIMATED_TMR = f"estimated {TMR}"
_FMR = 1e-3
_TINY = 1e-12
_MOST_FIRST_SIGHTINGS = 1500
_MOST_OTHER_ROWS = 4000
_ONE_DEVIATION = float(stats.norm.cdf(1))


class Sightings(Protocol):
    @property
    def x(self) -> np.ndarray: ...

    @property
    def measure(self) -> str: ...

    def tmr(self, z: np.ndarray, blocks: int) -> float:
        """`z` has one row for each row of `x`."""

    def allowed_losses(self, settings: WidthSettings) -> tuple[float, float]:
        """The usual and the largest loss of TMR on these rows."""


@dataclass(frozen=True)
class RealSightings:
    x: np.ndarray
    people: np.ndarray
    measure: str = TMR

    @classmethod
    def among(cls, x: np.ndarray, identities: np.ndarray) -> "RealSightings":
        rows = verification_rows(identities)
        return cls(x[rows], identities[rows])

    @property
    def _photos(self) -> np.ndarray:
        return np.unique(self.people, return_counts=True)[1]

    @property
    def genuine_pairs(self) -> int:
        return int((self._photos * (self._photos - 1) // 2).sum())

    def tmr(self, z: np.ndarray, blocks: int) -> float:
        return all_pairs(z, self.people, compare=comparison_for(blocks)).tmr_at(_FMR)

    def allowed_losses(self, settings: WidthSettings) -> tuple[float, float]:
        """The limit is to hold for new people too, so these get a margin. One person's pairs count as one draw."""
        limit = settings.most_loss
        error = settings.margin_in_errors * (limit * (1 - limit) / (self._photos > 1).sum()) ** 0.5
        usual = min(settings.usual_loss, limit)
        return usual, max(limit - error, usual)


@dataclass(frozen=True)
class MadeUpSightings:
    """A second sighting keeps a part of its row, and draws the rest from a Gaussian with the rows' covariance."""

    x: np.ndarray  # first sightings, then second ones of each of those in turn, then rows that give Z's covariance
    first: int  # how many there are
    second: int
    tail_deviations: float
    measure: str = ESTIMATED_TMR

    @classmethod
    def of(cls, x: np.ndarray, others: np.ndarray, mean_cosine: float, settings: WidthSettings) -> "MadeUpSightings":
        """`others` are further rows like `x`. Whitened by their own covariance, the sightings would seem too easy."""
        x = x[subsample(len(x), _MOST_FIRST_SIGHTINGS, 0)]
        others = others[:_MOST_OTHER_ROWS]
        rng = np.random.default_rng(0)
        count = settings.sightings
        # Evenly spaced quantiles, since the few hardest sightings decide the TMR and chance would vary their number.
        quantiles = rng.permutation((np.arange(count) + 0.5) / count)
        cosines = stats.norm.ppf(quantiles, mean_cosine, settings.sighting_deviation).clip(0, 1)[:, None]
        center = x.mean(0)
        centered = x - center
        noise = rng.standard_normal((count, len(x)), np.float32) @ centered / len(x) ** 0.5
        second = center + cosines * centered[np.arange(count) % len(x)] + (1 - cosines**2) ** 0.5 * noise
        return cls(np.concatenate([x, second, others], dtype=np.float32), len(x), count, settings.tail_deviations)

    def _whitened(self, z: np.ndarray, blocks: int) -> np.ndarray:
        """Unlike real sightings, these are as noisy in wide directions as in narrow ones. So the subspace is judged."""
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

    def allowed_losses(self, settings: WidthSettings) -> tuple[float, float]:
        return settings.usual_estimated_loss, max(settings.most_estimated_loss, settings.usual_estimated_loss)
