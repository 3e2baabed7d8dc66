"""Write the table of settings in docs/settings.md from the schema and the presets.

python pipelines/settings_table.py
"""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from rvae_mri.config import PRESETS, fields, load_settings
from rvae_mri.model_card import flattened

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
TABLE = re.compile(r"^\| Key \|.*?\n(?!\|)", re.DOTALL | re.MULTILINE)


def table() -> str:
    default, *others = (flattened(load_settings(name).model_dump(mode="json")) for name in PRESETS)
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in fields():
        if not field.description:
            continue
        presets = zip(PRESETS[1:], others, strict=True)
        differing = [f"`{name}`: {_shown(own[key])}" for name, own in presets if own[key] != default[key]]
        rows.append(f"| `{key}` | {'; '.join([_shown(default[key]), *differing])} | {_meaning(field)} |")
    return "\n".join(rows) + "\n"


def updated(page: str) -> str:
    return TABLE.sub(lambda _: table(), page)


def _meaning(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return f"{field.description} ({', '.join(choices)})" if choices else str(field.description)


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_shown, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
