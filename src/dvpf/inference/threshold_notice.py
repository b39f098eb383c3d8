"""Tell users of another measure, such as dlib's Euclidean distance, how a funnel's output is compared."""

import numpy as np

from dvpf.models.funnel import VectorFunnel
from dvpf.models.release import FunnelBase
from dvpf.statistics.matching import all_pairs, comparison_for

CALIBRATION_ROWS = 2000
_FMR = "1e-3"
_LEAST_IMPOSTOR_PAIRS = 10_000  # ten false matches
_UNIT_TOLERANCE = 0.05
_FAR_FROM_ORIGIN = 0.5  # the centre's share of a row's length. Face models made for the cosine stay below 0.3


def score_name(blocks: int) -> str:
    return f"the blinded score over {blocks} blocks" if blocks else "cosine"


def is_off_centre(funnel: FunnelBase) -> bool:
    offset = float(funnel.center.norm()) if isinstance(funnel, VectorFunnel) else 0.0
    return offset > _FAR_FROM_ORIGIN * (funnel.typical_length() or 1.0)


def unusual_input(funnel: FunnelBase) -> str | None:
    """Describe the training rows, if they suggest that their users go by something else than the cosine."""
    origin = funnel.config.provenance
    if funnel.takes_images or not origin or origin.get("utility") or origin.get("model") in ("vib", "unlink"):
        return None  # it takes no vectors, has not been trained, or is not for matching
    length = funnel.typical_length() or 1.0
    traits = []
    if abs(length - 1) > _UNIT_TOLERANCE:
        traits.append(f"have a length of about {length:.2g}")
    if is_off_centre(funnel):
        traits.append("lie far from the origin")
    return " and ".join(traits) or None


def _threshold_of_rows(released: np.ndarray, people: np.ndarray | None, blocks: int) -> str | None:
    identities = np.arange(len(released)) if people is None else np.unique(people, return_inverse=True)[1]
    scores = all_pairs(released, identities, compare=comparison_for(blocks))
    if len(scores.impostor) < _LEAST_IMPOSTOR_PAIRS:
        return None
    assumption = ", taken to be of different people" if people is None else ""
    return (
        f"Among the first {len(released):,} rows{assumption}, a score above "
        f"{scores.threshold_at(float(_FMR)):.4f} is a match at FMR {_FMR}."
    )


def measure_notice(
    funnel: FunnelBase, released: np.ndarray | None = None, people: np.ndarray | None = None, decoded: bool = False
) -> list[str]:
    """Name the measure and the threshold that replace the raw vectors', where users may not expect the change.

    Args:
        funnel: The funnel whose output is meant.
        released: Some of that output, to estimate a threshold if no audit found one.
        people: Whom those rows show, if that is known.
        decoded: The output is X̂, for which a funnel stores no threshold.
    """
    if (traits := unusual_input(funnel)) is None:
        return []
    blocks = funnel.config.blocks
    audit = f"`dvpf audit {'--decoded' if decoded else '--attach'}` on rows with identities"
    if not decoded and (audited := funnel.audited_thresholds().get(_FMR)) is not None:
        threshold = f"By its audit, a score above {audited:.4f} is a match at FMR {_FMR}."
    else:
        estimate = None if released is None else _threshold_of_rows(released, people, blocks)
        threshold = f"{estimate} For a firm threshold, run {audit}." if estimate else f"For its threshold, run {audit}."
    return [
        f"This funnel's raw vectors {traits}. No threshold for them, such as a Euclidean distance of 0.6, holds for "
        f"its {'decoded vectors, which lie closer together' if decoded else 'releases'}: it can accept almost anyone "
        f"or no one. Compare these by {score_name(blocks)}, as `dvpf.compare` does. {threshold}"
    ]
