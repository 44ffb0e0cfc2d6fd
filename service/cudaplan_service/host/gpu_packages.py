"""Which of an environment's packages use the GPU, and what their main libraries hold."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.binaries import BinaryError, Library, read_library
from cudaplan.binaries.main_library import general_libraries, gpu_code, main_paths
from cudaplan.binaries.symbols import SharedObject
from cudaplan.binaries.torch_abi import torch_abi
from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import release
from cudaplan.catalog.records import MainLibrary
from cudaplan.model.artifact import Artifact
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import ANY_VERSION, matches
from cudaplan_service.host.packages import InstalledPackage

_TORCH_LIBRARY = re.compile(r"(lib)?(torch|c10|caffe2)[._]")
_CUDA_LIBRARY = re.compile(r"(lib)?(cudart|cublas|cudnn)")
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(3[0-9]+t?)[a-z]*-")


@dataclass(kw_only=True)
class GpuInstall:
    """An installed package that holds GPU code, links to torch or CUDA, or is known to the facts."""

    installed: InstalledPackage
    component: Component
    """As the rules judge it: what its files hold, over what the facts say of its release."""
    libraries: list[str]
    """Its main ones."""
    each_needed: bool
    """Whether all of `libraries` must load, and not only one."""
    links_torch: bool
    tied_to_torch: bool
    """Whether it uses the unstable ABI, and so suits only the torch that it was built against."""
    finds_runtime: bool
    """Whether it is known to load NVIDIA's wheels by their paths."""
    catalogued: bool
    named: bool
    code: list[Library] = field(default_factory=list)
    """Those of `libraries` that hold GPU code."""

    @property
    def name(self) -> str:
        return self.installed.name

    @property
    def artifact(self) -> Artifact:
        assert self.component.artifact
        return self.component.artifact

    @property
    def essential(self) -> bool:
        """Whether the environment is broken if its main libraries are."""
        return not self.component.optional and not self.artifact.optional_code


@dataclass
class GpuPackageReader:
    stack: Stack
    """The platform, its Python and its torch."""
    catalog: Catalog
    read_object: Callable[[str], SharedObject | None]
    planned: bool
    """Whether a plan made the environment. What it did not name, and the facts do not know, is then optional."""
    unreadable: list[str] = field(default_factory=list)

    def read(self, packages: Mapping[str, InstalledPackage], named: Collection[str]) -> list[GpuInstall]:
        rows = [self.catalog.package[name] for name in packages if name in self.catalog.package]
        optional = {name for row in rows for name in row.optional}
        if "compile" not in self.stack.needs:
            optional |= {"triton", "triton-windows"}
        optional -= set(named)
        found = (
            self._install(package, package.name in named, package.name in optional)
            for package in packages.values()
            if package.name in named or not self._is_beside_the_point(package.name, packages)
        )
        return [install for install in found if install]

    def _is_beside_the_point(self, name: str, packages: Collection[str]) -> bool:
        """torch itself, NVIDIA's runtime, and a package such as JAX where its GPU part was not installed."""
        row, main = self.catalog.package.get(name), self.catalog.main_library(name, None)
        if row and row.gpu_extras and main and main.gpu_code == "none" and not row.needs_torch:
            return not any(other.startswith(f"{name}-cu") for other in packages)
        return name in ("torch", "pytorch") or name.startswith(("nvidia", "cuda-"))

    def _install(self, package: InstalledPackage, named: bool, optional: bool) -> GpuInstall | None:
        name, catalog = package.name, self.catalog
        row = catalog.main_library(name, package.version)
        paths = [path for path in package.libraries if self._suits_python(path)]
        on_torch = self._linking_to(_TORCH_LIBRARY, paths)
        linked = on_torch or self._linking_to(_CUDA_LIBRARY, main_paths(None, paths).get("", []))
        catalogued = bool(
            row or name in catalog.package or name in catalog.companion_packages or catalog.recipe(name)
        )
        if not (catalogued or linked):
            return None
        # A build from source need not have the published wheel's files.
        main = self._variant(main_paths(row, paths)) if row else []
        row = row if main or not linked or (row and row.gpu_code == "none" and not on_torch) else None
        read = list(self._read(main if row else linked))
        code = [library for library in read if library.units]
        if not row or row.gpu_code == "optional":
            code = general_libraries(code)
        if not row:
            main = [library.path for library in code] or linked
        artifact = self._artifact(package, row, code)
        exact = SpecifierSet(f"=={package.version}") if package.version else ANY_VERSION
        optional = optional or not (named or catalogued or (on_torch and not self.planned))
        finding = catalog.package[name].finds_runtime if name in catalog.package else None
        return GpuInstall(
            installed=package,
            component=Component(name, exact, artifact, optional=optional),
            libraries=main,
            each_needed=bool(row and not row.alternatives),
            links_torch=bool(on_torch),
            tied_to_torch=any(torch_abi(library.path, library)[0] == "unstable" for library in read),
            finds_runtime=bool(finding and package.version and matches(finding, package.version)),
            catalogued=catalogued,
            named=named,
            code=code,
        )

    def _artifact(self, package: InstalledPackage, row: MainLibrary | None, code: list[Library]) -> Artifact:
        name, version, stack, published = package.name, package.version, self.stack, None
        found = gpu_code(row, code)
        if version and package.kind in ("wheel", None):
            published = release(name, version, stack.os, stack.machine, self.catalog)
        # With other code than the published wheel's, it was built elsewhere, and perhaps for another torch.
        if published and published.targets and not package.kind and published.targets != found.targets:
            published = None
        artifact = published or Artifact(
            name,
            version and Version(version.public),
            package.kind or ("wheel" if name in self.catalog.companion_packages else "built"),
            (version and version.local) or "",
            optional_code=bool(row and row.gpu_code == "optional"),
        )
        # It is installed, so its Python and glibc are settled; the loader check reads what it really needs.
        artifact = artifact._replace(pythons=(), requires_python=None, glibc=None)
        if not code:
            return artifact
        major = next(filter(None, (library.cuda_major for library in code)), None)
        return artifact._replace(
            targets=found.targets,
            embedded_targets=found.embedded_targets,
            cuda=artifact.cuda or (Version(f"{major}.0") if major and row else None),
            unmeasured=False,
            variants=(),
            evidence="measured",
            reference=code[0].path,
        )

    def _variant(self, by_cuda: dict[str, list[str]]) -> list[str]:
        """Of a library for each CUDA, the one for torch's, or else the nearest of its major."""
        cuda = self.stack.cuda
        same_major = [Version(key) for key in by_cuda if key and cuda and Version(key).major == cuda.major]
        if not same_major or not cuda:
            return by_cuda.get("", [])
        return by_cuda[str(max((one for one in same_major if one <= cuda), default=min(same_major)))]

    def _suits_python(self, path: str) -> bool:
        tag, python = _PYTHON_TAG.search(path), self.stack.python
        return not tag or not python or tag[1] == str(python).replace(".", "")

    def _linking_to(self, pattern: re.Pattern[str], paths: list[str]) -> list[str]:
        return [path for path in paths if any(map(pattern.match, self._needed(path)))]

    def _needed(self, path: str) -> tuple[str, ...]:
        if elf := self.read_object(path):
            return elf.needed
        # A Windows library, a linker script, or a damaged file, which is then reported.
        return next((library.needed for library in self._read([path])), ())

    def _read(self, paths: list[str]) -> Iterator[Library]:
        for path in paths:
            try:
                yield read_library(path)
            except BinaryError as error:
                if "not a library" not in error.reason and str(error) not in self.unreadable:
                    self.unreadable.append(str(error))
