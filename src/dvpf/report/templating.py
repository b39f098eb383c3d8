"""The pages' templates, which escape whatever they are given."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from dvpf.report.figures import data_uri, number, percent
from dvpf.report.text import without_middle

TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("dvpf.report"), PackageLoader("dvpf.report", "sections")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(percent=percent, number=number, without_middle=without_middle)
TEMPLATES.globals.update(data_uri=data_uri)
