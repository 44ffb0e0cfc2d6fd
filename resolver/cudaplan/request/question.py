"""Turn a request, which is text, into a question, which is checked and typed."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, nearest, shown
from cudaplan.model.answer import Finding, ProjectText, Request, Way
from cudaplan.model.hardware import Gpu, Machine, Os
from cudaplan.model.stack import ALWAYS_NEEDED, WAYS, Component, Stack
from cudaplan.model.versions import Driver, Python, parse_cuda
from cudaplan.request.environment import with_environment
from cudaplan.request.names import find_gpu
from cudaplan.request.packages import Package, components, read_package
from cudaplan.request.query import read_query

MAX_LIST_LENGTH = 256
MAX_VALUE_LENGTH = 100
FIELDS = vars(Request())

Value = TypeVar("Value")


class Question(NamedTuple):
    stack: Stack
    """All that is given; the build is still to be chosen."""
    torch: SpecifierSet | None
    cuda: SpecifierSet | None
    installer: Literal["pip", "conda"]
    sources: tuple[str, ...]
    packages: tuple[Package, ...]
    extension_packages: tuple[Package, ...]
    oldest: bool
    understood: Request
    cpu_only: bool = False
    """Whether torch was asked for as `+cpu`."""
    findings: tuple[Finding, ...] = ()
    """About the files of `project`, whose contents are by now in the other fields."""
    implied: frozenset[str] = frozenset()
    """Which of `cuda`, `machine` and `nvcc` have a value although the request's field for it is empty."""


def make_request(fields: Mapping[str, Any]) -> Request:
    """A request from loosely typed fields: unknown names and wrong types are refused."""
    values = {}
    for name, value in fields.items():
        if name not in FIELDS:
            raise InputError(
                f"{shown(name)} is not a field of a request.", field=name, candidates=nearest(name, FIELDS)
            )
        if value is None:
            continue
        if name == "project":
            value = _project_files(value)
        elif isinstance(FIELDS[name], tuple):
            value = (value,) if isinstance(value, str) else value
            if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
                raise InputError(f"`{name}` must be a list of strings.", field=name)
            value = tuple(value)
        elif isinstance(FIELDS[name], bool):
            if not isinstance(value, bool):
                raise InputError(f"`{name}` must be true or false.", field=name)
        elif not isinstance(value, str):
            raise InputError(
                f'`{name}` must be a string such as "1.10": as a number, 1.10 is 1.1.', field=name
            )
        values[name] = value
    return Request(**values)


def _project_files(value: Any) -> tuple[ProjectText, ...]:
    files = (
        [vars(it) if isinstance(it, ProjectText) else it for it in value]
        if isinstance(value, list | tuple)
        else [None]
    )
    for file in files:
        is_file = isinstance(file, Mapping) and {"text"} <= file.keys() <= {"name", "text"}
        if not is_file or not all(isinstance(part, str) for part in file.values()):
            raise InputError(
                "`project` must be a list of files, each with a `name` and a `text`.", field="project"
            )
    return tuple(ProjectText(**file) for file in files)


def understand(request: Request, catalog: Catalog, default_sources: Sequence[str] = ()) -> Question:
    given = {name: value for name, value in vars(request).items() if value}
    in_query = read_query(request.query, catalog) if request.query else {}
    fields = in_query | given | _added_up(in_query, given)
    findings: tuple[Finding, ...] = ()
    if request.project:
        # The parsers take longer to import than a plain request takes to answer.
        from cudaplan.projects import Platform
        from cudaplan.request.project import with_project

        host = understand(
            replace(request, project=(), torch=None, installer="conda"), catalog, default_sources
        ).stack
        platform = Platform(host.os or "linux", host.machine or "x86_64", host.python)
        fields, findings = with_project(fields, platform, catalog, default_sources)
    for name, value in fields.items():
        if isinstance(value, tuple | list) and len(value) > MAX_LIST_LENGTH:
            hint = " With the project's own, they are too many: `cudaplan port` takes such files." * bool(
                request.project
            )
            raise InputError(f"`{name}` has over {MAX_LIST_LENGTH} entries.{hint}", field=name)
    fields = with_environment(fields, catalog)

    gpus = tuple(dict.fromkeys(find_gpu(name, catalog) for name in fields.get("gpus", ())))
    torch, local = _parsed(fields, "torch", _torch) or (None, "")
    cuda = _cuda_of(
        fields,
        local,
        explicit_only="cuda" in given and "torch" not in given,
        local_wins="torch" in given and "cuda" not in given,
    )
    installer = _choice(fields.get("installer", "pip"), "installer", ("pip", "conda"))
    packages = tuple(dict.fromkeys(read_package(text, "packages") for text in fields.get("packages", ())))
    built = tuple(
        dict.fromkeys(read_package(t, "extension_packages") for t in fields.get("extension_packages", ()))
    )
    asked = [*components(packages, built, catalog)]
    needs = ALWAYS_NEEDED.union(_choice(need, "needs", WAYS) for need in fields.get("needs", ()))
    needs = needs | {"extensions"} if any(component.recipe for component in asked) else needs
    no_torch = local == "none" or (
        "packages" in in_query
        and "torch" not in fields
        and "torch" not in (request.query or "").lower()
        and needs == ALWAYS_NEEDED
        and _need_no_torch(asked, catalog)
    )
    if no_torch:
        _check_without_torch(fields, needs, asked)
    stack = Stack(
        gpus=gpus,
        os=_choice(fields.get("os", "linux"), "os", get_args(Os)),
        machine=machine_for(fields.get("machine"), gpus),
        driver=_parsed(fields, "driver", Driver.parse),
        glibc=_parsed(fields, "glibc", _glibc),
        python=_parsed(fields, "python", Python.parse),
        nvcc=_parsed(fields, "nvcc", parse_cuda),
        needs=frozenset(["eager"]) if no_torch else needs,
        uses_torch=not no_torch,
        cuda_range=cuda if no_torch else None,
        as_of=_parsed(fields, "as_of", _date),
    ).adding(*asked)
    cpu_only = local == "cpu"
    sources = _sources(tuple(fields.get("sources") or default_sources), installer, catalog)
    prefer = _choice(fields.get("prefer", "newest"), "prefer", ("newest", "oldest"))
    understood = Request(
        gpus=tuple(gpu.name for gpu in gpus),
        torch="none" if no_torch else f"{torch}+cpu" if cpu_only else _text(torch),
        cuda=_text(cuda) and str(cuda).removeprefix("==").removesuffix(".*"),
        nvcc=_text(stack.nvcc),
        driver=_text(stack.driver),
        python=_text(stack.python),
        glibc=_text(stack.glibc),
        os=stack.os,
        machine=stack.machine,
        installer=installer,
        sources=sources,
        needs=tuple(way for way in WAYS if way in stack.needs),
        packages=tuple(package.text for package in packages),
        extension_packages=tuple(package.text for package in built),
        prefer=prefer,
        allow_limited=request.allow_limited,
        as_of=stack.as_of,
        name=fields["name"],
        channels=fields["channels"],
        conda_packages=fields["conda_packages"],
    )
    implied = {"cuda": local.startswith("cu"), "machine": "machine" not in fields, "nvcc": "nvcc" in in_query}
    return Question(
        stack,
        torch,
        cuda,
        installer,
        sources,
        packages,
        built,
        prefer == "oldest",
        understood,
        cpu_only,
        findings,
        frozenset(name for name, holds in implied.items() if holds),
    )


def _added_up(in_query: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Needs and packages of the query add to the fields'. For a package in both, the field wins."""
    both = {
        name: (*in_query[name], *given[name])
        for name in ("needs", "packages")
        if name in in_query and name in given
    }
    if "packages" in both and len(given["packages"]) <= MAX_LIST_LENGTH:
        named = {read_package(text, "packages").name for text in given["packages"]}
        further = (text for text in in_query["packages"] if read_package(text, "packages").name not in named)
        both["packages"] = (*further, *given["packages"])
    return both


def _need_no_torch(asked: Sequence[Component], catalog: Catalog) -> bool:
    return all(one.name in catalog.package and not catalog.package[one.name].needs_torch for one in asked)


def _check_without_torch(
    fields: Mapping[str, Any], needs: frozenset[Way], asked: Sequence[Component]
) -> None:
    if not asked:
        raise InputError(
            "With no torch there is nothing to plan: name a GPU package, such as jax.", field="packages"
        )
    if needs != ALWAYS_NEEDED and (
        fields.get("extension_packages") or {"extensions", "compile"} & {*fields.get("needs", ())}
    ):
        raise InputError("Extensions and torch.compile need a torch, and `torch` is none.", field="torch")


def _date(text: str) -> str:
    from datetime import date

    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"{shown(text)} is not a date such as 2024-06-30") from None


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _parsed(fields: Mapping[str, Any], name: str, parse: Callable[[str], Value]) -> Value | None:
    if name not in fields:
        return None
    if len(fields[name]) > MAX_VALUE_LENGTH:
        raise InputError(f"`{name}` is over {MAX_VALUE_LENGTH} characters.", field=name)
    try:
        return parse(fields[name].strip())
    except ValueError as error:
        raise InputError(f"{name}: {error}.", field=name) from None


def _choice(text: str, name: str, options: Sequence[str]) -> Any:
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
def _torch(text: str) -> tuple[SpecifierSet | None, str]:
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


def _cuda_of(
    fields: Mapping[str, Any], local: str, explicit_only: bool, local_wins: bool
) -> SpecifierSet | None:
    """The CUDA asked for, by `cuda` or by torch's local version; an explicit field wins over the query."""
    cuda = _parsed(fields, "cuda", _cuda)
    implied = _parsed({"torch": local}, "torch", parse_cuda) if local.startswith("cu") else None
    if implied is None or explicit_only:
        return cuda
    if cuda and implied not in cuda and not local_wins:
        raise InputError(
            f"torch's +{local} means CUDA {implied}, but `cuda` is {fields['cuda']}.", field="cuda"
        )
    return _cuda(str(implied))


def _glibc(text: str) -> Version:
    if not re.fullmatch(r"2\.[0-9]{1,2}", text):
        raise ValueError(f"{shown(text)} is not a glibc version such as 2.28")
    return Version(text)


def machine_for(text: str | None, gpus: tuple[Gpu, ...]) -> Machine:
    spelled = text and {"arm64": "aarch64", "amd64": "x86_64"}.get(text.lower(), text)
    machine: Machine | None = _choice(spelled, "machine", get_args(Machine)) if spelled else None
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
def _sources(asked: tuple[str, ...], installer: str, catalog: Catalog) -> tuple[str, ...]:
    names = [_choice(name, "sources", list(catalog.source)) for name in asked] or catalog.source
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
