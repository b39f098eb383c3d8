"""Whether an audit passes a limit on leakage."""

from dvpf.audit.results import Findings, Gate, Headline

CLEAR_LEAK = 0.10


def is_undecided(found: Headline, limit: float = CLEAR_LEAK) -> bool:
    """Whether the test rows are so few that both no leak and a clear one would fit them."""
    low, high = found.interval
    return low <= found.chance and high - found.chance > max(limit, CLEAR_LEAK)


def gate(findings: Findings, limit: float) -> Gate:
    leakage = findings.final.leakage
    over = [name for name, found in leakage.items() if found.excess > limit]
    undecided = [name for name, found in leakage.items() if name not in over and is_undecided(found, limit)]
    return Gate(limit=limit, passed=not (over or undecided), over=over, undecided=undecided)
