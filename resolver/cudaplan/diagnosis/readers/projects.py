"""Requirements files, environment.yml and pyproject.toml: what they would install on the machine in question."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from packaging.specifiers import SpecifierSet

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.clues import Clues, Place
from cudaplan.diagnosis.document import CleanDocument
from cudaplan.diagnosis.readers.packages import judged_packages
from cudaplan.model.hardware import Machine, Os
from cudaplan.model.project import Entry, Project
from cudaplan.model.versions import Python
from cudaplan.projects import Platform, entries_for, indexes_for, variant_of

_CONDA_TORCH = ("pytorch", "pytorch-gpu", "pytorch-cpu")
_CONDA_FACTS = {
    "pytorch-cuda": "conda_cuda",
    "cudatoolkit": "conda_cuda",
    "cuda-version": "conda_cuda",
    "cuda-nvcc": "nvcc",
    "gxx_linux-64": "gcc",
    "gxx_linux-aarch64": "gcc",
}
_PACKAGES = ("numpy", "setuptools", "mkl", "tensorboard", "triton-windows")

Facts = dict[str, str]


def read_project(
    document: CleanDocument, project: Project, clues: Clues, python: Python | None, catalog: Catalog
) -> None:
    """Run it after the other readers: the platform that markers are evaluated for may stand in any input."""

    def place_of(entry: Entry) -> Place:
        return Place(document, *document.line_span(entry.place.line))

    for entry in project.python:
        if pinned := re.match(r"3\.\d+", _pin(entry.allowed)):
            clues.add({"python": pinned[0]}, "command", place_of(entry))
    if python is None:
        with suppress(ValueError):
            python = Python.parse(clues.value("python") or "")
    os, machine = clues.value("os") or "linux", clues.value("machine") or "x86_64"
    platform = Platform(cast(Os, os), cast(Machine, machine), python)
    entries = entries_for(project, platform)
    torch = _torch(project, entries, platform)
    for entry in entries:
        for facts in _of_package(entry, torch, catalog):
            clues.add(facts, "listing", place_of(entry))
    if torch:
        for facts in _of_torch(project, torch, entries, platform):
            clues.add(facts, "listing", place_of(torch))


def _pin(allowed: SpecifierSet | None) -> str:
    """The version or the series that `==` names; empty for a range."""
    pins = (bound.version.removesuffix(".*") for bound in allowed or () if bound.operator in ("==", "==="))
    return max(pins, key=len, default="")


def _torch(project: Project, entries: list[Entry], platform: Platform) -> Entry | None:
    """The entry to judge. pip installs after conda; of extras that offer a choice, a CUDA one counts."""
    named = [e for e in entries if e.name in (_CONDA_TORCH if e.syntax == "conda" else ("torch",))]
    return min(
        named,
        key=lambda entry: (
            entry.syntax == "conda",
            entry.group == "build",
            bool(entry.group) and _variant(project, entry, platform) in ("cpu", "rocm", "xpu"),
            not _pin(entry.allowed),
            bool(entry.group),
        ),
        default=None,
    )


def _variant(project: Project, entry: Entry, platform: Platform) -> str | None:
    if local := re.search(r"\+(cu\d+|cpu|rocm|xpu)", _pin(entry.allowed)):
        return local[1]
    addresses = [entry.url] if entry.url else [index.url for index in indexes_for(project, entry, platform)]
    variants = list(filter(None, map(variant_of, addresses)))
    # Beside a CUDA index, the others serve other machines.
    return next((variant for variant in variants if variant.startswith("cu")), next(iter(variants), None))


def _of_torch(project: Project, torch: Entry, entries: list[Entry], platform: Platform) -> Iterator[Facts]:
    allowed = SpecifierSet()
    for entry in entries:
        if (entry.name, entry.syntax) == (torch.name, torch.syntax) and entry.group in ("", torch.group):
            allowed &= entry.allowed or SpecifierSet()
    facts = {"source": "conda" if torch.syntax == "conda" else "pypi", "installs": "yes"}
    if release := re.match(r"(\d\.\d\d?(?:\.\d\d?)?)(?:(\.dev)|(a0))?", _pin(torch.allowed)):
        facts["torch"] = release[1]
        facts |= {"nightly": release[2]} if release[2] else {"custom": release[3]} if release[3] else {}
    elif torch.url:
        # It is built from source, or comes from a file whose name tells nothing.
        return
    else:
        facts["range"] = str(allowed) or ">=1"
    if torch.syntax == "conda":
        channels = (
            [torch.channel] if torch.channel else [i.url for i in indexes_for(project, torch, platform)]
        )
        if any(channel.rstrip("/").rpartition("/")[2] == "pytorch" for channel in channels):
            yield {"channel": "pytorch-channel"}
        yield facts | _of_build_string(torch)
        return
    variant = _variant(project, torch, platform)
    if variant in ("rocm", "xpu"):
        facts["foreign"] = variant
    elif variant == "all":
        yield {"other_index": variant}
    elif variant:
        facts["index" if "+" not in _pin(torch.allowed) else "cpu" if variant == "cpu" else "cuda"] = variant
    yield facts


def _of_build_string(torch: Entry) -> Facts:
    build = torch.build or ""
    cuda = re.search(r"cuda(1\d\.\d|[89]\.\d|1\d\d)", build)
    facts = {"cuda": cuda[1]} if cuda else {"cpu": "cpu"} if "cpu" in f"{torch.name} {build}" else {}
    if re.match(r"cuda1\d\d|cpu_", build):
        facts["forge_build"] = build
    elif facts and re.match(r"\*|py[\d.]+_", build):
        facts["channel_build"] = build
    return facts


def _of_package(entry: Entry, torch: Entry | None, catalog: Catalog) -> Iterator[Facts]:
    if entry.name in _PACKAGES or (entry.name in judged_packages(catalog) and not entry.constraint):
        facts = {"package": entry.name, "package_version": str(entry.allowed or "")}
        yield facts | ({"package_conda": "yes"} if entry.syntax == "conda" else {})
    if entry.syntax != "conda":
        return
    fact, version = _CONDA_FACTS.get(entry.name), _pin(entry.allowed)
    # A wheel brings its own CUDA, whatever conda installs beside it.
    is_moot = torch is not None and torch.syntax != "conda"
    if fact == "gcc":
        yield {"os": "linux"} | ({fact: version} if re.fullmatch(r"[\d.]+", version) else {})
    elif fact and (cuda := re.match(r"(?:[89]|1\d)\.\d(?!\d)", version)) and not (is_moot and fact != "nvcc"):
        yield {fact: cuda[0]}
    elif not is_moot and (entry.name == "cpuonly" or (entry.name, entry.build) == ("pytorch-mutex", "cpu")):
        yield {"conda_cuda": "cpu"}
