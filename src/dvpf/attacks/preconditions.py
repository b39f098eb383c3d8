"""What must hold before a good figure shows that a limit is met. Each `about_` function yields what does not."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dvpf.attacks.results import AttackResult, Headline, Linkage
from dvpf.data.labels import MAYBE_MISSING
from dvpf.errors import listing

_ATTACK_ROWS_PER_DIMENSION = 20
_LEAST_ATTACK_ROWS = 800
_AMPLE_ATTACK_ROWS = 5000  # at any width
_ROWS_THAT_ONE_PERSON_IS_WORTH = 2
_HIGH_SCORE = 0.5  # of the way from chance to perfect
MANY_CLASSES = 50  # with more, the costliest attackers do not run
MOST_BLOCKS_TO_UNDO = 64
STRAY_TRAINING_ROWS = 0.01  # public data sets repeat a few photos across their splits


@dataclass(frozen=True)
class UnmetPrecondition:
    finding: str  # a clause
    remedy: str  # an instruction


def roughly(count: float) -> str:
    """Round up to two significant digits, as text."""
    count = max(math.ceil(count), 1)
    step = 10 ** max(len(str(count)) - 2, 0)
    return f"{math.ceil(count / step) * step:,}"


def about_power(rows: int, people: int, width: int, kind: str = "attack") -> Iterator[UnmetPrecondition]:
    """Check that attackers who learnt from so many rows, of this width, could have found a leak."""
    needed = min(max(_ATTACK_ROWS_PER_DIMENSION * width, _LEAST_ATTACK_ROWS), _AMPLE_ATTACK_ROWS)
    needed_people = needed // _ROWS_THAT_ONE_PERSON_IS_WORTH
    if rows < needed:
        finding = f"{rows:,} rows are too few for attackers to find a leak in vectors of width {width:,}"
        yield UnmetPrecondition(finding, f"give about {roughly(needed - rows)} more {kind} rows")
    if people < min(rows, needed_people):
        finding = f"the attackers learnt from only {people:,} people"
        yield UnmetPrecondition(finding, f"give about {roughly(needed_people - people)} more {kind} people")


def about_training_rows(share: float, kind: str) -> Iterator[UnmetPrecondition]:
    if share > STRAY_TRAINING_ROWS:
        finding = f"{share:.0%} of the {kind} rows trained or tuned the funnel"
        yield UnmetPrecondition(finding, "give only rows that the funnel never saw")


def about_coding(found: AttackResult) -> Iterator[UnmetPrecondition]:
    """Check that the attack and the test rows mean the same by each class."""
    remedy = "give each class the same name in every table"
    if found.misnamed_classes:
        names = listing(found.misnamed_classes, 3)
        yield UnmetPrecondition(f"the attack and test rows seem to code the classes {names} differently", remedy)
    elif found.below_chance is not None:
        finding = (
            f"an attacker scores {found.below_chance:.1%}, too far below chance to be luck, as when the attack and "
            "test rows code the classes differently"
        )
        yield UnmetPrecondition(finding, f"{remedy}, and use rows that did not fit the mechanism")
    if doubtful := sorted(MAYBE_MISSING.intersection(found.classes if isinstance(found, Headline) else ())):
        finding = f"the class {listing(doubtful)} may stand for missing labels, which dilute a leak"
        yield UnmetPrecondition(finding, "blank those cells, or give that class another name")
    if found.unseen_classes:
        finding = f"the attackers never saw the test classes {listing(found.unseen_classes, 3)}"
        yield UnmetPrecondition(finding, f"{remedy}, or give attack rows of those classes")


def about_thin_classes(found: AttackResult) -> Iterator[UnmetPrecondition]:
    if found.thin_classes:
        amounts = [f"about {roughly(n)} more {side} people" for side, n in found.people_lacking.items() if n]
        finding = f"there are too few attack or test people of {listing(found.thin_classes, 3)}"
        remedy = f"give {' and '.join(amounts) or 'more people'} of those classes, or merge classes"
        yield UnmetPrecondition(finding, remedy)


def about_raw_rows(raw: AttackResult | None) -> Iterator[UnmetPrecondition]:
    """Check that attackers can read the raw rows. If not, they would read nothing after any funnel."""
    if raw is None:
        return
    coding = list(about_coding(raw))
    yield from coding
    if not coding and not raw.is_above_chance:
        verb = "link" if isinstance(raw, Linkage) else "read"
        yield UnmetPrecondition(
            f"nothing shows that attackers {verb} it in the raw rows, where {raw.strongest:.1%} may be luck",
            "check that the labels belong to these rows, in this order, or else give more rows",
        )


def unreadable_labels(raw: Mapping[str, AttackResult]) -> Iterator[str]:
    """Yield a warning for each label that attackers cannot be shown to read in the raw rows."""
    for name, found in raw.items():
        if found.is_above_chance:
            continue
        if found.excess > _HIGH_SCORE * (1 - found.chance):
            yield (
                f"Attackers read {name} in the raw rows at {found.strongest:.1%}, but some class has too few people "
                "to rule out luck. Give rows of more people."
            )
        else:
            yield (
                f"The raw rows show no clear sign of {name}. Unless they were protected already, check that the labels "
                "belong to these rows, in this order, and that all rows code the classes alike."
            )


def about_linkers(found: Linkage) -> Iterator[UnmetPrecondition]:
    if not found.learnt_from_identities:
        remedy = "give attack rows with identities, of a few hundred people who have several rows each"
        yield UnmetPrecondition("the linkers had too few people with several rows to learn from", remedy)
