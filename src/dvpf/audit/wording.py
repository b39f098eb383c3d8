"""Phrases that several sections' sentences share."""

from dvpf.attacks.results import Headline

CLEAR_LEAK = 0.10  # above chance: from here the verdict says that an attribute can be read
ONE_ROW = "leakage from one row"
GIVE_DATA = "give the data that it needs, and leave out --quick"
SCENARIOS = {  # by their keys in a policy and in metrics.json
    "strangers": "strangers alone",
    "worst_subgroup": "the worst subgroup",
    "several_photos": "several photos of a person",
    "repeated_releases": "repeated releases",
    "second_data": "other populations",
}
COST_TO_UTILITY = "the cost to utility"


def one_in(rate: float) -> str:
    if rate <= 0:
        return "none"
    rounded = float(f"{1 / rate:.2g}")
    return f"1 in {rounded:,.0f}"


def with_raw(after: float | None, before: float | None) -> str:
    return f"{after or 0:.1%}" if before is None else f"{after or 0:.1%} (raw {before:.1%})"


def score_sentence(found: Headline) -> str:
    low, high = found.interval
    text = (
        f"The strongest attacker scores {found.strongest:.1%} (95% interval {low:.1%} to {high:.1%}) where "
        f"guessing scores {found.chance:.1%}"
    )
    if found.chance < 0.05 and low > 2 * found.chance:
        return f"{text}: {found.strongest / found.chance:.0f} times chance."
    return f"{text}."
