"""Presets, settings files and `KEY=VALUE` overrides."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from rvae_mri.config.schema import Settings
from rvae_mri.errors import SettingsError

PRESETS = ("default", "cpu", "paper")


def load_settings(source: str | Path = "default", overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read a preset or a TOML file, then apply overrides such as `{"training.steps": 500}`.

    A file starts from the preset that its `extends` key names, or else from `default`.
    """
    return override(Settings(), _read(source) | _in_full(overrides or {}))


def override(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """A validated copy with the dotted keys replaced. A key's section may be left out if it is unique."""
    tree = settings.model_dump()
    for key, value in changes.items():
        *sections, name = (full := _full_key(key)).split(".")
        branch = tree[sections[0]] if sections else tree
        if isinstance(value, str) and value != "auto" and _is_list(dict(fields())[full].annotation):
            value = [part.strip() for part in value.split(",") if part.strip()]
        branch[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise SettingsError(_explain(error)) from None


def parse_override(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`. The value is TOML, or else a bare word."""
    key, equals, value = text.partition("=")
    if not equals:
        raise SettingsError(f"Expected KEY=VALUE, such as training.steps=500, but got {text!r}.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def fields(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting under its dotted key."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _read(source: str | Path) -> dict[str, Any]:
    file = resources.files("rvae_mri.configs") / f"{source}.toml" if source in PRESETS else Path(source)
    try:
        tree = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise SettingsError(f"{source} is neither a preset ({', '.join(PRESETS)}) nor a file.") from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read {source} as UTF-8 TOML: {error}") from None
    parent = tree.pop("extends", "default")
    if parent not in PRESETS:
        raise SettingsError(f"{source}: extends must be one of {', '.join(PRESETS)}, not {parent!r}.")
    flat = {} if source == "default" else _read(parent)
    for name, value in tree.items():
        own = {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
        flat |= _in_full(own)
    return flat


def _is_list(annotation: Any) -> bool:
    """Such a setting may also be given as `a,b,c`."""
    return get_origin(annotation) is tuple or any(map(_is_list, get_args(annotation)))


def _in_full(changes: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for each key, so that the later of two layers wins however each spells it."""
    return {_full_key(key): value for key, value in changes.items()}


def _full_key(key: str) -> str:
    known = [name for name, _ in fields()]
    matches = [name for name in known if key in (name, name.rpartition(".")[2])]
    if len(matches) == 1:
        return matches[0]
    spellings = {name.rpartition(".")[2]: name for name in known} | {name: name for name in known}
    nearest = matches or [spellings[difflib.get_close_matches(key, spellings, 1, cutoff=0)[0]]]
    raise SettingsError(f"Unknown setting {key!r}. Did you mean {' or '.join(nearest)}?")


def _explain(error: ValidationError) -> str:
    problems: dict[str, list[str]] = {}
    for item in error.errors():
        key = ".".join(str(part) for part in item["loc"][:2])
        subject = f"{key} = {item['input']!r}" if len(item["loc"]) > 1 else key or "settings"
        problems.setdefault(subject, []).append(item["msg"].removeprefix("Value error, "))
    return "\n".join(f"Invalid {subject}: {'; or: '.join(why)}." for subject, why in problems.items())
