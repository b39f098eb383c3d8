"""How much of its input a release gives back to someone who has pairs of the two."""

from collections.abc import Iterator

from dvpf.attacks.funnel.inversion import linear_inverse
from dvpf.attacks.results import Result
from dvpf.audit.evidence import Side
from dvpf.audit.facts import Line, not_hidden
from dvpf.audit.record import FigureSource
from dvpf.audit.section import Found, Section
from dvpf.audit.wording import one_in
from dvpf.statistics.comparison import unit
from dvpf.statistics.matching import all_pairs


class Inversion(Result):
    known_pairs: int
    cosine_to_input: float
    tmr_against_raw: float | None
    fmr: str | None = None


def _measure(side: Side) -> Inversion:
    """The attacker fits a linear map back, and matches its output against raw vectors."""
    x = side.vectors.raw.features
    z = side.vectors.features
    invert = linear_inverse(z["attack"], x["attack"])
    known_pairs = len(z["attack"])
    cosine = float((unit(invert(z["test"])) * unit(x["test"])).sum(1).mean())
    identities = side.data.parts["verification"].identities if "verification" in z else None
    if identities is None:
        return Inversion(known_pairs=known_pairs, cosine_to_input=cosine, tmr_against_raw=None)
    scores = all_pairs(invert(z["verification"]), identities, gallery=x["verification"])
    fmr = "1e-3" if len(scores.impostor) >= 1000 else "1e-1"
    tmr = scores.tmr_at(float(fmr))
    return Inversion(known_pairs=known_pairs, cosine_to_input=cosine, tmr_against_raw=tmr, fmr=fmr)


def _sentences(found: Inversion | None) -> Iterator[str]:
    if found is None:
        yield "This was not measured. A release can usually be turned back into much of its input."
        return
    yield f"Someone with the funnel can rebuild its input to a cosine of {found.cosine_to_input:.2f}."
    if found.tmr_against_raw is not None and found.fmr is not None:
        yield (
            f"The result matches the person's raw records {found.tmr_against_raw:.0%} of the time, at "
            f"FMR {one_in(float(found.fmr))}."
        )


def _lines(found: Found[Inversion | None]) -> Iterator[Line]:
    if found.funnel:
        yield not_hidden("Inversion.", " ".join(_sentences(found.final)))


def _measured_on(found: Found[Inversion | None]) -> Iterator[FigureSource]:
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
