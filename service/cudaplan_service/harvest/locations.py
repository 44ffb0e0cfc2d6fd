"""How a plan refers to a harvested wheel, so that pip installs exactly that build.

A plan asks a source's project page for a version with a local part, such as `2.5.1+cu118`. Any other wheel
it names by its address, since PyPI has another build under the same version.
"""

from typing import NamedTuple
from urllib.parse import unquote

from packaging.version import Version

from cudaplan_service.harvest.index import WheelFile


class Location(NamedTuple):
    version: Version
    folder: str
    filename: str
    """Empty where each Python's file has the name that follows from the version and the platform tag."""
    wheels: list[WheelFile]
    """Those that a plan can reach."""


def locate(
    wheel: WheelFile, siblings: list[WheelFile], address: str, *, default_index: bool
) -> Location | None:
    """None for a wheel with no local version whose file lies outside the index's own folders."""
    filename = wheel.package.filename
    if default_index:
        return Location(wheel.version, "", filename, siblings)
    folder = _folder(wheel, address)
    on_a_page = not address.startswith("file:")
    if wheel.version.local and on_a_page:
        # An index with a folder for each CUDA has a project page in each.
        return Location(
            wheel.version, "" if address.endswith(f"/{wheel.folder}") else wheel.folder, filename, siblings
        )
    if folder is None:
        return None
    regular = [it for it in siblings if _folder(it, address) == folder and _has_regular_name(it, wheel)]
    if len(regular) > 1 and wheel in regular and wheel.package.project == "torch":
        return Location(wheel.version, folder, "", regular)
    return Location(Version(wheel.version.public), folder, filename, [wheel])


def _folder(wheel: WheelFile, address: str) -> str | None:
    parent, root = unquote(wheel.package.url).rpartition("/")[0] + "/", unquote(address) + "/"
    if parent.startswith(root):
        return parent.removeprefix(root).rstrip("/")
    # PyTorch's pages link to the same folders on another host.
    return wheel.folder or None


def _has_regular_name(wheel: WheelFile, measured: WheelFile) -> bool:
    tags = f"{wheel.python.wheel_tags if wheel.python else ''}-{measured.platform_tag}"
    return wheel.package.filename == f"torch-{wheel.version.public}-{tags}.whl"
