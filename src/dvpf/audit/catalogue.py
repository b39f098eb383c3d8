"""Every section, in order. A new file in sections/ is found by itself."""

import importlib
import pkgutil
from typing import Any

from dvpf.audit import sections
from dvpf.audit.evidence import Scope
from dvpf.audit.section import Section

_NAMES = [f"{sections.__name__}.{module.name}" for module in pkgutil.iter_modules(sections.__path__)]
_FOUND = [importlib.import_module(name).SECTION for name in _NAMES]

SECTIONS: list[Section[Any]] = sorted(_FOUND, key=lambda section: section.order)
FULL = Scope(frozenset(section.name for section in SECTIONS))
QUICK = FULL.without(*(section.name for section in SECTIONS if section.is_slow))
