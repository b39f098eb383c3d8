"""From impostors' scores, as a funnel's makers and a gallery measured them, to the threshold that keeps a rate."""

import math
import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

CHANCE_OF_SEEMING_ONE_PERSON = 2.7e-11  # for one pair; far out, because real look-alikes make the tail heavy
_ROUNDING = 1e-9  # or 0.29 of 100 pairs would be 28
_RISK = 0.1  # that sampling error puts the real rate above the one asked for
# People of another population have something in common that raises all their scores. It takes up a few of the
# release's dimensions, so it weighs more the narrower that is. From FairFace to LFW it takes up to about four.
_DIMENSIONS_OF_A_POPULATION = 6
_TAIL_SHIFT = 1.25  # its highest scores rise by so many times as much as its mean does


def false_matches_allowed(rate: float, pairs: int) -> int:
    return int(rate * pairs + _ROUNDING)


def errors_supporting(rate: float, trials: float) -> int:
    """Return the most errors in so many trials that show, with 90 % confidence, that the rate is kept; or -1."""
    expected = rate * trials
    if expected <= 0:
        return -1
    errors = np.arange(1, int(expected) + 1)
    poisson = np.exp(np.append(0, np.cumsum(np.log(expected / errors))) - expected)
    return int((np.cumsum(poisson) <= _RISK).sum()) - 1


def trials_needed(rate: float) -> int:
    """Return the fewest trials that can support the rate."""
    return math.ceil(-math.log(_RISK) / rate)


def match_threshold(impostor: np.ndarray, rate: float, *, pairs: int | None = None) -> float:
    """Return the lowest threshold that at most `rate` of the impostor pairs exceed. A score above it is a match.

    Args:
        impostor: Their scores, in rising order.
        rate: The false match rate.
        pairs: How many there are, if `impostor` holds only the highest scores.
    """
    above = false_matches_allowed(rate, len(impostor) if pairs is None else pairs)
    return float(impostor[-1 - min(above, len(impostor) - 1)])


def score_beyond_chance(chance: float, width: int, blocks: int) -> float:
    """Return a score that two random directions exceed with at most this chance. Faces are more alike than those."""
    signs = 2.0**blocks
    return float(np.sqrt(1 - (chance / signs) ** (2 / max(width - 1, 1))))


def is_score(value: object) -> bool:
    return isinstance(value, int | float | np.number) and bool(-1 <= value <= 1)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A number that was found on a gallery's own people. For a rate, it is the threshold."""

    value: float
    trials: int  # searches or pairs
    is_enough: bool = True  # whether so many support the rate
    mean: float | None = None  # of the scores of two people
    gain: float = 1.0  # the most by which a template's score exceeds the mean score of its photos, as a factor


NOTHING_FOUND = Finding(value=-1.0, trials=0, is_enough=False)


def _by_rate(stated: Mapping[Any, Any] | None) -> dict[float, float]:
    thresholds = {float(rate): threshold for rate, threshold in (stated or {}).items()}
    if not all(0 < rate < 1 and is_score(threshold) for rate, threshold in thresholds.items()):
        raise ValueError("its thresholds are not scores by rate")
    return dict(sorted(thresholds.items()))


@dataclass(frozen=True)
class Impostors:
    """The scores of pairs of different people among the rows that a funnel was fitted on."""

    thresholds: dict[float, float]  # by rising false match rate, for each that the pairs support
    mean: float
    deviation: float
    pairs: int

    def __post_init__(self) -> None:
        if not (self.thresholds and is_score(self.mean) and 0 <= self.deviation <= 1):
            raise ValueError("its impostors' scores are out of range")

    def supports(self, rate: float) -> bool:
        return rate * (1 + _ROUNDING) >= min(self.thresholds)

    def threshold(self, rate: float) -> float:
        """Interpolate the threshold for a rate. One that is not supported gets the strictest."""
        return float(np.interp(math.log(rate), np.log(list(self.thresholds)), list(self.thresholds.values())))


def _for_another_population(threshold: float, deviation: float, width: int) -> float:
    shift = _DIMENSIONS_OF_A_POPULATION * deviation / math.sqrt(width)
    return threshold + min(shift, (1 - threshold) / 2)  # or a very narrow funnel would match nobody


@dataclass(frozen=True)
class Evidence:
    """The scores of strangers that come with a funnel. Both parts are of two single photos."""

    impostors: Impostors | None = None
    audited: dict[float, float] = field(default_factory=dict)  # the attached audit's thresholds by false match rate
    enrolled: int = 0  # how many people of a gallery the funnel was fitted on

    def __bool__(self) -> bool:
        return bool(self.impostors or self.audited)

    @classmethod
    def from_json(cls, stated: Mapping[str, Any]) -> Self:
        """Parse it, or raise ValueError, TypeError, KeyError or AttributeError if it is damaged."""
        impostors = None
        if fitted := stated.get("impostors"):
            impostors = Impostors(_by_rate(fitted["thresholds"]), fitted["mean"], fitted["deviation"], fitted["pairs"])
        enrolled = operator.index(stated["enrolled"]["people"]) if stated.get("enrolled") else 0
        return cls(impostors, _by_rate(stated.get("thresholds")), enrolled)

    def to_json(self) -> dict[str, Any]:
        enrolled = {"enrolled": {"people": self.enrolled}} if self.enrolled else {}
        return {"impostors": self.impostors and asdict(self.impostors), "thresholds": self.audited, **enrolled}

    def filled_from(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.impostors or other.impostors, self.audited or other.audited, self.enrolled or other.enrolled
        )

    def beyond_strangers(self, people: int, width: int) -> float:
        """Return a score that probably no two of so many different people reach, or 1 if none is known."""
        if not (self.impostors and self.impostors.supports(1 / max(people, 1) ** 2)):
            return 1.0
        return _for_another_population(max(self.impostors.thresholds.values()), self.impostors.deviation, width)

    def threshold(self, rate: float, own: Finding, width: int, gain: float) -> float | None:
        """Return the strictest threshold that any measurement asks for, or None if none of them supports the rate.

        Args:
            rate: The share of single comparisons with a stranger that may match.
            own: What the gallery's own people show.
            width: Of the releases.
            gain: As in `Finding`, for the templates that the threshold is for.
        """
        thresholds = [own.value, *(value for audited, value in self.audited.items() if audited >= rate)]
        impostors = self.impostors
        if impostors:
            thresholds.append(impostors.threshold(rate))
        if own.is_enough:
            return max(thresholds)
        if impostors and impostors.supports(rate):
            thresholds.append(_for_another_population(impostors.threshold(rate), impostors.deviation, width))
            if own.mean is not None:  # even a few people show if their population scores far higher
                thresholds.append(impostors.threshold(rate) + _TAIL_SHIFT * (own.mean - impostors.mean))
        elif strict_enough := [value for audited, value in self.audited.items() if audited <= rate * (1 + _ROUNDING)]:
            thresholds.append(gain * _for_another_population(min(strict_enough), width**-0.5, width))
        else:
            return None
        return min(max(thresholds), 1.0)
