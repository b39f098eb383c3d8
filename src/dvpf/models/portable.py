"""What lets a saved network load, without `dvpf`, on older releases of transformers."""

import inspect
import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers

LOWEST_TRANSFORMERS = "4.57"
_SIBLING_IMPORT = re.compile(r"^from \.(\w+) import", re.MULTILINE)

if TYPE_CHECKING:
    from transformers import PreTrainedConfig as _Config
else:
    _Config = getattr(transformers, "PreTrainedConfig", None) or transformers.PretrainedConfig


def setting_names(config_class: type) -> list[str]:
    if is_dataclass(config_class):
        return [field.name for field in fields(config_class)]
    own = [parent for parent in config_class.__mro__ if parent not in _Config.__mro__]
    return [name for parent in own for name in inspect.get_annotations(parent)]


if TYPE_CHECKING or is_dataclass(_Config):
    ConfigBase = _Config
else:

    class ConfigBase(_Config):
        """Takes its settings from the class's annotations, as the dataclass of later releases does."""

        def __init__(self, **kwargs: Any) -> None:
            settings = {name: kwargs.pop(name, getattr(self, name)) for name in setting_names(type(self))}
            super().__init__(**kwargs)
            vars(self).update(settings)  # only now: transformers has a `temperature` of its own
            self.__post_init__(**kwargs)

        def __post_init__(self, **kwargs: Any) -> None:
            """The constructor has stored the settings already."""


def name_indirect_imports(module: Path) -> None:
    """Make a saved module import every file that it needs. Older releases copy only its direct imports."""
    source = module.read_text(encoding="utf-8")
    direct = set(_SIBLING_IMPORT.findall(source))
    needed = set(direct)
    unread = list(direct)
    while unread:
        sibling = module.with_name(f"{unread.pop()}.py")
        found = set(_SIBLING_IMPORT.findall(sibling.read_text(encoding="utf-8"))) - needed
        needed |= found
        unread += found
    if lines := [f"from .{name} import __name__ as _\n" for name in sorted(needed - direct)]:
        comment = "\n\n# Older releases of transformers copy only the files that this one names.\n"
        module.write_text(source + comment + "".join(lines), encoding="utf-8")
