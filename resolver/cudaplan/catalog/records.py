"""One record type for each table of facts."""

from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaplan.model.answer import Evidence, Way
from cudaplan.model.hardware import Capability, Machine, Os, Target
from cudaplan.model.record import Row
from cudaplan.model.versions import Driver, Python


class Fact(Row):
    reference: str
    evidence: Evidence


class Architecture(Fact):
    """What holds for every GPU of one compute capability."""

    capability: Capability
    architecture: str
    first_driver: int | None = None
    last_driver: int | None = None
    jetson: bool = False
    isolated: bool = False
    """Runs only its own machine code, which runs nowhere else."""
    isolated_until: Version | None = None
    """The CUDA from which ordinary machine code runs on it too."""
    former_name: Capability | None = None


class Product(Fact):
    name: str
    chip: str = ""
    capability: Capability
    machine: Machine | None = None
    """Set where the GPU comes only with that processor."""
    pci_ids: tuple[str, ...] = ()


class Alias(Fact):
    alias: str
    gpu: str


class VirtualGpu(Fact):
    stem: str
    capability: Capability
    machine: Machine | None = None


class Instance(Fact):
    name: str
    provider: str
    gpu: str
    count: float = 1
    machine: Machine


class NameWord(Row):
    word: str
    role: Literal["noise", "series", "detail", "laptop", "model", "other-vendor"]


class QueryWord(Row):
    phrase: str
    field: str = ""
    value: str = ""


class DriverBranch(Fact):
    branch: int
    cuda: Version | None = None
    """The "CUDA Version" that nvidia-smi shows on this branch."""


class Toolkit(Fact):
    cuda: Version
    driver_linux: Driver
    driver_windows: Driver
    floor_linux: Driver | None = None
    """The oldest driver that runs its machine code, through minor-version compatibility."""
    floor_windows: Driver | None = None
    targets: tuple[Target, ...]
    min_gcc: int | None = None
    max_gcc: int | None = None
    max_msvc: int | None = None
    ptx_isa: Version

    def driver(self, os: Os | None) -> Driver:
        """The oldest driver that supports this CUDA fully."""
        return self.driver_windows if os == "windows" else self.driver_linux

    def floor(self, os: Os | None) -> Driver:
        return (self.floor_windows if os == "windows" else self.floor_linux) or self.driver(os)


class Nvrtc(Fact):
    cuda: Version
    version: str = ""
    targets: tuple[Target, ...]


class Source(Fact):
    """A place where builds are published."""

    name: str
    kind: Literal["wheel", "conda"]
    title: str
    rank: int = 2
    """Lower is preferred."""
    coverage: Literal["complete", "partial", "frozen"] = "partial"
    address: str = ""
    """An index's address or a conda channel; empty for the installer's own default."""


class Build(Fact):
    """A CUDA build of torch."""

    torch: Version
    cuda: Version
    source: str
    os: Os
    machine: Machine
    targets: tuple[Target, ...]
    pythons: tuple[Python, ...] = ()
    all_pythons: bool = False
    """Whether `pythons` is known to be the whole list."""
    nvrtc: Version | None = None
    """Where it is not known, that of `cuda`."""
    glibc: Version | None = None
    standing: Literal["advertised", "unadvertised", "inferred"] = "advertised"
    local: str = ""
    """The wheel's local version, such as `cu110`."""
    folder: str = ""
    platform_tag: str = ""
    conda_build: str = ""
    conda_specs: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    """conda channels needed beside the source's own."""
    filename: str = ""
    sha256: str = ""
    note: str = ""

    @property
    def version(self) -> str:
        return f"{self.torch}+{self.local}" if self.local else str(self.torch)


class Companion(Fact):
    """The torchvision or torchaudio that goes with the build named by `torch` to `machine`."""

    package: str
    torch: Version
    cuda: Version
    source: str
    os: Os
    machine: Machine
    version: Version
    host: str
    """The source that it comes from: releases with no CUDA code come from PyPI."""
    pythons: tuple[Python, ...] = ()
    targets: tuple[Target, ...] = ()
    """Those of its own kernels; empty where it has none, or they were not measured."""
    conda_build: str = ""
    filename: str = ""
    """`{python}` stands for a tag such as cp38. With `/` in front, it is at the index's top, not in a CUDA's folder."""
    sha256: str = ""


class ArchEntries(Fact):
    """What a torch release accepts in TORCH_CUDA_ARCH_LIST. With no entries, it never reads the variable."""

    torch: Version
    entries: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """Each is `Name=entries`."""


class NvrtcCap(Fact):
    """The highest target that these torch releases ask of these NVRTCs."""

    torch: SpecifierSet
    nvrtc: SpecifierSet
    cap: Capability
    note: str = ""


class CompilerLimit(Fact):
    """The gcc that torch insists on, or that is known to work, apart from what nvcc says that it accepts."""

    torch: SpecifierSet
    cuda: SpecifierSet
    gcc: SpecifierSet


class Triton(Fact):
    torch: Version
    triton: Version
    floor: Capability
    """The oldest GPU that Triton's documents support."""
    torch_floor: Capability = Capability(7, 0)
    """Below it, torch itself refuses to compile."""
    newest_python: Python
    windows_package: str = ""
    """Empty where there is none for this Triton."""
    aarch64: bool = False
    """Whether the Arm build is known to bring Triton."""
    aarch64_on_index: bool = False
    """Whether Triton's Arm wheel is only on the index that torch comes from, and not on PyPI."""
    ptxas: Version | None = None
    """The CUDA of the ptxas in Triton's wheel."""
    second_ptxas: Version | None = None
    second_ptxas_from: Capability | None = None
    """From this capability on, Triton uses its second ptxas."""
    windows_ptxas: Version | None = None
    own_ptxas: SpecifierSet | None = None
    """The releases whose CUDA 11 wheels for Linux bring a ptxas of their own, and point Triton to it."""
    older_drivers: bool = False
    """Whether its kernels are reported to load on some drivers that are too old for its ptxas."""


class Fault(Fact):
    """A known fault of some builds. An empty condition holds everywhere."""

    id: str
    torch: SpecifierSet
    cuda: SpecifierSet | None = None
    sources: tuple[str, ...] = ()
    os: Os | None = None
    capability: Capability | None = None
    glibc: SpecifierSet | None = None
    with_package: str = ""
    affects: Way
    partial: bool = False
    """Only some operations fail, so it is a warning."""
    problem: str
    pin: str = ""
    """A requirement that avoids the fault."""
    fix: str = ""


class Image(Fact):
    """A container image that is known to exist."""

    image: str
    kind: Literal["cuda", "python", "conda"]
    version: str = ""
    glibc: Version
    gcc: Version | None = None
