"""What the dynamic loader would run into in an installed environment, as found by reading its files."""

from typing import Literal

from cudaplan.model.details import Details


class AboutLinking(Details): ...


class LoadFailure(AboutLinking):
    package: str
    library: str
    """The file that would not load, as a path within its site-packages."""
    essential: bool
    """Whether the package cannot do without it."""


class UndefinedSymbols(LoadFailure):
    """The library imports symbols that the installed torch does not export."""

    symbols: tuple[str, ...]


class MissingLibrary(LoadFailure):
    needed: str
    other_versions: tuple[str, ...]
    """Files of the environment that differ from `needed` only in their version."""
    when: Literal["loading", "any use", "some uses"] = "loading"
    """The last two are for a library that is opened by name, as the facts say, and is in no DT_NEEDED entry."""


class LibraryOffPath(LoadFailure):
    """The environment has the needed library, but in a folder that the loader does not search.

    Never essential: many packages load NVIDIA's wheels by their paths, which no file's header shows.
    """

    needed: str
    folder: str


class MissingVersion(LoadFailure):
    """The library that the loader would choose is too old: it lacks a version such as GLIBCXX_3.4.29."""

    version: str
    provider: str


class ShadowedLibraries(LoadFailure):
    """A folder of LD_LIBRARY_PATH holds other versions of the environment's libraries."""

    folder: str
    names: tuple[str, ...]
    symbols: tuple[str, ...]
    """Those that `library` imports, and that only the environment's own version exports."""


class IncompleteToolkit(AboutLinking):
    """The folder that torch would take as CUDA_HOME lacks a part of the toolkit."""

    home: str
    missing: tuple[str, ...]
    real_home: str | None
    """Where nvcc says that its toolkit is."""
