"""The further packages of a request. They end up in scripts, so only plain requirements pass."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from cudaplan.errors import InputError, shown

MAX_LENGTH = 300
_PLAIN = r"[A-Za-z0-9][\w.\-\[\], ]*(?:[<>=!~][\w.*+<>=!~, -]*|@ *(?:git\+)?https?://[\w./:@#=+~-]+)?"


class Package(NamedTuple):
    name: str
    """Normalised."""
    text: str
    """PEP 508."""
    specifier: SpecifierSet
    plain: bool
    """It has no extras and no URL, so conda can take it too."""


def read_package(text: str, field: str) -> Package:
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    form = "Write a name, with extras and versions if need be (`timm>=1.0`), or `name @ git+https://…`."
    if re.search(r"://[^/]*@", text):
        raise InputError("A package's URL holds credentials, which must not end up in a file.", field=field)
    if len(text) > MAX_LENGTH or not re.fullmatch(_PLAIN, text.strip(" "), re.ASCII):
        raise InputError(f"{shown(text)} is not a package requirement. {form}", field=field)
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{shown(text)} is not a package requirement: {cause}. {form}", field=field
        ) from None
    name = canonicalize_name(requirement.name)
    if name in ("torch", "pytorch"):
        raise InputError(f"Give torch's version in `torch`, not in `{field}`.", field=field)
    if name.endswith(("-whl", "-zip", "-tar-gz", "-tgz", "-tar-bz2", "-tar", "-conda")):
        raise InputError(f"{shown(text)} would be read as a file. {form}", field=field)
    return Package(
        name, str(requirement), requirement.specifier, not requirement.url and not requirement.extras
    )


def specifiers(packages: Iterable[Package]) -> dict[str, SpecifierSet]:
    """The versions that all these requirements allow, by name."""
    allowed: dict[str, SpecifierSet] = {}
    for package in packages:
        allowed[package.name] = allowed.get(package.name, SpecifierSet()) & package.specifier
    return allowed
