"""Spell out how to install the chosen build, pinned so that no installer can swap in another."""

import hashlib
from collections.abc import Iterable

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build, Companion, Source
from cudaplan.model.answer import CondaPart, Plan
from cudaplan.model.hardware import Target
from cudaplan.model.stack import Stack
from cudaplan.resolution.candidates import BuildRequest, software
from cudaplan.resolution.commands import with_commands
from cudaplan.resolution.mirrors import Mirrors
from cudaplan.resolution.prerequisites import prerequisites
from cudaplan.rules.archlist import read_arch_list
from cudaplan.rules.faults import faults_of
from cudaplan.rules.triton import triton_of

_BUILD_TOOLS = ("setuptools", "wheel", "ninja")


class _Parts:
    """The pip and conda halves of a plan, as they are collected."""

    def __init__(self, build: Build, stack: Stack, mirrors: Mirrors, catalog: Catalog) -> None:
        self.build, self.stack, self.mirrors, self.catalog = build, stack, mirrors, catalog
        self.requirements: list[str] = []
        self.find_links: list[str] = []
        self.specs: list[str] = []
        self.channels: list[str] = []

    def pin(
        self,
        name: str,
        version: Version,
        source: Source,
        row: Build | Companion,
        extras: tuple[str, ...] = (),
    ) -> None:
        named = f"{name}[{','.join(extras)}]" if extras else name
        if source.kind == "conda":
            channel = self.mirrors.channel(source.address)
            self.channels.append(channel)
            name = "pytorch" if name == "torch" else name
            self.specs.append(f"{channel}::{name}={version}={row.conda_build or '*'}")
            if extras:
                # conda has no extras: pip finds the package installed, and adds what they require.
                self.requirements.append(f"{named}=={version}")
        elif not source.address:
            # `==1.4.0` would also accept 1.4.0+cpu.
            self.requirements.append(f"{named}==={version}")
        else:
            if version.local:
                # With --extra-index-url, uv would take other packages' stale copies from that index too.
                self.requirements.append(f"{named}=={version}")
                self.find_links.append(f"{self.folder(source)}/{name}/")
            else:
                # PyPI has another build under this very version, so only the file's address is safe.
                self.requirements.append(f"{named} @ {self._wheel(name, version, source, row.filename)}")

    def folder(self, source: Source) -> str:
        return "/".join(filter(None, (self.mirrors.address(source), self.build.folder)))

    def _wheel(self, name: str, version: Version, source: Source, filename: str) -> str:
        tags = self.stack.python.wheel_tags if self.stack.python else "py3-none"
        filename = filename.replace("{python}", tags.partition("-")[0])
        if filename.startswith("/"):
            return self.mirrors.address(source) + filename
        return f"{self.folder(source)}/{filename or f'{name}-{version}-{tags}-{self.build.platform_tag}.whl'}"


def make_plan(request: BuildRequest, mirrors: Mirrors, catalog: Catalog) -> Plan:
    build, stack = request.build, software(request, catalog).stack
    parts = _packages(request, mirrors, catalog)
    env = _variables(stack, catalog)
    needed = tuple(prerequisites(stack, stack.nvcc is not None, catalog))
    if request.installer == "conda":
        parts.specs += [spec for prerequisite in needed for spec in prerequisite.conda]
        parts.channels += map(mirrors.channel, (*build.channels, "conda-forge"))
        needed = tuple(prerequisite for prerequisite in needed if not prerequisite.conda)
    plan = Plan(
        id=_identify(request, env, catalog),
        torch=str(build.torch),
        cuda=str(build.cuda),
        nvrtc=str(stack.torch_build.nvrtc),
        python=str(stack.python) if stack.python else None,
        os=build.os,
        machine=build.machine,
        installer=request.installer,
        source=build.source,
        evidence=build.evidence,
        targets=tuple(map(str, build.targets)),
        arch_list=stack.arch_list,
        nvcc=str(stack.nvcc or build.cuda) if "extensions" in stack.needs else None,
        requirements=_once(parts.requirements),
        index_url=mirrors.pypi,
        find_links=_once(parts.find_links),
        conda=CondaPart(channels=_once(parts.channels), specs=_once(parts.specs)),
        extension_packages=tuple(package.text for package in request.extension_packages),
        env=env,
        prerequisites=needed,
    )
    return with_commands(plan)


def _packages(request: BuildRequest, mirrors: Mirrors, catalog: Catalog) -> _Parts:
    build, stack = request.build, software(request, catalog).stack
    source = catalog.source[build.source]
    parts = _Parts(build, stack, mirrors, catalog)
    parts.pin("torch", Version(build.version), source, build)
    parts.specs += build.conda_specs
    triton = triton_of(build.torch, catalog)
    if triton and triton.aarch64_on_index and build.machine == "aarch64" and build.folder:
        # torch requires it. uv takes only what a project names itself from a further index.
        parts.requirements.append(f"triton=={triton.triton}.*")
        parts.find_links.append(f"{parts.folder(source)}/triton/")
    for package in request.packages:
        if stack.components[package.name].artifact and (companion := catalog.companion(build, package.name)):
            parts.pin(
                package.name, companion.version, catalog.source[companion.host], companion, package.extras
            )
        elif package.plain and source.kind == "conda":
            parts.specs.append(package.name + str(package.specifier).replace("===", "=="))
        else:
            parts.requirements.append(package.text)
    # Beside a conda torch, further packages come from conda too, so that one solver sees them all.
    further = parts.specs if source.kind == "conda" else parts.requirements
    pins = [fault.pin for fault in faults_of(stack, catalog) if fault.pin and fault.affects in stack.needs]
    further += pins
    if "extensions" in stack.needs:
        further += [tool for tool in _BUILD_TOOLS if not any(pin.startswith(tool) for pin in pins)]
    # What the search added to make a need work, such as Triton on Windows.
    asked = {"torch", *(package.name for package in (*request.packages, *request.extension_packages))}
    parts.requirements += [
        f"{name}{added.allowed}" for name, added in stack.components.items() if name not in asked
    ]
    return parts


def _variables(stack: Stack, catalog: Catalog) -> dict[str, str]:
    env = {"TORCH_CUDA_ARCH_LIST": stack.arch_list} if stack.arch_list else {}
    if "extensions" in stack.needs:
        # With no GPU in sight, many packages build without CUDA in silence unless they are forced.
        env["FORCE_CUDA"] = "1"
        if stack.arch_list:
            env["CUDAARCHS"] = _cmake_list(read_arch_list(stack.arch_list, stack.torch, catalog).targets)
    return env


def _identify(request: BuildRequest, env: dict[str, str], catalog: Catalog) -> str:
    """A hash of what is installed and set, whichever mirror it comes from."""
    build, stack = request.build, software(request, catalog).stack
    parts = _packages(request, Mirrors(), catalog)
    nvcc = (stack.nvcc or build.cuda) if "extensions" in stack.needs else None
    words = [build.source, build.os, build.machine, build.cuda, stack.python, nvcc, request.installer]
    words += [
        *sorted({*parts.requirements, *parts.specs}),
        *sorted(p.text for p in request.extension_packages),
    ]
    return hashlib.sha256("\n".join(map(str, [*words, *env.items()])).encode()).hexdigest()[:16]


def _once(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _cmake_list(targets: tuple[Target, ...]) -> str:
    """In CMake a bare number means machine code and PTX, and `-real` machine code alone."""
    numbers = {target.entry.replace(".", ""): target.ptx for target in targets}
    return ";".join(number if ptx else f"{number}-real" for number, ptx in numbers.items())
