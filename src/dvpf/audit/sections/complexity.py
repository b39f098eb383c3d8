"""An upper bound on I(X;Z), the bits that one release holds about its input. A deterministic funnel has none."""

from dvpf.audit.evidence import Side
from dvpf.audit.information import figure
from dvpf.audit.measurements import Figure
from dvpf.audit.section import Section


def _measure(side: Side) -> Figure | None:
    release = side.vectors.release
    bits = release.mechanism.most_bits_of_input(release.raw.arrays) if release else None
    return None if bits is None else figure(bits, "estimate of an upper bound")


SECTION = Section[Figure | None](
    name="complexity",
    order=110,
    result=Figure | None,
    applies=lambda side: side.vectors.release is not None,
    measure=_measure,
)
