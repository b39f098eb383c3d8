"""An attribute that is a number, such as age, attacked as one and by its exact values."""

from collections.abc import Iterator

from dvpf.attacks.attribute_inference.regression import attack_number
from dvpf.attacks.results import AsNumber, Headline, Result
from dvpf.audit.data import exact_values_of
from dvpf.audit.evidence import Attribute
from dvpf.audit.section import Section


class Numbers(Result):
    as_number: AsNumber | None = None
    exact_values: Headline | None = None


def _measure(attribute: Attribute) -> Numbers:
    side = attribute.side
    name = attribute.name
    known = side.data.parts["attack"]
    test = side.data.parts["test"]
    if name not in test.numbers:
        return Numbers()
    ranges = known.labels[name].codes
    as_number = attack_number(
        side.vectors.views, known.numbers[name], test.numbers[name], test.groups, ranges, attribute.scores
    )
    if exact_values_of(name) not in test.labels:
        return Numbers(as_number=as_number)
    exact = side.campaigns.partial_headline(side.vectors, exact_values_of(name))
    return Numbers(as_number=as_number, exact_values=exact)


def sentences(found: Numbers) -> Iterator[str]:
    if number := found.as_number:
        yield (
            f"As a number it is off by {number.mean_absolute_error:.3g} on average, and guessing by "
            f"{number.error_of_guessing:.3g}."
        )
    exact = found.exact_values
    if exact and exact.interval[0] > 2 * exact.chance:
        yield f"It reads the exact value at {exact.strongest:.1%} (guessing {exact.chance:.1%})."


SECTION = Section[dict[str, Numbers]](
    name="numbers", inside="leakage", order=35, result=dict[str, Numbers], measure_attribute=_measure
)
