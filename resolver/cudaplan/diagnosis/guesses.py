"""What a thin text may mean. An error picks among these guesses; none of them raises an alarm by itself."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from cudaplan.catalog import Catalog
from cudaplan.catalog.records import Build
from cudaplan.diagnosis.assembly import Setup
from cudaplan.diagnosis.builds import NO_CUDA_ON_PYPI, whose
from cudaplan.diagnosis.tables import ErrorPattern
from cudaplan.model.hardware import Capability
from cudaplan.model.stack import Stack
from cudaplan.rules import reach

# With torch unknown, it is blamed only where at least this share of the builds lacks the GPU.
_OFTEN = 0.25
# From this share on, a bare CUDA version that would serve the GPU is more likely the driver's than torch's.
_MOSTLY = 0.5


class Guess(NamedTuple):
    stack: Stack
    assumed: dict[str, str]


def of_builds(setup: Setup, builds: tuple[Build, ...]) -> Iterator[Guess]:
    for stack in setup.torch.stacks(builds):
        yield Guess(stack, {"cuda": "Of the builds that the text may mean, this one gives the error."})


def likeliest(setup: Setup, error: ErrorPattern, catalog: Catalog) -> Iterator[Guess]:
    """The usual ways to fill the gaps, for a trouble that may have other causes too."""
    torch, stack = setup.torch, setup.stack
    bare = setup.some_cuda if "bare" in error.readings else None
    if error.way == "extensions":
        if bare and not stack.nvcc:
            yield Guess(stack._replace(nvcc=bare), {"nvcc": whose(bare, "the toolkit")})
        return
    if "default" in error.readings and _conda_falls_back(setup, catalog):
        why = f"conda has no torch {stack.torch} for CUDA {stack.cuda}, and then takes the CPU-only build."
        yield Guess(stack.with_torch(cuda=None, cpu_only=True), {"cpu_only": why})
    if stack.cuda or stack.torch_build.cpu_only or stack.torch_build.targets or setup.is_foreign:
        return
    if "default" in error.readings and torch.from_pypi and _pypi_lacks_cuda(setup, catalog):
        yield Guess(torch.stated.with_torch(cpu_only=True), {"cpu_only": NO_CUDA_ON_PYPI})
    if "default" in error.readings and not torch.conda:
        for usual in torch.stacks(build for build in torch.likely if build.source == "pypi"):
            yield Guess(usual, {"cuda": "The text names no build, so it is taken to be PyPI's."})
    if bare and not torch.possible:
        yield Guess(stack.with_torch(cuda=bare), {"cuda": whose(bare, "torch")})


def _conda_falls_back(setup: Setup, catalog: Catalog) -> bool:
    """Whether conda was asked for a release and a CUDA that were never built together."""
    torch, stack = setup.torch, setup.stack
    is_asked = any("conda_cuda" in clue.facts for clue in torch.clues)
    builds = catalog.releases.get(stack.torch, ()) if stack.torch and torch.conda and is_asked else ()
    return bool(builds and stack.cuda) and not any(build.cuda == stack.cuda for build in builds)


def _platform(stack: Stack) -> tuple[str, str]:
    return stack.os or "linux", stack.machine or "x86_64"


def _pypi_lacks_cuda(setup: Setup, catalog: Catalog) -> bool:
    """With the release unknown, it is one of the many that have none."""
    platform = _platform(setup.stack)
    builds = setup.torch.possible or catalog.builds
    with_cuda = {b.torch for b in builds if b.source == "pypi" and (b.os, b.machine) == platform}
    return platform != ("linux", "x86_64") and len(with_cuda) < _OFTEN * len({b.torch for b in builds})


class Odds(NamedTuple):
    """How the builds that the text leaves open stand to its GPUs."""

    unserved: Capability | None
    """A GPU that torch probably has no code for."""
    cleared: bool
    """Whether every one of them has code for every GPU."""


def odds(setup: Setup, suspect: bool, catalog: Catalog) -> Odds:
    """`suspect`: an extension is in play, so torch is blamed only where no build could serve."""
    stack = setup.stack
    devices = [gpu.capability for gpu in setup.gpus.here]
    # A name that fits several capabilities is enough where the best of them fails too.
    devices = devices or [max(fits) for fits in setup.gpus.unclear.values() if fits]
    dated = _of_its_age(setup, catalog)
    builds = setup.torch.likely or [build for build in dated if stack.cuda in (None, build.cuda)]
    named = [build for build in builds if build.cuda == setup.some_cuda]

    def lacking(device: Capability, among: list[Build] | tuple[Build, ...]) -> list[Build]:
        return [build for build in among if reach(build.targets, device, build.cuda, catalog) != "yes"]

    newest = max(catalog.releases)
    for device in devices if builds else ():
        unfit, unfit_named = lacking(device, builds), lacking(device, named)
        share = len(unfit) / len(builds)
        if share == 1 or (named and len(unfit_named) == len(named)):
            return Odds(device, False)
        is_dropped = not stack.torch and any(build.torch == newest for build in unfit)
        is_doubted = named and len(unfit_named) < _OFTEN * len(named)
        if not suspect and (is_dropped or share >= (_MOSTLY if is_doubted else _OFTEN)):
            return Odds(device, False)
    is_narrowed = bool(stack.cuda or setup.torch.likely or setup.clues.best("torch_since"))
    return Odds(
        None, bool(is_narrowed and builds and devices and not any(lacking(d, builds) for d in devices))
    )


def _of_its_age(setup: Setup, catalog: Catalog) -> list[Build]:
    """The wording of a message, and the Python in a traceback's paths, date the torch that printed it."""
    since = max((Version(clue.facts["torch_since"]) for clue in setup.clues.all("torch_since")), default=None)
    python = setup.stack.python
    platform = _platform(setup.stack)
    builds = [b for b in catalog.builds if (b.os, b.machine) == platform and (not since or b.torch >= since)]
    return [build for build in builds if not python or python in catalog.artifact(build).pythons] or builds
