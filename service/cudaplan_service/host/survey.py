"""Everything that an environment's files say of its GPU packages. verify and doctor both judge this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudaplan.catalog import Catalog
from cudaplan.model.linking import LoadFailure
from cudaplan.model.stack import Stack
from cudaplan_service.host.gpu_packages import GpuInstall, GpuPackageReader
from cudaplan_service.host.linking import LinkCheck
from cudaplan_service.host.loader import Loader
from cudaplan_service.host.packages import InstalledPackage


@dataclass(frozen=True, kw_only=True)
class Survey:
    gpu_packages: Sequence[GpuInstall] = ()
    failures: tuple[LoadFailure, ...] = ()
    tied_to_torch: tuple[str, ...] = ()
    """The packages that use torch's unstable ABI: a change of torch obliges to rebuild or replace them."""
    unreadable: tuple[str, ...] = ()

    def added_to(self, stack: Stack) -> Stack:
        installed = {package.name: package.component for package in self.gpu_packages}
        return stack._replace(
            components={**stack.components, **installed}, observed=(*stack.observed, *self.failures)
        )


def survey(
    packages: Mapping[str, InstalledPackage],
    *,
    named: Collection[str],
    planned: bool = False,
    python: Path,
    prefix: Path,
    environ: Mapping[str, str],
    stack: Stack,
    catalog: Catalog,
) -> Survey:
    """`stack` gives the platform, the Python and the torch. `environ` is that of a shell in the environment."""
    loader = Loader(environ)
    reader = GpuPackageReader(stack, catalog, loader.read, planned)
    found = reader.read(packages, named)
    check = LinkCheck(packages, python, prefix, loader)
    return Survey(
        gpu_packages=found,
        failures=tuple(check.failures(found)),
        tied_to_torch=tuple(package.name for package in found if package.tied_to_torch),
        unreadable=tuple(reader.unreadable),
    )
