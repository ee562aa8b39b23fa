"""YAML as JSON values."""

import re
from typing import Any

from tiebeam.extension import Json, needs_extra


def read_yaml(text: str, *, extra: str) -> Any:
    """Raises `ValueError` for a mistake. `extra` is the one to ask for if PyYAML is missing."""
    with needs_extra(extra):
        import yaml

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """YAML 1.2: NO, on, 12:30 and 2027-01-02 are strings, and so is every key."""

        yaml_implicit_resolvers: Json = {}  # noqa: RUF012

        def construct_mapping(self, node: Any, deep: bool = False) -> Json:
            self.flatten_mapping(node)
            return {str(key.value): self.construct_object(value, deep) for key, value in node.value}

    for tag, pattern in {
        "null": "~|null|Null|NULL|",
        "bool": "true|True|TRUE|false|False|FALSE",
        "int": "[-+]?(0|[1-9][0-9]*)",
        "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
        "merge": "<<",
    }.items():
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{pattern})\Z"), None)
    for tag in ("timestamp", "binary"):  # JSON has neither.
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", Loader.construct_yaml_str)
    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
