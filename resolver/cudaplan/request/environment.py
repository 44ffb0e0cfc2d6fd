"""The fields that describe the environment around a plan: its name, further channels and conda packages."""

import re
from collections.abc import Mapping
from typing import Any

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import is_catalogued
from cudaplan.credentials import without_credentials
from cudaplan.errors import InputError, shown
from cudaplan.model.versions import normalised
from cudaplan.request.packages import MAX_LENGTH

_NAME = r"[A-Za-z0-9](?:[\w.-]{0,62}[A-Za-z0-9])?"
# conda's own environment, and the devices that no Windows folder may be named after.
_RESERVED = r"base|root|(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?"
_CHANNEL = r"\w[\w./-]*|https?://\w[\w./:@%~+-]*"
_SPEC = (
    rf"(?:(?P<channel>{_CHANNEL})::)?(?P<name>\w[\w.-]*)(?P<rest>(?: *[=<>!~]| +[0-9*])[\w.*+=<>!~,| -]*)?"
)
_OWN_FIELDS = {"python": "python", "pytorch": "torch", "pytorch-gpu": "torch", "torch": "torch"}


def with_environment(fields: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    """The fields with these three checked, and each of `packages` that is in conda's syntax put where it belongs."""
    packages: list[str] = []
    specs = list(fields.get("conda_packages", ()))
    channels = [_channel(text.strip(), "channels") for text in fields.get("channels", ())]
    installer = fields.get("installer", "conda" if specs or channels else "pip").strip().lower()
    if installer == "pip" and (specs or channels):
        field = "conda_packages" if specs else "channels"
        raise InputError(f"`{field}` needs `installer: conda`, not pip.", field=field)
    for text in fields.get("packages", ()):
        spec = re.fullmatch(_SPEC, text.strip(), re.ASCII) if installer == "conda" else None
        if not spec or not (spec["channel"] or re.match(r" *=[^=]", spec["rest"] or "")):
            packages.append(text)
        elif (
            not spec["channel"]
            and (_follows_torch(spec["name"], catalog) or is_catalogued(normalised(spec["name"]), catalog))
            and (bare := re.fullmatch(r" *= *([0-9.]+?)(\.?\*)?", spec["rest"] or ""))
        ):
            packages.append(f"{spec['name']}=={bare[1]}.*")
        else:
            specs.append(text)
    return {
        **fields,
        "name": _name(fields["name"].strip()) if "name" in fields else None,
        "installer": installer,
        "packages": packages,
        # Plans never use the user's own channels, which is all that `nodefaults` asks.
        "channels": tuple(dict.fromkeys(channel for channel in channels if channel != "nodefaults")),
        "conda_packages": tuple(dict.fromkeys(_spec(text.strip(), catalog) for text in specs)),
    }


def conda_name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec.rpartition("::")[2], maxsplit=1)[0].lower()


def _follows_torch(name: str, catalog: Catalog) -> bool:
    name = normalised(name)
    return name in catalog.companion_packages or name in _OWN_FIELDS


def _name(text: str) -> str:
    if not re.fullmatch(_NAME, text, re.ASCII):
        raise InputError(
            f"{shown(text)} is not a name for an environment. Use up to 64 letters, digits, `-`, `_` and `.`, "
            "with a letter or digit at each end.",
            field="name",
        )
    if re.fullmatch(_RESERVED, text, re.IGNORECASE):
        raise InputError(f"The name {shown(text)} is reserved by conda or Windows.", field="name")
    return text


def _channel(text: str, field: str) -> str:
    if without_credentials(text) != text:
        raise InputError(
            "A channel's address holds credentials, which must not end up in a file. Keep them in conda's settings.",
            field=field,
        )
    if len(text) > MAX_LENGTH or not re.fullmatch(_CHANNEL, text, re.ASCII):
        raise InputError(
            f"{shown(text)} is not a channel. Write a name such as `bioconda`, or an http(s) address.",
            field=field,
        )
    return text.rstrip("/")


def _spec(text: str, catalog: Catalog) -> str:
    field = "conda_packages"
    if "::" in text:
        _channel(text.rpartition("::")[0], field)
    spec = re.fullmatch(_SPEC, text, re.ASCII) if len(text) <= MAX_LENGTH else None
    if not spec or spec["name"].endswith((".conda", ".tar.bz2")) or re.search(r"[=<>!~,|]$", text):
        raise InputError(
            f"{shown(text)} is not a conda package. Write it as `ffmpeg`, `ffmpeg=6.1`, `ffmpeg>=6` or "
            "`bioconda::samtools`.",
            field=field,
        )
    name = spec["name"].lower()
    if name in _OWN_FIELDS:
        raise InputError(f"Give {name}'s version in `{_OWN_FIELDS[name]}`, not in `{field}`.", field=field)
    if _follows_torch(name, catalog):
        raise InputError(
            f"Give {name} in `packages`, with no channel or build, so that it is matched to torch.",
            field=field,
        )
    return text
