"""What a Python environment holds, read from its files. Nothing in it is imported."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from cudaplan.binaries import BinaryError, Library, read_library
from cudaplan.binaries.archives import is_library
from cudaplan.binaries.artifacts import artifact_of, by_package
from cudaplan.binaries.library import is_torch_library
from cudaplan.binaries.main_library import general_libraries
from cudaplan.binaries.version_file import read_version_file
from cudaplan.errors import InputError, shown
from cudaplan.text import decode
from cudaplan_service.host.toolchain import output_of

_SITES = ("lib/python3*/site-packages", "Lib/site-packages", "lib/python3*/dist-packages")
_MOST_FILES_IN_A_PROJECT = 200_000


@dataclass(frozen=True, kw_only=True)
class Environment:
    prefix: Path
    has_torch: bool
    facts: tuple[dict[str, str], ...]
    unreadable: tuple[str, ...]
    without_kernels: tuple[str, ...]
    """Extensions that hold no kernels, beside a torch that does."""


def find_environment(given: Path | None) -> Environment:
    prefix = _prefix(given)
    sites = _sites(prefix, ambient=given is None)
    if given and not sites:
        raise InputError(
            f"{shown(str(given), 300)} is not a Python environment: it has no site-packages.", field="env"
        )
    torch = next((site / "torch" for site in sites if (site / "torch" / "version.py").is_file()), None)
    facts = [*_python_facts(sites), *_package_facts(prefix, sites)]
    unreadable: list[str] = []
    without_kernels = []
    if torch:
        own = [
            *torch.glob("lib/*"),
            *(torch.parents[3].glob("lib/libtorch*") if len(torch.parents) > 3 else ()),
        ]
        parts = list(_read(filter(is_torch_library, map(str, own)), unreadable))
        facts.append(_torch_facts(torch, prefix, parts))
        for root in _roots(sites):
            read = general_libraries(_read(_libraries(root, skip=torch), unreadable))
            for folder, libraries in by_package(one for one in read if one.is_extension).items():
                name = _printable(os.path.relpath(folder if libraries[1:] else libraries[0].path, root))
                if targets := artifact_of(name, libraries).targets:
                    facts.append({"extension": name, "extension_targets": " ".join(map(str, targets))})
    return Environment(
        prefix=prefix,
        has_torch=bool(torch),
        facts=tuple(facts),
        unreadable=tuple(unreadable),
        without_kernels=tuple(without_kernels),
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
    config = _text(prefix / "pyvenv.cfg")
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


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return decode(file.read(1 << 20))
    return ""


def _python_facts(sites: list[Path]) -> Iterator[dict[str, str]]:
    for site in sites[:1]:
        if (match := re.fullmatch(r"python(3\.\d+t?)", site.parent.name)) or (
            match := re.search(
                r"(?m)^version(?:_info)? *= *(3\.\d+)", _text(site.parent.parent / "pyvenv.cfg")
            )
        ):
            yield {"python": match[1]}


def _package_facts(prefix: Path, sites: list[Path]) -> Iterator[dict[str, str]]:
    names = [path.name.removesuffix(".dist-info") for site in sites for path in site.glob("*.dist-info")]
    names += [path.name.rpartition("-")[0] for path in prefix.glob("conda-meta/*.json")]
    for text in names:
        name, _, version = text.lower().replace("_", "-").rpartition("-")
        if name in ("numpy", "setuptools", "mkl", "torchvision", "torchaudio", "triton-windows") and (
            release := re.match(r"\d+(?:\.\d+){0,2}", version)
        ):
            yield {"package": name, "package_version": release[0]}


def _torch_facts(torch: Path, prefix: Path, parts: list[Library]) -> dict[str, str]:
    stated = read_version_file(_text(torch / "version.py"))
    if not stated.release:
        raise InputError(
            f"{shown(str(torch / 'version.py'), 300)} does not give torch's version.", field="env"
        )
    facts = {"torch": str(stated.release), "source": "pypi"} | (
        {"custom": "yes"} if stated.prerelease else {}
    )
    for record in prefix.glob(f"conda-meta/pytorch-{stated.release}-*.json"):
        is_forge = "conda-forge" in _text(record) or not record.name.rpartition("-")[2].startswith("py")
        facts |= {"source": "conda", "forge_build" if is_forge else "channel_build": "yes"}
    if stated.rocm:
        return facts | {"foreign": "rocm"}
    facts |= {"cuda": str(stated.cuda)} if stated.cuda else {"cpu": "yes"}
    targets = artifact_of("torch", parts).targets
    return facts | ({"targets": " ".join(map(str, targets))} if targets else {})


def _roots(sites: list[Path]) -> list[Path]:
    """The site folders, and the source folders of editable installs, where `pip install -e` leaves its builds."""
    roots = list(sites)
    for site in sites:
        for link in site.glob("*.egg-link"):
            roots.append(site / _text(link).partition("\n")[0].strip())
        for origin in site.glob("*.dist-info/direct_url.json"):
            with suppress(ValueError, TypeError, KeyError):
                recorded = json.loads(_text(origin))
                if recorded["dir_info"]["editable"]:
                    roots.append(Path(url2pathname(urlsplit(recorded["url"]).path)))
    return list(dict.fromkeys(root for root in roots if root.is_dir()))


def _libraries(root: Path, skip: Path) -> Iterator[str]:
    is_project, seen = root.name not in ("site-packages", "dist-packages"), 0
    for folder, inside, names in os.walk(root):
        seen += len(names)
        if is_project and seen > _MOST_FILES_IN_A_PROJECT:
            return
        # NVIDIA's own wheels are gigabytes of libraries that know nothing of torch; `build` holds stale copies.
        passed = {"nvidia", "__pycache__", *(("build", "site-packages") if is_project else ())}
        inside[:] = sorted(
            name for name in inside if name not in passed and name[0] != "." and Path(folder, name) != skip
        )
        yield from (os.path.join(folder, name) for name in sorted(filter(is_library, names)))


def _read(paths: Iterator[str], unreadable: list[str]) -> Iterator[Library]:
    seen = set()
    for path in paths:
        real = os.path.realpath(path)
        if real not in seen and os.path.isfile(real):
            seen.add(real)
            try:
                yield read_library(path)
            except BinaryError as error:
                # A linker script is named like a library, and is none.
                unreadable += [str(error)] * ("not a library" not in error.reason)


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name)
