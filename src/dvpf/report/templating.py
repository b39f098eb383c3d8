"""The templates of the pages. They escape whatever they are given."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from dvpf.inference.threshold_notice import score_name
from dvpf.report.first_page import without_middle


def _percent(share: float | None, digits: int = 1) -> str:
    return "n/a" if share is None else f"{100 * share:.{digits}f}%"


def _number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("dvpf.report"), PackageLoader("dvpf.report", "sections")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "percent": _percent,
    "number": _number,
    "without_middle": without_middle,
    "score_name": score_name,
}
