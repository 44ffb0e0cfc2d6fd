"""Where the user's pip and conda fetch from."""

import os
from pathlib import Path
from typing import Any

import yaml
from pypi_simple import PYPI_SIMPLE_ENDPOINT
from rattler import Channel

from cudaplan.errors import InputError
from cudaplan.text import decode
from cudaplan_service.harvest import pip_settings


def pip_index() -> str:
    """pip's `index-url`, or else the index client's default."""
    return pip_settings.read(os.environ).get("index-url", PYPI_SIMPLE_ENDPOINT)


def conda_channel(channel: str) -> str:
    """The address of a channel: by conda's `custom_channels` and `channel_alias`, or the client's default."""
    if "://" in channel:
        return channel
    if os.path.isabs(channel) or channel.startswith("."):
        return Path(channel).resolve().as_uri()
    settings = _conda_settings()
    custom = settings.get("custom_channels")
    base = custom.get(channel) if isinstance(custom, dict) else None
    base = base or os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    try:
        return f"{str(base).rstrip('/')}/{channel}" if base else Channel(channel).base_url
    except Exception as error:  # rattler's errors have no common base.
        raise InputError(f"{channel!r} is not a conda channel: {error}", field="channel") from None


def _conda_settings() -> dict[str, Any]:
    home = Path.home()
    folders = ["/etc/conda", os.environ.get("CONDA_ROOT"), home / ".config/conda", home / ".conda", home]
    folders.append(os.environ.get("CONDA_PREFIX"))
    paths = [Path(folder, name) for folder in filter(None, folders) for name in (".condarc", "condarc")]
    settings: dict[str, Any] = {}
    for path in filter(Path.is_file, [*paths, Path(os.environ.get("CONDARC", ""))]):
        try:
            settings |= yaml.safe_load(os.path.expandvars(decode(path.read_bytes()))) or {}
        except (yaml.YAMLError, OSError, ValueError, TypeError):
            raise InputError(f"conda's settings in {path} cannot be read; give --channel") from None
    return settings
