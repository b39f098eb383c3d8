"""Utility without labels: how well Z keeps X's similarities and neighbours."""

from collections.abc import Iterator

from dvpf.attacks.results import Result
from dvpf.audit.evidence import Side
from dvpf.audit.section import Section
from dvpf.statistics.similarity import neighbours_kept, similarity_correlation

_NEIGHBOURS = 10
NEIGHBOURS_KEPT = f"{_NEIGHBOURS} nearest neighbours kept"


class Similarity(Result):
    similarity_correlation: float
    neighbours_kept: float


class Similarities(Result):
    similarity: Similarity | None = None


def _measure(side: Side) -> Similarities:
    x = side.vectors.raw.features["test"]
    z = side.vectors.features["test"]
    kept = neighbours_kept(x, z, _NEIGHBOURS, side.vectors.compare)
    correlation = similarity_correlation(x, z, side.vectors.compare)
    return Similarities(similarity=Similarity(similarity_correlation=correlation, neighbours_kept=kept))


def headlines(found: Similarities) -> dict[str, float]:
    return {NEIGHBOURS_KEPT: found.similarity.neighbours_kept} if found.similarity else {}


def sentences(found: Similarities) -> Iterator[str]:
    if found.similarity:
        yield (
            f"A row keeps {found.similarity.neighbours_kept:.1%} of its {_NEIGHBOURS} nearest neighbours. The cost to "
            "matching was not measured: that needs rows with identities."
        )


SECTION = Section[Similarities](
    name="similarity",
    inside="utility",
    order=160,
    result=Similarities,
    applies=lambda side: side.vectors.release is not None,
    measure=_measure,
)
