"""The sections of an audit: each one's measurement, sentences and limits. Any `Section` in a file here is found."""

import importlib
import pkgutil
from typing import Any

from dvpf.audit.section import Section
from dvpf.audit.vectors import Scope

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
_FOUND = {value.name: value for module in _MODULES for value in vars(module).values() if isinstance(value, Section)}

SECTIONS: list[Section[Any]] = sorted(_FOUND.values(), key=lambda section: section.order)
FULL = Scope(frozenset(_FOUND))
BY_GROUP = frozenset(section.name for section in SECTIONS if section.is_by_group)
QUICK = FULL.without(*(section.name for section in SECTIONS if section.is_slow))
