"""What a torch wheel asks for and is built with, which other packages must agree with."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

from cudaplan.binaries.archives import members, reading
from cudaplan.catalog.records import Build
from cudaplan_service.harvest.index import WheelFile
from cudaplan_service.harvest.measurements import PublishedFile
from cudaplan_service.harvest.metadata import Metadata, read_metadata, spelled_requirements
from cudaplan_service.harvest.package_code import cudnn_major
from cudaplan_service.harvest.scope import Scope

_LONGEST_C10 = 1 << 26


def with_metadata(scope: Scope, builds: Mapping[WheelFile, Build]) -> Iterator[Build]:
    """The same builds, with `requires`, `cudnn` and `cxx11`. A known row that has any of them is not read again."""
    unread = [
        wheel.package for wheel, it in builds.items() if not (it.requires or it.cudnn) and it.cxx11 is None
    ]
    results = scope.measurements.run(
        "torch's metadata", _read, unread, part="the metadata of ", counted=False
    )
    for wheel, build in builds.items():
        if result := results.get(wheel.package):
            metadata = Metadata(**result["metadata"])
            build = build.but(
                requires=spelled_requirements(
                    metadata.requires, (build.os, build.machine), _is_gpu_dependency, ()
                ),
                cudnn=cudnn_major(metadata.libraries, metadata),
                cxx11=result["cxx11"],
            )
        yield build


def _read(file: IO[bytes], package: PublishedFile) -> dict[str, Any]:
    metadata = read_metadata(file, package.filename)
    return {"metadata": dataclasses.asdict(metadata), "cxx11": _cxx11(file, package.filename)}


def _is_gpu_dependency(name: str) -> bool:
    return name.startswith(("nvidia-", "cuda-")) or "triton" in name


def _cxx11(file: IO[bytes], filename: str) -> bool | None:
    """libc10 is small, and its functions take strings, whose mangled names tell the ABI."""
    with reading(filename):
        for _, stream in members(file, filename, lambda name: name == "torch/lib/libc10.so"):
            return bool(re.search(rb"_ZN3c10\w{1,200}__cxx11", stream.read(_LONGEST_C10)))
    return None
