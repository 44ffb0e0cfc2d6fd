"""List the files on a simple package index, on a page of links, or in a folder."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import ACCEPT_JSON_PREFERRED, ProjectPage

from cudaplan.model.hardware import Machine, Os
from cudaplan.model.versions import Python, normalised
from cudaplan_service.harvest.measurements import PublishedFile
from cudaplan_service.harvest.transport import MissingError, RefusedError, Transport, public

_PLATFORMS: dict[str, tuple[Os, Machine]] = {
    r"(many)?linux\w*_x86_64": ("linux", "x86_64"),
    r"(many)?linux\w*_aarch64": ("linux", "aarch64"),
    r"win_amd64": ("windows", "x86_64"),
    "any": ("linux", "x86_64"),
}
_NAMED_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


@dataclass(frozen=True, kw_only=True)
class WheelFile:
    package: PublishedFile
    version: Version
    rebuild: int
    os: Os
    machine: Machine
    platform_tag: str
    python: Python | None
    """Unset for a wheel that serves several."""
    oldest_python: Python | None
    """Set for a wheel built on Python's stable ABI, or tagged as in `py39-none`."""
    requires_python: SpecifierSet
    folder: str
    """On an index with a folder for each CUDA, this wheel's."""

    @property
    def is_pure(self) -> bool:
        """It is for every platform, not only for `os` and `machine`."""
        return self.platform_tag == "any"

    def serves(self, python: Python) -> bool:
        if self.python:
            return python == self.python
        if self.oldest_python and (python.free_threaded or python < self.oldest_python):
            return False
        return self.requires_python.contains(f"{python.number}.99")

    @property
    def glibc(self) -> Version | None:
        """The oldest on which pip takes it."""
        floors = [
            f"{match[1]}.{match[2]}"
            if (match := re.match(r"manylinux_(\d+)_(\d+)", tag))
            else _NAMED_MANYLINUX.get(tag.partition("_")[0])
            for tag in self.platform_tag.split(".")
        ]
        return min((Version(floor) for floor in floors if floor), default=None)

    @property
    def preference(self) -> tuple[object, ...]:
        """Of the wheels of one build, the highest is the one to measure."""
        python = self.python or Python(0, 0)
        return (not python.free_threaded, python, self.rebuild, self.package.filename)


def list_wheels(transport: Transport, address: str, project: str) -> list[WheelFile]:
    """The project's wheels for Linux and Windows; none where it is not there."""
    try:
        files = list_files(transport, address, project)
    except MissingError:
        return []
    except RefusedError:
        # An index on S3 answers 403 for what it lacks.
        if project == "torch":
            raise
        return []
    return [wheel for wheel in map(parse_wheel, files) if wheel and not wheel.is_pure]


def list_files(transport: Transport, address: str, project: str) -> list[PublishedFile]:
    """The project's files on an index or in a folder, without the yanked ones."""
    if address.startswith("file:"):
        return _in_folder(_path(address), project)
    return _on_page(transport, f"{address.rstrip('/')}/{project}/", project)


def list_links(transport: Transport, address: str, project: str) -> list[PublishedFile]:
    """The project's files among the links of one page, or in a folder, as pip's --find-links reads them."""
    if not address.startswith("file:"):
        return _on_page(transport, address, project)
    if _path(address).is_dir():
        return _in_folder(_path(address), project)
    with transport.open(address) as file:
        return _linked(ProjectPage.from_html(project, file.read(), base_url=address), project)


def _path(address: str) -> Path:
    return Path(url2pathname(urlsplit(address).path))


def _on_page(transport: Transport, url: str, project: str) -> list[PublishedFile]:
    try:
        return _linked(
            ProjectPage.from_response(transport.page(url, ACCEPT_JSON_PREFERRED), project), project
        )
    except ValueError:
        raise RefusedError(f"{public(url)} is not a page of links to packages") from None


def _linked(page: ProjectPage, project: str) -> list[PublishedFile]:
    files = (
        PublishedFile(
            project=project,
            # As pip does: on a release page, a link's text is often not the file's name.
            filename=file_name_in(link.url),
            url=link.url,
            sha256=link.digests.get("sha256", ""),
            released=link.upload_time.date().isoformat() if link.upload_time else "",
            requires_python=link.requires_python or "",
        )
        for link in page.packages
        if not link.is_yanked
    )
    return list(dict.fromkeys(files))


def file_name_in(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def _in_folder(root: Path, project: str) -> list[PublishedFile]:
    files = []
    for path in sorted(root.glob("**/*.whl")):
        if normalised(path.name.partition("-")[0]) == project:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            files.append(PublishedFile(project=project, filename=path.name, url=path.as_uri(), sha256=digest))
    return files


def parse_wheel(package: PublishedFile) -> WheelFile | None:
    """None for a file that is not the project's wheel for CPython on Linux or Windows."""
    try:
        name, version, rebuild, _ = parse_wheel_filename(package.filename)
    except InvalidWheelFilename:
        return None
    *_, interpreter, abi, platform_tag = package.filename.removesuffix(".whl").split("-")
    first = platform_tag.partition(".")[0]
    platform = next((place for tag, place in _PLATFORMS.items() if re.fullmatch(tag, first)), None)
    cpython = re.fullmatch(r"cp([23])([0-9]{1,2})", interpreter)
    if name != package.project or not platform or not (cpython or "py3" in interpreter):
        return None
    python = Python(int(cpython[1]), int(cpython[2]), abi.endswith("t")) if cpython else None
    floor = Python(3, int(interpreter[3:])) if re.fullmatch(r"py3[0-9]{1,2}", interpreter) else None
    try:
        requires = SpecifierSet(package.requires_python)
    except InvalidSpecifier:
        requires = SpecifierSet()
    folder = re.search(r"/(cu[0-9]{2,3}\w*)/[^/]*$", unquote(urlsplit(package.url).path))
    return WheelFile(
        package=package,
        version=version,
        rebuild=rebuild[0] if rebuild else 0,
        os=platform[0],
        machine=platform[1],
        platform_tag=platform_tag,
        python=None if abi.startswith("abi3") else python,
        oldest_python=python if abi.startswith("abi3") else floor,
        requires_python=requires,
        folder=folder[1] if folder else "",
    )
