"""Find what would keep an environment's GPU packages from loading. verify and doctor share this check."""

import filecmp
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import Version

from cudaplan.binaries.library import file_name
from cudaplan.binaries.symbols import SharedObject
from cudaplan.model import linking
from cudaplan_service.host.gpu_packages import GpuInstall
from cudaplan_service.host.loader import Link, Loader, Process
from cudaplan_service.host.packages import InstalledPackage

# Names in the namespaces at, c10, caffe2 and torch, with their vtables and type information; and the C ones.
_TORCH_SYMBOL = re.compile(
    r"_Z(T[VISTHW]|GV|Z)*N[VKRO]*(2at|3c10|6caffe2|5torch)|(_Z[0-9]+)?THP|(aoti_)?torch_"
)
_TORCH_CORE = r"/lib(c10|torch)(_cpu|_cuda|_python)?\.so[.0-9]*$"
# The driver brings these, and a login node rightly has none.
_DRIVER_LIBRARY = re.compile(r"lib(cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so")
_RUNTIME_LIBRARY = re.compile(
    r"lib(cudart|cublas(Lt)?|cudnn\w*|cufft|cupti|curand|cusolver|cusparse|nccl|nvJitLink|nvrtc|c10\w*|torch\w*)\.so"
)
# Of the libraries that a package opens by name, the others serve only some functions, as cuFFT does in CuPy.
_ALWAYS_OPENED = ("libcublas", "libcudnn", "libnvrtc")
# From here on, torch loads these from NVIDIA's wheels by their paths, since LD_LIBRARY_PATH used to shadow them.
_PRELOADS_SINCE, _PRELOADED = Version("2.6"), ("libnvJitLink.so", "libnvrtc.so")


class LinkCheck:
    """One environment under one LD_LIBRARY_PATH. torch is loaded first, as its extensions expect."""

    def __init__(
        self, packages: Mapping[str, InstalledPackage], python: Path, prefix: Path, loader: Loader
    ) -> None:
        self.packages, self.loader = packages, loader
        program = loader.read(os.path.realpath(python))
        self.bare = Process(loader, (program,) if program else ())
        if program:
            self.bare.load(program)
        self.own: dict[str, list[str]] = {}
        """The paths of the environment's libraries, by file name."""
        for path in (path for package in packages.values() for path in package.libraries):
            self.own.setdefault(file_name(path), []).append(path)
        # Only where no wheel has it: conda's own folder, on LD_LIBRARY_PATH, can shadow a wheel's library too.
        for found in prefix.glob("lib/lib*.so*") if (prefix / "conda-meta").is_dir() else ():
            self.own.setdefault(found.name, [str(found)])
        self.with_torch = self.bare.copy()
        self.torch_links = self._load_torch(packages["torch"]) if "torch" in packages else []
        self.has_torch = any(
            one.symbol_table[1] for one in self.with_torch.loaded.values() if re.search(_TORCH_CORE, one.path)
        )
        """Whether its libraries were found and have symbols to compare with."""

    def failures(self, gpu_packages: Sequence[GpuInstall]) -> Iterator[linking.LoadFailure]:
        links = {"torch": self.torch_links} if self.torch_links else {}
        if self.torch_links:
            # torch loads NVIDIA's wheels itself where its RPATH does not lead to them.
            unmet = self._unmet(self.packages["torch"], self.torch_links, essential=True)
            yield from [one for one in unmet if not _is_off_path(one)][:1]
        for package in gpu_packages:
            if package.links_torch and "torch" in self.packages and not self.has_torch:
                continue
            links[package.name] = []
            yield from self._package_failures(package, links[package.name])
        yield from self._shadowed(links)

    def _load_torch(self, torch: InstalledPackage) -> list[Link]:
        def load(pattern: str) -> list[Link]:
            found = (self.loader.read(path) for path in torch.libraries if re.search(pattern, path))
            return [link for library in found if library for link in self.with_torch.load(library)]

        links = load(r"/torch/lib/libtorch_global_deps\.so$")
        if torch.version and torch.version.release >= _PRELOADS_SINCE.release:
            for name, paths in self.own.items():
                if name.startswith(_PRELOADED) and (library := self.loader.read(paths[0])):
                    links += self.with_torch.load(library)
        links += load(r"/torch/_C\.[^/]*so$")
        return links + load(f"/torch/lib{_TORCH_CORE}")

    def _package_failures(self, package: GpuInstall, links: list[Link]) -> Iterator[linking.LoadFailure]:
        """One for the package at most, so that the first cause is not lost among its effects."""
        outcomes: list[list[linking.LoadFailure]] = []
        for library in filter(None, map(self.loader.read, package.libraries)):
            process = (self.with_torch if package.links_torch else self.bare).copy()
            own = process.load(library)
            links += own
            # A package that does not link to torch may still be imported after it.
            own = [link for link in own if link.provider or link.name not in self.with_torch.loaded]
            failures = [*self._unmet(package.installed, own, package.essential)]
            failures += self._undefined(package, library, process)
            outcomes.append(failures)
        found = [failure for failures in outcomes for failure in failures]
        best = min(
            outcomes, key=lambda failures: (not all(map(_is_off_path, failures)), len(failures)), default=[]
        )
        if not package.each_needed and all(map(_is_off_path, best)):
            # It may keep a library for each torch or GPU. Another that fails matters only if it has kernels.
            found = [_changed(one, essential=False) for one in found] if package.code else best
        if not (package.named or package.catalogued):
            # Such as a video decoder without FFmpeg: it may never be used, and is no matter of CUDA.
            found = [_changed(one, essential=False) if _lacks_other_library(one) else one for one in found]
        found += self._not_found_by_name(package)
        if package.finds_runtime:
            found = [one for one in found if not _is_off_path(one)]
        yield from sorted(found, key=lambda one: (not one.essential, _is_off_path(one)))[:1]

    def _unmet(
        self, package: InstalledPackage, links: list[Link], essential: bool
    ) -> Iterator[linking.LoadFailure]:
        for requester, name, provider in links:
            where: dict[str, Any] = {"package": package.name, "library": package.relative(requester.path)}
            if provider:
                wanted = requester.needed_versions.get(name, ()) if provider.versions else ()
                # A shadowing library is named as such, with the folder that brings it.
                if not self._is_shadowing(name, provider):
                    for version in sorted(set(wanted) - provider.versions)[-1:]:
                        yield linking.MissingVersion(
                            **where, essential=essential, version=version, provider=provider.path
                        )
            elif name not in self.own and not _DRIVER_LIBRARY.match(name):
                stem = name.partition(".so")[0] + ".so."
                others = tuple(sorted(other for other in self.own if other.startswith(stem)))
                yield linking.MissingLibrary(**where, essential=essential, needed=name, other_versions=others)
            elif name in self.own and not set(self.own[name]) & set(package.libraries):
                folder = os.path.dirname(self.own[name][0])
                yield linking.LibraryOffPath(**where, essential=False, needed=name, folder=folder)

    def _not_found_by_name(self, package: GpuInstall) -> Iterator[linking.LoadFailure]:
        """The libraries that it opens at run time, which no DT_NEEDED entry shows."""
        for library in list(filter(None, map(self.loader.read, package.libraries)))[:1]:
            names = [
                name
                for name in package.artifact.links
                if name not in (*library.needed, *self.with_torch.loaded)
            ]
            links = [
                Link(library, name, self.loader.find(name, (library, *self.bare.program))) for name in names
            ]
            # It still works on the CPU, which may be all that it is there for beside a torch.
            essential = package.essential and (package.named or not self.has_torch)
            for failure in self._unmet(package.installed, links, essential):
                if not isinstance(failure, linking.MissingLibrary):
                    yield failure
                elif failure.needed.startswith(_ALWAYS_OPENED):
                    yield _changed(failure, when="any use")
                else:
                    yield _changed(failure, when="some uses", essential=False)

    def _undefined(
        self, package: GpuInstall, library: SharedObject, process: Process
    ) -> Iterator[linking.LoadFailure]:
        missing = set(filter(_TORCH_SYMBOL.match, library.imports)) if self.has_torch else set()
        # A package may load its own libraries by hand, one after another.
        siblings = filter(None, map(self.loader.read, package.installed.libraries))
        for provider in (*sorted(process.loaded.values(), key=lambda it: "torch" not in it.path), *siblings):
            if missing:
                missing -= provider.exports
        if missing:
            yield linking.UndefinedSymbols(
                package=package.name,
                library=package.installed.relative(library.path),
                essential=package.essential,
                symbols=tuple(sorted(missing)),
            )

    def _is_shadowing(self, name: str, chosen: SharedObject) -> bool:
        return (
            os.path.dirname(chosen.path) in self.loader.library_path
            and bool(_RUNTIME_LIBRARY.match(name))
            and name in self.own
            and not any(os.path.isfile(own) and filecmp.cmp(own, chosen.path) for own in self.own[name])
        )

    def _shadowed(self, links: Mapping[str, Collection[Link]]) -> Iterator[linking.LoadFailure]:
        by_folder: dict[str, list[tuple[str, Link]]] = {}
        for package, own in links.items():
            for link in (*own, *self._opened_by_name(own)):
                if link.provider and self._is_shadowing(link.name, link.provider):
                    by_folder.setdefault(os.path.dirname(link.provider.path), []).append((package, link))
        for folder, shadowed in by_folder.items():
            symbols, package, link = max(
                ((self._lost_symbols(link), package, link) for package, link in shadowed),
                key=lambda it: bool(it[0]),
            )
            yield linking.ShadowedLibraries(
                package=package,
                library=self.packages[package].relative(link.requester.path),
                essential=bool(symbols),
                folder=folder,
                names=tuple(sorted({link.name for _, link in shadowed})),
                symbols=symbols,
            )

    def _opened_by_name(self, links: Collection[Link]) -> Iterator[Link]:
        """cuDNN opens its own parts at run time. With no torch to load them first, packages so open the rest."""
        cudnn = next((link.provider for link in links if link.name.startswith("libcudnn.so")), None)
        opener = cudnn or next((link.requester for link in links if not self.has_torch), None)
        for name in self.own if opener else ():
            assert opener
            if name.startswith("libcudnn_") or (not self.has_torch and _RUNTIME_LIBRARY.match(name)):
                yield Link(opener, name, self.loader.find(name, (opener, *self.bare.program)))

    def _lost_symbols(self, link: Link) -> tuple[str, ...]:
        own = self.loader.read(self.own[link.name][0])
        if not own or not link.provider or link.name not in link.requester.needed:
            return ()
        return tuple(sorted((link.requester.imports & own.exports) - link.provider.exports))


def _is_off_path(failure: linking.LoadFailure) -> bool:
    return isinstance(failure, linking.LibraryOffPath)


def _changed(failure: linking.LoadFailure, **fields: Any) -> linking.LoadFailure:
    return type(failure)(**vars(failure) | fields)


def _lacks_other_library(failure: linking.LoadFailure) -> bool:
    return isinstance(failure, linking.MissingLibrary) and not _RUNTIME_LIBRARY.match(failure.needed)
