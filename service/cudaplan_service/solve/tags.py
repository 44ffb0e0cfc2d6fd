"""Whether a wheel's tags suit a target machine."""

import re
from functools import lru_cache

from packaging import tags
from packaging.version import Version

from cudaplan.model.versions import Python
from cudaplan_service.solve.result import TargetMachine

ANY_GLIBC = Version("0")
_ALIASES = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
_WINDOWS = {"x86_64": "win_amd64", "aarch64": "win_arm64"}


def is_pure(filename: str) -> bool:
    return filename.endswith("-any.whl")


def suits(filename: str, target: TargetMachine) -> bool:
    glibc = needed_glibc(filename, target)
    return glibc is not None and glibc <= Version(target.glibc or "0")


def needed_glibc(filename: str, target: TargetMachine) -> Version | None:
    """The oldest glibc on which the target's pip takes this wheel; none if it is for another Python or platform."""
    if not filename.endswith(".whl"):
        return None
    return _needed_glibc("-".join(filename.removesuffix(".whl").split("-")[-3:]), target)


@lru_cache(maxsize=4096)
def _needed_glibc(compressed: str, target: TargetMachine) -> Version | None:
    try:
        declared = tags.parse_tag(compressed)
    except ValueError:
        return None
    accepted = _python_tags(target.python)
    floors = [_floor(tag.platform, target) for tag in declared if (tag.interpreter, tag.abi) in accepted]
    return min((floor for floor in floors if floor is not None), default=None)


@lru_cache
def _python_tags(text: str) -> frozenset[tuple[str, str]]:
    python = Python.parse(text)
    interpreter, abi = python.wheel_tags.split("-")
    version = (python.major, python.minor)
    supported = (
        *tags.cpython_tags(version, [abi], ["any"]),
        *tags.compatible_tags(version, interpreter, ["any"]),
    )
    return frozenset((tag.interpreter, tag.abi) for tag in supported)


def _floor(platform: str, target: TargetMachine) -> Version | None:
    own = _WINDOWS[target.machine] if target.os == "windows" else f"linux_{target.machine}"
    if platform in ("any", own):
        return ANY_GLIBC
    first, _, rest = platform.partition("_")
    found = re.fullmatch(rf"manylinux_(\d+)_(\d+)_{target.machine}", f"{_ALIASES.get(first, first)}_{rest}")
    return Version(f"{found[1]}.{found[2]}") if found and target.os == "linux" else None
