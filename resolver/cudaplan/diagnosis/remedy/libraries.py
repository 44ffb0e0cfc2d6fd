"""The remedies for a shared library that is missing, too old, or hidden by another copy."""

import re
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import wheels
from cudaplan.diagnosis.names import names
from cudaplan.diagnosis.remedy import install, releases, source, ties
from cudaplan.diagnosis.remedy.case import Case, joined
from cudaplan.diagnosis.result import Remedy
from cudaplan.diagnosis.tables import NvidiaLibrary, rows
from cudaplan.model.answer import Plan
from cudaplan.resolution.commands import library_path


class Needed(NamedTuple):
    row: NvidiaLibrary
    number: int | None
    """The one in its file's name."""
    cuda: int | None
    """The CUDA major that the file belongs to, where its name tells."""

    @property
    def title(self) -> str:
        if self.cuda:
            return f"CUDA {self.cuda}'s {self.row.title}"
        return f"cuDNN {self.number}" if self.is_cudnn and self.number else self.row.title

    @property
    def is_cudnn(self) -> bool:
        return self.row.title == "cuDNN"

    def package(self, cuda: int | None, catalog: Catalog) -> str | None:
        """NVIDIA's wheel of it."""
        name, cuda = "cudnn" if self.is_cudnn else self.row.name, self.cuda or cuda
        return next(
            (row.package for row in catalog.runtimes if (row.library.lower(), row.cuda) == (name, cuda)), None
        )


def needed(case: Case) -> Needed | None:
    return _library(case.detail("library") or case.detail("symbol"))


def _library(name: str) -> Needed | None:
    text = name.lower().lstrip("_").removeprefix("lib")
    text = "cudart" if text.startswith("cuda") and not text.startswith("cudart") else text
    row = max(
        (row for row in rows(NvidiaLibrary) if text.startswith(row.name)),
        key=lambda row: len(row.name),
        default=None,
    )
    if not row:
        return None
    found = re.search(r"\.so\.(\d+)|64_(\d\d?)\d?[._]", text)
    if not found:
        return Needed(row, None, None)
    number = int(found[1] or found[2])
    # cudart64_90.dll is CUDA 9.0's.
    number = number // 10 if number > 50 else number
    cuda = dict(pair.split(":") for pair in row.files).get(str(number), str(number))
    return Needed(row, number, int(cuda) if cuda and row.title != "cuDNN" else None)


def missing(case: Case) -> Remedy:
    library, owner, cuda = needed(case), case.owner, case.stack.cuda
    is_other_cuda = library and library.cuda and (not cuda or cuda.major != library.cuda)
    if owner and owner.is_extension and library and is_other_cuda:
        remedy = ties.match_torch(case)
        theirs = f"and torch for CUDA {cuda}" if cuda else "and torch most likely for another"
        first = f"This {case.name} was built for CUDA {library.cuda}, {theirs}."
        last = f"If torch is for CUDA {library.cuda} too, put {library.title} on {_path(case)}." * (not cuda)
        return Remedy(summary=joined(first, remedy.summary, last), syntax=remedy.syntax, lines=remedy.lines)
    if owner and owner.kind == "framework" and (plan := _fitting_framework(case, library)):
        return releases.replace_with(
            case, plan, f"Or keep it. {_supply(case, library)}", _owners_advice(case)
        )
    if owner and owner.kind == "torch":
        return _torchs_own(case, library)
    requirements = [] if case.stack.torch else _all_that_it_links(case, library)
    requirements = list(dict.fromkeys((*requirements, *_requirements(case, library))))
    if not requirements and not library and "[" in (wanted := releases.gpu_requirement(case)):
        requirements = [wanted]
    lines = [case.pip("install", *requirements)] if requirements else []
    lines += _path_lines(case) if requirements or _torch_has(case, library) else []
    other = (
        f"Or install a build of {case.name} for the CUDA and cuDNN that you have."
        if owner or library
        else None
    )
    has_it = "torch's own packages bring it, so the path is all that is lacking." * _torch_has(case, library)
    if (
        library
        and library.is_cudnn
        and library.number
        and case.stack.torch_build.cudnn not in (None, library.number)
    ):
        has_it = f"torch brings cuDNN {case.stack.torch_build.cudnn}: upgrade or downgrade one of the two, so that they agree."
    replaces_cudnn = any(line.startswith("nvidia-cudnn") for line in requirements)
    has_it += "Beside a torch, do not run the line: it would replace torch's cuDNN." * replaces_cudnn
    return case.commands(
        lines, _supply(case, library), has_it, other, _owners_advice(case) or case.own_advice
    )


def _fitting_framework(case: Case, library: Needed | None) -> Plan | None:
    """Another release, where the missing library would clash with torch's, or is not of the machine's CUDA."""
    name, nvcc = releases.published(case), case.stack.nvcc
    is_other_cuda = nvcc and library and library.cuda and library.cuda != nvcc.major
    if not name or not (case.stack.torch or is_other_cuda) or _torch_has(case, library):
        return None
    return releases.alone(case, name, nvcc.major if nvcc else None)


def _torch_has(case: Case, library: Needed | None) -> bool:
    """Whether torch's own wheels bring that very library."""
    torch = case.stack.torch_build
    if not library or not torch.cuda:
        return False
    return torch.cudnn == library.number if library.is_cudnn else torch.cuda.major == library.cuda


def _all_that_it_links(case: Case, library: Needed | None) -> list[str]:
    """The line names only the first library that is missing. The facts know the others of such a release."""
    name, stack = releases.published(case), case.stack
    if not name or not (case.owner and case.owner.kind == "framework"):
        return []
    version = case.setup.versions.get(name)
    if not version and library:
        alike = (
            one
            for one in wheels(name, stack.os, stack.machine, case.catalog)
            if (
                one.cudnn == library.number
                if library.is_cudnn
                else one.cuda and one.cuda.major == library.cuda
            )
        )
        version = next((str(one.version) for one in alike), None)
    cuda = library.cuda if library else None
    asked = f"{name}=={version}" if version else name if cuda else None
    plan = releases.plan_for(case, "none", str(cuda) if cuda else None, asked) if asked else None
    return [line for line in plan.requirements if line.startswith("nvidia-")] if plan else []


def _torchs_own(case: Case, library: Needed | None) -> Remedy:
    plan = releases.beside_torch(case)
    package = (
        library.package(case.stack.cuda.major if case.stack.cuda else None, case.catalog) if library else None
    )
    first = joined(
        f"torch's own copy of {library.title if library else 'an NVIDIA library'} is gone, or was never installed.",
        f"It comes in {package}." if package else None,
        "Reinstall torch with its dependencies, and not with --no-deps.",
        f"A torch that was built on the machine, or for a Jetson, needs the library itself on {_path(case)}.",
    )
    if not plan or case.setup.torch.conda:
        return case.advice(first)
    return case.commands([case.pip("install", "--force-reinstall", *install.pip_arguments(plan))], first)


def _supply(case: Case, library: Needed | None) -> str:
    if not library:
        stated = {"CUDA": case.detail("cuda_major"), "cuDNN": case.detail("cudnn_major")}
        majors = [f"{name} {major}" for name, major in stated.items() if major]
        what = " and ".join(majors) or "the CUDA and cuDNN that it was built for"
        return f"For {case.name}, install {what}, and put their libraries' folders on {_path(case)}."
    system = (
        f" (the system package is libcudnn{library.number})" if library.is_cudnn and library.number else ""
    )
    return f"For {case.name}, install {library.title}{system}, and put its folder on {_path(case)}."


def _requirements(case: Case, library: Needed | None) -> list[str]:
    """NVIDIA's wheel, unless it would replace the one that torch uses."""
    if not library or (case.owner and case.owner.kind == "program"):
        return []
    cuda = _owners_cuda(case) or case.stack.cuda or case.stack.nvcc
    if library.is_cudnn and (case.stack.torch or not library.number or library.number < 8):
        return []
    package = library.package(cuda.major if cuda else _cuda_of_cudnn(case, library), case.catalog)
    return [f"{package}=={library.number}.*" if library.is_cudnn else package] if package else []


def _cuda_of_cudnn(case: Case, library: Needed) -> int | None:
    """cuDNN's file name tells no CUDA. Other libraries in the text may; else cuDNN 9 is most often CUDA 12's."""
    if not library.is_cudnn:
        return None
    files = (symptom.details.get("library", "") for symptom in case.setup.clues.symptoms)
    told = {found.cuda for file in files if (found := _library(file)) and found.cuda}
    is_tensorflow = case.name == "tensorflow" and library.number == 8
    return told.pop() if len(told) == 1 else None if is_tensorflow else 12


def _owners_cuda(case: Case) -> Version | None:
    """Where the facts know its installed release."""
    known, owner = names(case.catalog), case.owner
    own = (one.artifact for name, one in case.stack.components.items() if owner and known.same(name, owner))
    return next((artifact.cuda for artifact in own if artifact and artifact.cuda), None)


def shadowed(case: Case) -> Remedy:
    library, owner, stack = needed(case), case.owner, case.stack
    title = library.row.title if library else "NVIDIA library"
    versioned = re.search(r"_(1\d)_(\d)$", case.detail("symbol"))
    floor = f"{versioned[1]}.{versioned[2]}" if versioned else case.detail("needed").replace(", ", ".")
    major = int(versioned[1]) if versioned else stack.cuda.major if stack.cuda else None
    package = library.package(major, case.catalog) if library else None
    is_torchs = not owner or not owner.is_standalone
    wanted = (
        f"{title} {floor} or a later one of that major" if floor else f"the {title} that it was built with"
    )
    lines = []
    if package and floor and not is_torchs:
        lines.append(case.pip("install", f"{package}>={floor},<{int(floor.partition('.')[0]) + 1}"))
    if not (owner and owner.kind == "program"):
        lines += _path_lines(case)
    replaced = package or "one of its nvidia-* packages"
    return case.commands(
        lines,
        f"{case.name if owner else 'It'} needs {wanted}.",
        f"Take other CUDA and cuDNN folders off {_path(case)}, or unload their modules, or put the environment's own first.",
        f"If none is there, another package has replaced {replaced}: reinstall torch, which pins it."
        if is_torchs
        else f"If none is there, upgrade {title} in the environment, with pip or conda.",
        f"Or {case.name} was compiled with a newer toolkit than torch's CUDA: rebuild it with torch's, or install a "
        "torch for that newer CUDA."
        if owner and owner.kind in ("extension", "other")
        else None,
        _owners_advice(case),
        case.own_advice,
    )


def glibc(case: Case) -> Remedy:
    wanted = case.detail("needed")
    newer = f"Use a container or a system with {f'glibc {wanted} or newer' if wanted else 'a newer glibc'}"
    owner = case.owner
    if owner and owner.kind == "extension":
        build = source.build_again(case, from_source=True)
        first = f"Rebuild {case.name} from source on this machine, or install an older release whose wheel suits it."
        last = f"Or {newer[0].lower()}{newer[1:]}; glibc cannot be upgraded in place."
        return Remedy(summary=joined(first, build.summary, last), syntax=build.syntax, lines=build.lines)
    return case.advice(
        f"{newer}: glibc cannot be upgraded in place.",
        f"Or install an older release of {case.name}, or build it from source on this machine.",
    )


def libstdcxx(case: Case) -> Remedy:
    in_conda = case.setup.clues.best("conda_prefix")
    return case.commands(
        ["conda install --yes --channel conda-forge libstdcxx-ng"] * bool(in_conda),
        "Install a newer libstdc++. In a conda environment that is conda-forge's libstdcxx-ng; otherwise it comes "
        "with a newer gcc (libstdc++6).",
        "If a new enough one is there already, put it first with LD_PRELOAD.",
        f"Or rebuild {case.name} with the compiler that goes with this one.",
    )


def _owners_advice(case: Case) -> str | None:
    return case.owner.row.advice if case.owner and case.owner.row and case.owner.is_standalone else None


def _path(case: Case) -> str:
    return (
        "PATH"
        if case.stack.os == "windows" or case.detail("library").lower().endswith(".dll")
        else "LD_LIBRARY_PATH"
    )


def _path_lines(case: Case) -> list[str]:
    return [library_path(case.shell)] if (_path(case) == "PATH") == (case.shell != "sh") else []
