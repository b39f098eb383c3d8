"""How much of its input a release gives back to someone who has pairs of the two."""

from collections.abc import Iterator

import numpy as np

from dvpf.attacks.inversion import LinearInverse
from dvpf.attacks.results import Result
from dvpf.audit.measurements import Measurements
from dvpf.audit.section import FigureSource, Line, Section, SectionResults, are_released, not_hidden, one_in
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.splits import subsample
from dvpf.statistics.matching import all_pairs, unit

_GUESSED_ROWS = 1000


class Inversion(Result):
    known_pairs: int
    cosine_to_input: float
    tmr_against_raw: float | None
    fmr: str | None = None
    cosine_with_guessed_signs: float | None = None  # of a blinded release; `cosine_to_input` has the right signs


def _mean_cosine(rebuilt: np.ndarray, x: np.ndarray) -> float:
    return float((unit(rebuilt) * unit(x)).sum(1).mean())


def _measure(vectors: AuditedVectors, so_far: Measurements) -> Inversion:
    """Fit a linear map back, and match its output against raw vectors."""
    x = vectors.raw.features
    z = vectors.for_attackers
    invert = LinearInverse(z["attack"], x["attack"])
    cosine = _mean_cosine(invert(z["test"]), x["test"])
    found = Inversion(known_pairs=len(z["attack"]), cosine_to_input=cosine, tmr_against_raw=None)
    if vectors.blinding.can_be_undone:
        rows = subsample(len(z["test"]), _GUESSED_ROWS, 0)
        guessed = vectors.with_guessed_signs(z["test"][rows])
        found = found.replace(cosine_with_guessed_signs=_mean_cosine(invert(guessed), x["test"][rows]))
    identities = vectors.data.parts["verification"].identities if "verification" in z else None
    if identities is None:
        return found
    released = vectors.features["verification"]
    if vectors.blocks:
        scores = all_pairs(released, identities, gallery=invert.transposed(x["verification"]), compare=vectors.compare)
    else:
        scores = all_pairs(invert(released), identities, gallery=x["verification"])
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
    if found.audit.funnel:
        yield not_hidden("Inversion.", " ".join(_sentences(found.final)))


def _measured_on(found: SectionResults[Inversion | None]) -> Iterator[FigureSource]:
    if found.final and found.final.tmr_against_raw is not None:
        yield FigureSource(figures="Matching after inversion", fitted_on=["attack"], scored_on="verification")


INVERSION = Section[Inversion | None](
    name="inversion",
    order=100,
    result=Inversion | None,
    is_slow=True,
    applies=are_released,
    measure=_measure,
    lines=_lines,
    measured_on=_measured_on,
    beyond_the_gate="inversion",
)
