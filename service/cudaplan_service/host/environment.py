"""What a Python environment holds, read from its files. Nothing in it is imported."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudaplan.binaries import BinaryError, read_library
from cudaplan.binaries.artifacts import artifact_of
from cudaplan.binaries.library import is_torch_library
from cudaplan.binaries.version_file import read_version_file
from cudaplan.errors import InputError, shown
from cudaplan.model.artifact import Artifact
from cudaplan.model.versions import Python
from cudaplan_service.host.packages import InstalledPackage, installed_packages, read_text
from cudaplan_service.host.toolchain import output_of

_SITES = ("lib/python3*/site-packages", "Lib/site-packages", "lib/python3*/dist-packages")


@dataclass(frozen=True, kw_only=True)
class Environment:
    prefix: Path
    python: Python | None
    torch: Artifact | None
    packages: dict[str, InstalledPackage]
    facts: tuple[dict[str, str], ...]
    """Of its Python and torch, as `diagnose` names them."""
    unreadable: tuple[str, ...]


def find_environment(given: Path | None) -> Environment:
    prefix = _prefix(given)
    sites = _sites(prefix, ambient=given is None)
    if given and not sites:
        raise InputError(
            f"{shown(str(given), 300)} is not a Python environment: it has no site-packages.", field="env"
        )
    folder = next((site / "torch" for site in sites if (site / "torch" / "version.py").is_file()), None)
    python, unreadable = _python(sites), list[str]()
    facts = [*([{"python": str(python)}] if python else []), *_package_facts(prefix, sites)]
    torch = None
    if folder:
        torch, stated = _torch(folder, prefix, unreadable)
        facts.append(stated)
    return Environment(
        prefix=prefix,
        python=python,
        torch=torch,
        packages=installed_packages(sites),
        facts=tuple(facts),
        unreadable=tuple(unreadable),
    )


def _prefix(given: Path | None) -> Path:
    if given and not given.exists():
        raise InputError(f"{shown(str(given), 300)} does not exist.", field="env")
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    # Not resolved: a virtual environment's python is a link to the one that it was made from.
    path = Path(os.path.abspath(given or active or _prefix_on_path()))
    if path.is_file():
        return path.parent.parent if path.parent.name in ("bin", "Scripts") else path.parent
    return path


def _prefix_on_path() -> str:
    """The python on PATH is asked, since it may be only a shim, as pyenv's is."""
    python = shutil.which("python") or shutil.which("python3")
    printed = output_of(python, "-I", "-c", "import sys; print(sys.prefix)").strip()
    return printed if os.path.isdir(printed) else sys.prefix


def _sites(prefix: Path, ambient: bool) -> list[Path]:
    """The folders that its Python would import from, in that order."""
    if prefix.name in ("site-packages", "dist-packages"):
        return [prefix]
    # conda links python3.1 to python3.10.
    sites = [
        site for pattern in _SITES for site in sorted(prefix.glob(pattern)) if not site.parent.is_symlink()
    ]
    config = read_text(prefix / "pyvenv.cfg")
    if re.search(r"(?im)^include-system-site-packages *= *true", config):
        home = re.search(r"(?m)^home *= *(.+)", config)
        base = Path(home[1].strip()) if home else prefix
        base = base.parent if base.name == "bin" else base
        sites += [site for pattern in _SITES for site in base.glob(pattern)]
        sites += base.glob("local/lib/python3*/dist-packages")
    elif ambient and not config:
        sites = [*prefix.glob("local/lib/python3*/dist-packages"), *sites]
        # Outside a virtual environment, what `pip install --user` put there hides the environment's own.
        users = (Path.home() / ".local/lib" / site.parent.name / "site-packages" for site in sites)
        sites = [*filter(Path.is_dir, users), *sites]
    return list(dict.fromkeys(sites))


def _python(sites: list[Path]) -> Python | None:
    for site in sites[:1]:
        config = read_text(site.parent.parent / "pyvenv.cfg")
        match = re.fullmatch(r"python3\.(\d+)(t?)", site.parent.name)
        if match := match or re.search(r"(?m)^version(?:_info)? *= *3\.(\d+)()", config):
            return Python(3, int(match[1]), bool(match[2]))
    return None


def _package_facts(prefix: Path, sites: list[Path]) -> Iterator[dict[str, str]]:
    names = [path.name.removesuffix(".dist-info") for site in sites for path in site.glob("*.dist-info")]
    names += [path.name.rpartition("-")[0] for path in prefix.glob("conda-meta/*.json")]
    for text in names:
        name, _, version = text.lower().replace("_", "-").rpartition("-")
        if name in ("numpy", "setuptools", "mkl", "torchvision", "torchaudio", "triton-windows") and (
            release := re.match(r"\d+(?:\.\d+){0,2}", version)
        ):
            yield {"package": name, "package_version": release[0]}


def _torch(folder: Path, prefix: Path, unreadable: list[str]) -> tuple[Artifact, dict[str, str]]:
    stated = read_version_file(read_text(folder / "version.py"))
    if not stated.release:
        raise InputError(
            f"{shown(str(folder / 'version.py'), 300)} does not give torch's version.", field="env"
        )
    # conda and Debian keep its libraries outside its folder.
    paths = [
        *folder.glob("lib/*"),
        *(folder.parents[3].glob("lib/libtorch*") if len(folder.parents) > 3 else ()),
    ]
    libraries = []
    for path in {
        path.resolve(): path for path in paths if is_torch_library(str(path)) and path.is_file()
    }.values():
        try:
            libraries.append(read_library(path))
        except BinaryError as error:
            unreadable.append(str(error))
    targets = artifact_of("torch", libraries).targets or None
    torch = Artifact("torch", stated.release, cuda=stated.cuda, cpu_only=not stated.cuda, targets=targets)
    facts = {"torch": str(stated.release), "source": "pypi"} | (
        {"custom": "yes"} if stated.prerelease else {}
    )
    for record in prefix.glob(f"conda-meta/pytorch-{stated.release}-*.json"):
        is_forge = "conda-forge" in read_text(record) or not record.name.rpartition("-")[2].startswith("py")
        facts |= {"source": "conda", "forge_build" if is_forge else "channel_build": "yes"}
    if stated.rocm:
        return torch, facts | {"foreign": "rocm"}
    facts |= {"cuda": str(stated.cuda)} if stated.cuda else {"cpu": "yes"}
    return torch, facts | ({"targets": " ".join(map(str, targets))} if targets else {})
