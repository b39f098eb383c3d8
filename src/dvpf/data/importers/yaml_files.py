"""Settings in YAML, within limits that keep a small file from taking much time or memory."""

from pathlib import Path
from typing import Any

import yaml

from dvpf.data.importers.text import MAX_NESTING, read_text
from dvpf.errors import DvpfError

MAX_YAML_BYTES = 2**16  # also once its aliases are written out


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, source: str, may_override: bool) -> None:
        super().__init__(text)
        self.name = source
        self._may_override = may_override
        self._depth = 0
        self._size = 0

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_NESTING:
            raise DvpfError(
                f"{self.name}, line {line + 1}: settings are nested more than {MAX_NESTING} deep. Write them flatter, "
                "with no alias inside its own anchor."
            )

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._check_depth(self._depth, self.line)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _measure(self, node: yaml.Node, depth: int) -> None:
        """Count the node towards the limits, with each alias as all that it stands for."""
        self._check_depth(depth, node.start_mark.line)
        self._size += max(len(node.value), 1) if isinstance(node, yaml.ScalarNode) else 1
        if self._size > MAX_YAML_BYTES:
            raise DvpfError(
                f"{self.name}, line {node.start_mark.line + 1}: aliases repeat this to more than {MAX_YAML_BYTES:,} "
                "characters. Write the settings without aliases."
            )
        for entry in node.value if isinstance(node, yaml.CollectionNode) else ():
            for child in entry if isinstance(node, yaml.MappingNode) else [entry]:
                self._measure(child, depth + 1)

    def construct_document(self, node: yaml.Node) -> Any:
        self._measure(node, 0)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a key that is stated twice. YAML would keep the last, which may be the looser limit."""
        own = [key for key, _ in node.value if key.value != "<<"]
        mapping = super().construct_mapping(node, deep)  # this also brings the keys merged by << into the node
        lines: dict[Any, int] = {}
        for key_node in own if self._may_override else [key for key, _ in node.value]:
            key = self.construct_object(key_node)
            line = key_node.start_mark.line + 1
            if key in lines:
                where = f"line {line}" if lines[key] == line else f"lines {lines[key]} and {line}"
                raise DvpfError(f"{self.name} states {key!r} twice, in {where}. Keep only the one that is meant.")
            lines[key] = line
        return mapping


def read_yaml_text(path: Path) -> str:
    return read_text(path, MAX_YAML_BYTES, "Give a file of settings alone.")


def parse_yaml(text: str, source: str, may_override: bool = False) -> Any:
    """Return the settings in a text from `read_yaml_text`. With `may_override`, a key may replace one merged by <<."""
    try:
        return _Loader(text, source, may_override).get_single_data()
    except DvpfError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:  # as for 2025-13-01
        raise DvpfError(f"{source} is not valid YAML: {' '.join(str(error).split())}. Mend that line.") from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_yaml_text(path), str(path))
