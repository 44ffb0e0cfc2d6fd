"""Read the value of each field of a request."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, shown
from cudaplan.model.hardware import Gpu, Machine
from cudaplan.model.versions import parse_cuda

MAX_VALUE_LENGTH = 100

Value = TypeVar("Value")


def parsed(fields: Mapping[str, Any], name: str, parse: Callable[[str], Value]) -> Value | None:
    if name not in fields:
        return None
    if len(fields[name]) > MAX_VALUE_LENGTH:
        raise InputError(f"`{name}` is over {MAX_VALUE_LENGTH} characters.", field=name)
    try:
        return parse(fields[name].strip())
    except ValueError as error:
        raise InputError(f"{name}: {error}.", field=name) from None


def one_of(text: str, name: str, options: Sequence[str]) -> Any:
    if text.strip().lower() not in options:
        raise InputError(f"{shown(text)} is not a value of `{name}`.", field=name, candidates=options)
    return text.strip().lower()


def _range(text: str) -> SpecifierSet | None:
    try:
        specifier = SpecifierSet(text)
    except InvalidSpecifier:
        return None
    plain = all(re.fullmatch(r"[0-9][0-9a-z.]*(\.\*)?", bound.version) for bound in specifier)
    return specifier if plain and len(specifier) else None


@lru_cache(maxsize=1024)
def read_torch(text: str) -> tuple[SpecifierSet | None, str]:
    """The releases meant, and the local version or `none`. A `+` that came through a URL is a space."""
    if text.lower() == "latest":
        return None, ""
    if text.lower() == "none":
        return None, "none"
    spelled = re.fullmatch(r"(.+?)(?:[+ ](cpu|cu[0-9]{2,3}))?", text.lower())
    version, local = (spelled[1], spelled[2] or "") if spelled else ("", "")
    if loose := re.fullmatch(r"=?v?([0-9]{1,2}(?:\.[0-9]{1,2})?)(?:\.[x*])?", version):
        version = f"=={loose[1]}.*"
    elif exact := re.fullmatch(r"(?:=|===)?v?([0-9]+\.[0-9]+\.[0-9][0-9a-z.]*)", version):
        version = f"=={exact[1]}"
    if specifier := _range(version):
        return specifier, local
    raise ValueError(
        f"{shown(text)} is not a version such as 1.7, 1.7.1 or 1.7.1+cu110, or a range such as >=2.1,<2.5"
    )


@lru_cache(maxsize=256)
def _cuda(text: str) -> SpecifierSet:
    if major := re.fullmatch(r"([89]|1[0-9])(?:\.[x*])?", text):
        return SpecifierSet(f"=={major[1]}.*")
    return _range(text) or SpecifierSet(f"=={parse_cuda(text)}")


def cuda_of(
    fields: Mapping[str, Any], local: str, explicit_only: bool, local_wins: bool
) -> SpecifierSet | None:
    """The CUDA asked for, by `cuda` or by torch's local version; an explicit field wins over the query."""
    cuda = parsed(fields, "cuda", _cuda)
    implied = parsed({"torch": local}, "torch", parse_cuda) if local.startswith("cu") else None
    if implied is None or explicit_only:
        return cuda
    if cuda and implied not in cuda and not local_wins:
        raise InputError(
            f"torch's +{local} means CUDA {implied}, but `cuda` is {fields['cuda']}.", field="cuda"
        )
    return _cuda(str(implied))


def read_glibc(text: str) -> Version:
    if not re.fullmatch(r"2\.[0-9]{1,2}", text):
        raise ValueError(f"{shown(text)} is not a glibc version such as 2.28")
    return Version(text)


def machine_for(text: str | None, gpus: tuple[Gpu, ...]) -> Machine:
    spelled = text and {"arm64": "aarch64", "amd64": "x86_64"}.get(text.lower(), text)
    machine: Machine | None = one_of(spelled, "machine", get_args(Machine)) if spelled else None
    cause = "`machine`"
    for gpu in gpus:
        if gpu.machine and machine and gpu.machine != machine:
            raise InputError(
                f"{gpu.name} comes only with {gpu.machine}, but {cause} means {machine}. "
                "One environment serves one kind of processor.",
                field="machine",
            )
        if gpu.machine and not machine:
            machine, cause = gpu.machine, gpu.name
    return machine or "x86_64"


@lru_cache(maxsize=64)
def usable_sources(asked: tuple[str, ...], installer: str, catalog: Catalog) -> tuple[str, ...]:
    names = [one_of(name, "sources", list(catalog.source)) for name in asked] or catalog.source
    usable = tuple(
        n
        for n in catalog.source
        if n in names and (installer == "conda" or catalog.source[n].kind == "wheel")
    )
    if not usable:
        raise InputError(
            f"pip cannot install from {', '.join(names)}: use `installer: conda`.", field="sources"
        )
    return usable


def read_date(text: str) -> str:
    from datetime import date

    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"{shown(text)} is not a date such as 2024-06-30") from None
