"""The remedies for pip's "No matching distribution", and for pins that conda cannot meet."""

import re
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from cudaplan.catalog.records import Build
from cudaplan.diagnosis.remedy import install, releases
from cudaplan.diagnosis.remedy.case import Case
from cudaplan.diagnosis.result import Remedy
from cudaplan.model.answer import Plan
from cudaplan.model.versions import Python

_LINUX_ONLY = {"triton": "On Windows, install triton-windows instead. A Mac has no Triton."}
_OF_NVIDIA = (
    "Most of NVIDIA's wheels are published only for Linux on x86_64, and a freeze made there lists them. "
    "Remove the nvidia-* lines: torch brings what it needs. On Linux, upgrade pip."
)


def no_distribution(case: Case) -> Remedy:
    name, wanted = case.detail("package").lower(), _version(case.detail("wanted"))
    offered = [version for text in case.detail("offered").split(",") if (version := _version(text))]
    if case.setup.foreign == "macos":
        return _on_a_mac(case, name, wanted)
    reasons = list(_reasons(case, name, wanted, offered))
    plan = _plan(case, name, wanted)
    lines = [case.pip("install", *install.pip_arguments(plan))] if plan else []
    is_linux_only = plan and not case.stack.os and plan.source == "pypi"
    return case.commands(
        lines,
        *reasons,
        f"The line installs torch {plan.torch} for CUDA {plan.cuda}." if plan and plan.torch else None,
        install.FOR_LINUX if is_linux_only else None,
        "For the exact line, name your GPU (`--gpu`)." if name == "torch" and not plan else None,
    )


def _on_a_mac(case: Case, name: str, wanted: Version | None) -> Remedy:
    if not (wanted and wanted.local) and name != "torch":
        return case.advice(
            f"{name} has no such build for a Mac. Remove it, or use its CPU package or another release."
        )
    plain = f"{name}=={wanted.public}" if wanted and wanted.local else name
    return case.commands(
        [case.pip("install", plain)],
        f"No CUDA build exists for a Mac: install {plain} from PyPI, without +cu and without a CUDA index, and use "
        "the `mps` or `cpu` device. For an Intel Mac, torch ends at 2.2.",
    )


def _reasons(case: Case, name: str, wanted: Version | None, offered: list[Version]) -> Iterator[str]:
    """The likeliest first. pip lists only the releases that fit its Python and platform."""
    python, builds = case.stack.python, _builds(case, name, wanted)
    pythons = sorted({one for build in builds for one in case.catalog.artifact(build).pythons})
    span = _span(name, wanted, pythons)
    if name in _LINUX_ONLY and case.stack.os != "linux":
        yield f"{name} is published only for Linux. {_LINUX_ONLY[name]}"
        return
    if name.startswith("nvidia-") and not offered[1:]:
        yield _OF_NVIDIA
        return
    if case.setup.torch.absent:
        yield case.setup.torch.absent
        return
    lacks_index = wanted and wanted.local and not any(version.local == wanted.local for version in offered)
    public = Version(wanted.public) if wanted else None
    is_too_new = bool(public and offered and public < min(offered))
    is_too_old = bool(public and offered and public > max(offered))
    is_other_python = bool(python and pythons and python not in pythons)
    if is_other_python or is_too_new:
        yours = f"Python {python}" if python else "This Python"
        yield f"{yours} is {'too new for it' if is_too_new else 'not one that it has a wheel for'}.{span}"
        since = f", from {min(offered).public} on" if is_too_new else ""
        yield f"Use another Python, or a release that has a wheel for yours{since}."
    elif is_too_old:
        yield f"pip sees no {name} after {max(offered).public}: this Python, pip or glibc is too old, or the index lacks it."
        yield f"Use a newer Python and pip, or that release.{span}"
    is_hidden = (
        lacks_index and not case.detail("exists") and (offered or not case.setup.clues.best("index_given"))
    )
    if wanted and is_hidden and name.startswith(("torch", "xformers")) and name.isalpha():
        yield (
            f"A +{wanted.local} build is not on PyPI, only on PyTorch's own index: add "
            f"--extra-index-url https://download.pytorch.org/whl/{wanted.local}."
        )
    elif wanted and is_hidden:
        yield f"A +{wanted.local} build is never on PyPI: name its makers' own index or page with --find-links."
    if not offered and not is_other_python:
        yield (
            f"Where pip lists no release at all, the index has no wheel of {name} for this Python version and platform: "
            f"use a 64-bit Python that it is built for, which the newest Python often is not yet.{span}"
        )
        yield "Check the index too: an old CUDA's has no wheels for a newer Python, and none has any for a Mac."
    elif offered and not (is_other_python or is_too_new or is_too_old or lacks_index):
        yield f"The index has no such release of {name} for this Python and platform.{span}"
        yield "Pin one that pip lists, or use another Python."
    if case.owner and case.owner.row and case.owner.row.advice:
        yield case.owner.row.advice


def _builds(case: Case, name: str, wanted: Version | None) -> list[Build]:
    release = case.stack.torch if name == "torch" else None
    return [*case.catalog.releases.get(release, ())] if wanted and release else []


def _span(name: str, wanted: Version | None, pythons: list[Python]) -> str:
    usual = [python for python in pythons if not python.free_threaded]
    return (
        f" {name} {wanted.public} is built for Python {usual[0]} to {usual[-1]}." if usual and wanted else ""
    )


def _plan(case: Case, name: str, wanted: Version | None) -> Plan | None:
    """That very build where it fits this Python; else the nearest release that does."""
    if name != "torch" or not wanted:
        return case.plan if name == "torch" else None
    offered = [version for text in case.detail("offered").split(",") if (version := _version(text))]
    python = case.stack.python
    if not (offered and Version(wanted.public) < min(offered)):
        plan = releases.plan_for(case, str(wanted), None)
        if plan and (not python or plan.python == str(python)):
            return plan
    later = [
        release
        for release in sorted(case.catalog.releases)
        if release > wanted and (python or release in offered)
    ]
    plans = (releases.plan_for(case, str(release), None) for release in later)
    return case.plan or next(
        (plan for plan in plans if plan and (not python or plan.python == str(python))), None
    )


def conda_pins(case: Case) -> Remedy:
    name = case.detail("package").lower()
    if case.setup.foreign == "macos":
        return case.advice(f"No CUDA package exists for a Mac: remove {name} and the other CUDA pins.")
    where = {
        "pytorch-cuda": "pytorch-cuda is on the pytorch channel, needs the nvidia channel beside it, and ends at 12.4.",
        "cudatoolkit": "cudatoolkit ends at 11.8; from CUDA 12, ask for pytorch-cuda, or cuda-version on conda-forge.",
    }
    advice = (
        case.own_advice or where.get(name),
        "Pin pytorch, its companions and one CUDA package to versions that were built together, for a Python that they "
        "have, and drop build strings. Name the channels that hold them (-c pytorch -c nvidia, or conda-forge alone), "
        "and try `channel_priority: flexible`.",
        "The pytorch channel ends at torch 2.5.1: for a later one, use conda-forge or pip.",
    )
    return install.the_plan(case, " ".join(filter(None, advice)))


def _version(text: str) -> Version | None:
    try:
        return Version(re.sub(r"\.\*$", "", text.strip()))
    except InvalidVersion:
        return None
