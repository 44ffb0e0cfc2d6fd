"""The state of one verification. The stages add to it, and the report is written from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.model.answer import Finding, Plan, Way
from cudaplan.model.artifact import Artifact
from cudaplan.model.hardware import Capability, Target
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Compiler, Component, Stack
from cudaplan.model.versions import Driver, Python, parse_cuda
from cudaplan.request.packages import read_package
from cudaplan.request.question import Question
from cudaplan.resolution.commands import LIBRARY_PATH
from cudaplan.rules.jit import jit_target
from cudaplan.rules.judgement import Judgement
from cudaplan_service.host import Host
from cudaplan_service.host.survey import Survey
from cudaplan_service.solve.result import Lock
from cudaplan_service.solve.workspace import Workspace
from cudaplan_service.verify.environment import Environment, probe
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.outcome import StageFailedError
from cudaplan_service.verify.report import Check, CoveredPackage, Device, Installed, Stage
from cudaplan_service.verify.tasks import PackageTask
from cudaplan_service.verify.variables import add_nvidia_wheels, drop_other_cuda

REFERENCE_EXTENSION = "The reference extension"


@dataclass(kw_only=True)
class Context:
    question: Question
    options: Options
    host: Host
    workspace: Workspace
    """Its runner is that of the stage under way."""
    folder: Path
    """Where the environment and the extension go."""
    lock: Lock | None = None
    environment: Environment | None = None
    read_only: bool = False
    """The environment was not made by this run, so nothing may be written in it."""
    variables: dict[str, str] | None = None
    installed: Installed | None = None
    torch_folder: Path | None = None
    loaded: tuple[str, ...] = ()
    extension: Path | None = None
    survey: Survey = field(default_factory=Survey)
    tasks: dict[str, PackageTask] = field(default_factory=dict)
    covered: dict[str, CoveredPackage] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    driver: Driver | None = None
    """Known only from `run` on: the stages before it hold for any driver."""
    devices: list[Device] = field(default_factory=list)
    """Those on which something ran, rightly or not."""
    ways: tuple[Way, ...] = ()
    """Those that agreed with the CPU on every one of `devices`."""
    stages: list[Stage] = field(default_factory=list)
    stopped: Stage | None = None
    """The stage that failed, or that was needed and could not be run."""
    surprises: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    cause: Finding | None = None
    """Set where the rules themselves failed a stage."""

    @property
    def catalog(self) -> Catalog:
        return self.workspace.settings.resolver.catalog

    @property
    def plan(self) -> Plan | None:
        return self.lock.plan if self.lock else None

    @property
    def capabilities(self) -> list[Capability]:
        return sorted({gpu.capability for gpu in self.question.stack.gpus})

    @property
    def glibc(self) -> Version | None:
        return Version(self.host.glibc) if self.host.glibc else None

    @property
    def python(self) -> Path:
        assert self.environment
        return self.environment.python

    @property
    def prefix(self) -> Path:
        assert self.environment
        return self.environment.prefix

    @property
    def extension_packages(self) -> list[str]:
        """The names of those to be built from source. A plan may add to the request's."""
        if self.plan:
            return [read_package(text, "extension_packages").name for text in self.plan.extension_packages]
        return [package.name for package in self.question.extension_packages]

    @property
    def needs(self) -> frozenset[Way]:
        needs = self.question.stack.needs
        return needs | {"extensions"} if self.extension_packages else needs

    @property
    def own_toolchain(self) -> bool:
        assert self.environment
        return self.environment.own_toolchain

    def record(self, **facts: Any) -> None:
        assert self.installed
        self.installed = replace(self.installed, **facts)

    def cover(self, name: str, **facts: Any) -> None:
        self.covered[name] = replace(self.covered[name], **facts)

    def fail_on(self, judgement: Judgement, issues: Iterable[Issue]) -> None:
        """End the stage if any of these issues is an error."""
        if errors := [finding for finding in judgement.findings(issues) if finding.severity == "error"]:
            self.cause = errors[0]
            raise StageFailedError(" ".join(finding.message for finding in errors))

    def environ(self) -> dict[str, str]:
        """The variables inside the environment."""
        if self.variables is None:
            assert self.environment
            self.variables = self.environment.enter(self.workspace.runner, self.workspace.scratch)
            self.variables |= self.plan.env if self.plan else {}
            # What this machine's toolkit builds may need that toolkit's libraries.
            if self.plan and (self.own_toolchain or "extensions" not in self.needs):
                for folder in drop_other_cuda(self.variables, self.environment.prefix):
                    self.workspace.note(
                        f"{folder} was left out of LD_LIBRARY_PATH: it holds another CUDA or torch."
                    )
            if self.plan and any(need.name == LIBRARY_PATH for need in self.plan.prerequisites):
                add_nvidia_wheels(self.variables, self.environment.prefix)
            if self.read_only:
                self.variables["PYTHONDONTWRITEBYTECODE"] = "1"
            if self.options.device is not None:
                self.variables["CUDA_VISIBLE_DEVICES"] = self.options.device
        return self.variables

    def probe(self, name: str, more: dict[str, str] | None = None, /, **arguments: object) -> dict[str, Any]:
        """`more` are variables for this task alone."""
        variables = self.environ() | (more or {})
        return probe(self.python, variables, self.workspace.runner, self.workspace.scratch, name, **arguments)

    def stack(self) -> Stack:
        """What has been seen for real, for the rules to judge."""
        stack = self.survey.added_to(self.stack_without_packages())
        if self.installed and self.installed.extension_targets:
            targets = tuple(map(Target.parse, self.installed.extension_targets))
            return stack.adding(Component.of(Artifact(REFERENCE_EXTENSION, kind="built", targets=targets)))
        return stack

    def stack_without_packages(self) -> Stack:
        """The host, its toolchain and torch."""
        stack = self.question.stack._replace(
            os="windows" if self.host.os == "windows" else "linux",
            machine="aarch64" if self.host.machine == "aarch64" else "x86_64",
            glibc=self.glibc,
            driver=self.driver,
            components={},
            needs=self.needs,
        )
        if not (seen := self.installed):
            return stack
        if not seen.torch:
            return stack._replace(python=_python(seen.python), uses_torch=False)
        return stack.with_torch(
            version=release_of(seen.torch),
            cuda=parse_cuda(seen.cuda) if seen.cuda else None,
            cpu_only=not seen.cuda,
            source=self.plan.source if self.plan else None,
            targets=tuple(map(Target.parse, seen.targets)) or None,
            reference="the installed binary",
            nvrtc=Version(seen.nvrtc) if seen.nvrtc else None,
        )._replace(
            python=_python(seen.python),
            uses_torch=True,
            nvcc=Version(seen.nvcc) if seen.nvcc else None,
            compiler=Compiler("gcc", Version(seen.gcc)) if seen.gcc else None,
            arch_list=seen.arch_list,
        )

    def jit_target(self, device: Capability) -> Target:
        stack = self.stack()
        assert stack.torch and stack.torch_build.nvrtc
        return jit_target(stack.torch, stack.torch_build.nvrtc, device, self.catalog)


def release_of(torch: str) -> Version:
    """`1.9.1.post3`, `2.5.1+cu124` and `1.8.0a0+56b43f4` behave as the release in front."""
    return Version(Version(torch.partition("+")[0]).base_version)


def _python(text: str) -> Python:
    major, minor = text.split(".")[:2]
    return Python(int(major), int(minor), text.endswith("t"))
