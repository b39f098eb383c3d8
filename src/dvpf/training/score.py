"""How a funnel did on the validation rows. The fields are keys of run.json and of checkpoints."""

from pydantic import Field

from dvpf.attacks.results import Linkage, Result


class Leak(Result):
    """Of one attribute, in the source where it leaks most."""

    strongest: float
    chance: float
    at_most: float | None = None
    rows: int


class Score(Result):
    leakage: dict[str, Leak] = Field(default_factory=dict)
    excess: float  # the most by which any attacker beat chance
    mean_excess: float  # over attributes and sources
    utility: float
    utility_measure: str = ""
    linkage: dict[str, Linkage] = Field(default_factory=dict)
    barely_hidden: list[str] = Field(default_factory=list)  # findings, where most of the raw advantage is kept
    failed_checks: list[str] | None = None  # None if no limit was judged
