"""Put the clues together into the stack that the rules judge, and keep apart the three CUDA versions."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar, cast

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.builds import Torch, find_torch, whose
from cudaplan.diagnosis.clues import Clue, Clues
from cudaplan.diagnosis.gpus import Gpus, find_gpus
from cudaplan.diagnosis.tables import VisualStudio, rows
from cudaplan.model.answer import Way
from cudaplan.model.artifact import Artifact
from cudaplan.model.hardware import Machine, Os, Target
from cudaplan.model.stack import Compiler, Component, Stack
from cudaplan.model.versions import Driver, Python, parse_cuda
from cudaplan.request.question import Question

Value = TypeVar("Value")


class Setup(NamedTuple):
    clues: Clues
    gpus: Gpus
    torch: Torch
    driver_cuda: Version | None
    some_cuda: Version | None
    """One that the text names without saying whose it is."""
    compiles: bool
    """Whether an extension is built here. One that is only installed needs no toolkit."""
    assumed: dict[str, str]
    shown: dict[str, Clue]
    """Where each fact was read."""

    @property
    def is_foreign(self) -> bool:
        """Whether this is a Mac, an AMD machine or one with no GPU. Prose counts only where no GPU is named."""
        return bool(self.clues.best("foreign", lambda clue: clue.rank != "prose" or not self.gpus.all))

    @property
    def stacks(self) -> list[Stack]:
        """The stack with each build that is likely; with none catalogued, as it was stated."""
        return self.torch.stacks(self.torch.likely) or [self.torch.stated]

    @property
    def stack(self) -> Stack:
        """What all of `stacks` agree on."""
        first, *others = self.stacks
        builds, stated = [other.torch_build for other in others], self.torch.stated.torch_build
        differing = (
            name
            for name, value in first.torch_build._asdict().items()
            if any(getattr(b, name) != value for b in builds)
        )
        return first.with_torch(**{name: getattr(stated, name) for name in differing})


def assemble(clues: Clues, question: Question, catalog: Catalog) -> Setup:
    given = question.stack
    assumed: dict[str, str] = {}
    shown: dict[str, Clue] = {}

    def read(fact: str, parse: Callable[[str], Value]) -> Value | None:
        for clue in clues.all(fact):
            with suppress(ValueError):
                value = parse(clue.facts[fact])
                shown[fact] = clue
                return value
        return None

    gpus = find_gpus(clues, given.gpus, catalog)
    driver, driver_cuda = given.driver or read("driver", Driver.parse), read("driver_cuda", _driver_cuda)
    implements = {row.branch: row.cuda for row in catalog.drivers}
    loose = [parse_cuda(clue.facts["some_cuda"]) for clue in clues.all("some_cuda")]
    if driver and (own := implements.get(catalog.branch(driver))):
        # A form that asks for the driver and then for "CUDA version" only looks like nvidia-smi's header.
        loose += [driver_cuda] if driver_cuda and driver_cuda != own else []
        driver_cuda = own
    elif not driver and (
        branch := max((b for b, cuda in implements.items() if cuda and cuda == driver_cuda), default=0)
    ):
        driver = Driver.parse(str(branch))
        shown["driver"] = shown["driver_cuda"]
    # A figure that nvidia-smi has shown in the same text is most likely copied from there.
    some_cuda = next((cuda for cuda in loose if cuda != driver_cuda or "driver_cuda" not in shown), None)

    extensions = _extensions(clues, shown)
    # Beside a sure error, words such as "compilation failed" are most likely part of it.
    weights = (
        ("fault", "context")
        if any(s.error.weight == "fault" for s in clues.symptoms)
        else ("hint", "context")
    )
    ways = {s.error.way for s in clues.symptoms if s.error.weight in weights}
    arch_list = read("arch_list", str)
    compiled = bool(
        extensions or arch_list or gpus.built_on or clues.best("builds") or clues.best("compiled_targets")
    )
    compiles = "extensions" in given.needs | ways or bool(
        clues.best("builds") or clues.best("compiled_targets")
    )
    # Where the machine itself was examined, a toolkit that could not build for this torch is worth a warning.
    compiled |= bool(clues.best("nvcc", lambda clue: clue.place is None))
    needs = given.needs | ways | cast(set[Way], {"extensions"} if compiled else set())
    nvcc = given.nvcc or read("nvcc", parse_cuda)
    builds = any(s.error.way == "extensions" and s.error.weight == weights[0] for s in clues.symptoms)
    if not nvcc and some_cuda and builds:
        nvcc = some_cuda
        assumed["nvcc"] = whose(some_cuda, "the toolkit")
    os = cast(Os | None, read("os", str))
    machines = {gpu.machine for gpu in gpus.here if gpu.machine}
    stack = Stack(
        gpus=gpus.all,
        os=os,
        machine=cast(Machine | None, read("machine", str))
        or (machines.pop() if len(machines) == 1 else None),
        driver=driver,
        glibc=given.glibc or read("glibc", Version),
        python=given.python or read("python", _python),
        nvcc=nvcc,
        compiler=_compiler(
            os, read("gcc", Version), read("msvc", _msvc) or read("visual_studio", _visual_studio)
        ),
        arch_list=arch_list,
        gpu_at_build=False if clues.value("builds") == "blind" else None,
        built_on=gpus.built_on,
        needs=needs,
    )
    packages = {name: Component(name, allowed) for name, allowed in _packages(clues).items()}
    stack = stack._replace(components=packages | dict(given.components)).adding(
        *map(Component.of, extensions)
    )
    if (built_with := read("extension_cuda", _runtime)) and not extensions:
        stack = stack.adding(Component.of(Artifact("An extension", kind="built", cuda=built_with)))
    torch = find_torch(clues, stack, some_cuda, catalog)
    return Setup(clues, gpus, torch, driver_cuda, some_cuda, compiles, assumed | dict(torch.assumed), shown)


def _driver_cuda(text: str) -> Version:
    """The driver's API gives 11.4 as 11040."""
    return parse_cuda(f"{int(text) // 1000}.{int(text) % 1000 // 10}" if text.isdecimal() else text)


def _runtime(text: str) -> Version:
    """From CUDA 12 on, the runtime's file name gives only the major."""
    return parse_cuda(text if "." in text else f"{text}.0")


def _python(text: str) -> Python:
    return Python.parse(text if "." in text else f"{text[0]}.{text[1:]}")


def _msvc(text: str) -> Version:
    """The toolset 14.40 is cl.exe 19.40."""
    return Version(f"19.{text.split('.')[1]}")


def _visual_studio(release: str) -> Version | None:
    return next((row.msvc for row in rows(VisualStudio) if row.release == release), None)


def _compiler(os: Os | None, gcc: Version | None, msvc: Version | None) -> Compiler | None:
    if msvc and os != "linux":
        return Compiler("msvc", msvc)
    # On Windows, collect_env reports MinGW's gcc, which nvcc never uses.
    return Compiler("gcc", gcc) if gcc and os != "windows" else None


def _extensions(clues: Clues, shown: dict[str, Clue]) -> tuple[Artifact, ...]:
    found: dict[str, Artifact] = {}
    built_with = clues.value("extension_cuda")
    for clue in clues.all("extension_targets"):
        name = clue.facts["extension"]
        spelled = re.sub(r"(\d+)\.(\d)", r"sm_\1\2", clue.facts["extension_targets"])
        targets = tuple(sorted(set(map(Target.parse, re.findall(r"(?:sm|compute)_\d{2,3}[af]?", spelled)))))
        # torchvision's line in detectron2's dump leaves out PTX, and follows torch's list anyway.
        if name not in found and targets and (name != "torchvision" or not clue.place):
            found[name] = Artifact(
                name, kind="built", targets=targets, cuda=_runtime(built_with) if built_with else None
            )
            shown[f"extension {name}"] = clue
    return tuple(found.values())


def _packages(clues: Clues) -> dict[str, SpecifierSet]:
    packages: dict[str, SpecifierSet] = {}
    if numpy := clues.value("numpy"):
        packages["numpy"] = SpecifierSet(f"=={numpy}")
    for clue in clues.all("package"):
        version = clue.facts.get("package_version", "").rstrip(".")
        with suppress(ValueError):
            packages.setdefault(
                clue.facts["package"], SpecifierSet(f"=={version}.*" if version[:1].isdigit() else version)
            )
    return packages
