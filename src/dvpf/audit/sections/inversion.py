"""How much of its input a release gives back to someone who has pairs of the two."""

from collections.abc import Iterator

import numpy as np

from dvpf.attacks.inversion import LinearInverse
from dvpf.attacks.results import Result
from dvpf.audit.evidence import Side
from dvpf.audit.measurements import Line, not_hidden
from dvpf.audit.record import FigureSource
from dvpf.audit.representation import Representation
from dvpf.audit.section import Section, SectionResults
from dvpf.audit.wording import one_in
from dvpf.data.splits import subsample
from dvpf.statistics.comparison import unit
from dvpf.statistics.matching import MatchScores, all_pairs

_GUESSED_ROWS = 1000


class Inversion(Result):
    known_pairs: int
    cosine_to_input: float
    tmr_against_raw: float | None
    fmr: str | None = None
    cosine_with_guessed_signs: float | None = None  # of a blinded release; `cosine_to_input` has the right signs


def _mean_cosine(rebuilt: np.ndarray, x: np.ndarray) -> float:
    return float((unit(rebuilt) * unit(x)).sum(1).mean())


def _against_raw(vectors: Representation, invert: LinearInverse, identities: np.ndarray) -> MatchScores:
    x = vectors.raw.features["verification"]
    z = vectors.features["verification"]
    if vectors.blocks:
        return all_pairs(z, identities, gallery=invert.transposed(x), compare=vectors.compare)
    return all_pairs(invert(z), identities, gallery=x)


def _measure(side: Side) -> Inversion:
    """The attacker fits a linear map back, and matches its output against raw vectors."""
    vectors = side.vectors
    x = vectors.raw.features
    z = vectors.for_attackers
    invert = LinearInverse.fit(z["attack"], x["attack"])
    cosine = _mean_cosine(invert(z["test"]), x["test"])
    found = Inversion(known_pairs=len(z["attack"]), cosine_to_input=cosine, tmr_against_raw=None)
    if vectors.blinding.can_be_undone:
        rows = subsample(len(z["test"]), _GUESSED_ROWS, 0)
        guessed = side.campaigns.with_guessed_signs(vectors.views.asking(z["test"][rows]))
        found = found.replace(cosine_with_guessed_signs=_mean_cosine(invert(guessed), x["test"][rows]))
    identities = side.data.parts["verification"].identities if "verification" in z else None
    if identities is None:
        return found
    scores = _against_raw(vectors, invert, identities)
    fmr = "1e-3" if len(scores.impostor) >= 1000 else "1e-1"
    return found.replace(tmr_against_raw=scores.tmr_at(float(fmr)), fmr=fmr)


def _sentences(found: Inversion | None) -> Iterator[str]:
    if found is None:
        yield "This was not measured. A release can usually be turned back into much of its input."
        return
    rebuilds = f"Someone with the funnel can rebuild its input to a cosine of {found.cosine_to_input:.2f}"
    if found.cosine_with_guessed_signs is None:
        yield f"{rebuilds}."
    else:
        yield f"{rebuilds} with the right signs, and of {found.cosine_with_guessed_signs:.2f} with guessed ones."
    searched = "" if found.cosine_with_guessed_signs is None else " when the signs are searched"
    if found.tmr_against_raw is not None and found.fmr is not None:
        yield (
            f"The result matches the person's raw records {found.tmr_against_raw:.0%} of the time{searched}, at "
            f"FMR {one_in(float(found.fmr))}."
        )


def _lines(found: SectionResults[Inversion | None]) -> Iterator[Line]:
    if found.funnel:
        yield not_hidden("Inversion.", " ".join(_sentences(found.final)))


def _measured_on(found: SectionResults[Inversion | None]) -> Iterator[FigureSource]:
    if found.final and found.final.tmr_against_raw is not None:
        yield FigureSource(figures="Matching after inversion", fitted_on=["attack"], scored_on="verification")


SECTION = Section[Inversion | None](
    name="inversion",
    order=100,
    result=Inversion | None,
    is_slow=True,
    applies=lambda side: side.vectors.release is not None,
    measure=_measure,
    lines=_lines,
    measured_on=_measured_on,
    beyond_the_gate="inversion",
)
