"""Read the settings file and variables with pydantic-settings. Values are never echoed: they may be secrets."""

import dataclasses
import json
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from pydantic import ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource

from cudaplan.errors import InputError, nearest
from cudaplan.text import decode
from cudaplan_service.home import PREFIX, SettingsSources
from cudaplan_service.settings.model import Settings

# Mirrors are written into scripts, so they hold nothing that quotes cannot protect; credentials are cut out first.
_ADDRESS = re.compile(r"(?:(?:https?|file)://)?(?:[^/\s]*@)?[\w./:@%~+\[\]-]+(?:\?\S*)?", re.ASCII)


def validated(sources: SettingsSources) -> Settings:
    class Root(BaseSettings, env_nested_delimiter="__"):
        """Settings is one nested field, so that a variable for an unknown section is kept, and then refused."""

        settings: Settings

        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            *_: Any,
            **__: Any,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            variables = EnvSettingsSource(settings_cls)
            variables.env_vars = {
                f"settings__{name.removeprefix(PREFIX).lower()}": text
                for name, text in sources.variables.items()
            }
            return variables, init_settings

        @field_validator("settings", mode="before")
        @classmethod
        def _parse(cls, values: dict[str, Any]) -> Any:
            return _parsed(values, Settings, (), sources) | {"home": sources.home}

    try:
        settings = Root(settings=_read_file(sources.file) if sources.file else {}).settings  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("settings",) and isinstance(
            cause := first.get("ctx", {}).get("error"), InputError
        ):
            raise cause from None
        raise InputError(f"Bad setting {'.'.join(map(str, first['loc'][1:]))}: {first['msg']}.") from None
    _check_mirrors(settings)
    return settings


def _read_file(path: str) -> dict[str, Any]:
    try:
        values = tomllib.loads(decode(Path(path).read_bytes()))
    except OSError as error:
        raise InputError(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The settings file {path} is not TOML: {error}.") from None
    if "home" in values:
        raise InputError(f"{path}: `home` is set only by {PREFIX}HOME.")
    return values


def _parsed(value: Any, kind: Any, path: tuple[str, ...], sources: SettingsSources) -> Any:
    """Refuse unknown names. In a variable, a list is written with commas, and a table as JSON."""
    variable = PREFIX + "__".join(path).upper()
    if variable in map(str.upper, sources.variables) and isinstance(value, str):
        if get_origin(kind) is tuple:
            return [item.strip() for item in value.split(",")]
        try:
            return json.loads(value) if get_origin(kind) is dict else value
        except ValueError:
            raise InputError(f"{variable} must be a JSON object.") from None
    if not isinstance(value, dict):
        return value
    known = get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}
    for name in sorted(value.keys() - known.keys()):
        _refuse_unknown((*path, name), known, sources)
    return {name: _parsed(item, known.get(name), (*path, name), sources) for name, item in value.items()}


def _refuse_unknown(path: tuple[str, ...], known: Collection[str], sources: SettingsSources) -> None:
    """A name with no `known` siblings is the key of a table, which only the file may write out."""
    start = f"{PREFIX}{'__'.join(path)}__".upper()
    variable = next((name for name in sources.variables if f"{name.upper()}__".startswith(start)), None)
    if variable or known:
        raise InputError(
            f"{variable or sources.file}: {'.'.join(path)} is not a setting.",
            candidates=[".".join((*path[:-1], other)) for other in nearest(path[-1], known)],
        )


def _check_mirrors(settings: Settings) -> None:
    mirrors = settings.mirrors
    indexes = {"pypi": mirrors.pypi, "pytorch_index": mirrors.pytorch_index}
    channels = {f"conda_channels.{name}": address for name, address in mirrors.conda_channels.items()}
    for name, address in (indexes | channels | {"image_registry": mirrors.image_registry}).items():
        if address and not (_ADDRESS.fullmatch(address) and (name not in indexes or "://" in address)):
            raise InputError(
                f"Bad setting mirrors.{name}: it must be a plain address, such as https://host/path."
            )
