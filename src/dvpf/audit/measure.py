"""Run the sections on one side."""

from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import JsonValue

from dvpf.attacks.results import Result
from dvpf.audit.catalogue import SECTIONS
from dvpf.audit.evidence import Attribute, Side
from dvpf.audit.results import Measurements
from dvpf.progress import status


def _as_json(found: Result | Mapping[str, Result] | None) -> JsonValue:
    if isinstance(found, Mapping):
        return {name: one.to_json() for name, one in found.items()}
    return None if found is None else found.to_json()


def _merged(earlier: JsonValue, later: JsonValue) -> JsonValue:
    """A section inside another adds its keys to that one's."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return later


def _results(side: Side) -> Iterator[tuple[str, JsonValue]]:
    sections = [section for section in SECTIONS if section.name in side.scope.sections and section.applies(side)]
    for name in side.attributes:  # one at a time, because the attackers' scores are large
        attribute = Attribute(side, name)
        with status(f"Attacking {name} in the {side.vectors.name} rows"):
            for section in sections:
                if section.measure_attribute is not None:
                    yield section.key, {name: section.measure_attribute(attribute).to_json()}
    with status(f"Measuring what else the {side.vectors.name} rows keep"):
        for section in sections:
            if section.measure is not None:
                yield section.key, _as_json(section.measure(side))


def measure(side: Side) -> Measurements:
    for key, found in _results(side):
        side.measured[key] = _merged(side.measured.get(key), found)
    blanks = {section.key: section.unmeasured for section in SECTIONS if section.unmeasured is not None}
    width = int(np.prod(side.vectors.arrays["test"].shape[1:]))
    blinding = {"blocks": side.vectors.blocks} if side.vectors.blocks else {}
    return Measurements.model_validate({"width": width, **blinding, **blanks, **side.measured})
