"""Tell how firmly a library is tied to the torch that it was built against."""

import re
from typing import Literal

from cudaplan.binaries.library import TORCH_LINK, Library
from cudaplan.binaries.symbols import read_shared_object

TorchAbi = Literal["none", "stable", "unstable"]

# A C++ name in one of torch's namespaces, as gcc mangles it.
_TORCH_CXX = re.compile(r"_Z(?:T[HISVW]|GV)?Z?N[KRO]*(?:2at|3c10|5torch|6caffe2)")


def torch_abi(path: str, library: Library) -> tuple[TorchAbi | None, bool | None]:
    """The ABI of the library at `path`, and for the unstable one on Linux, whether it uses `__cxx11`.

    The stable ABI is plain C (`aoti_torch_*`, `torch_*`), and holds for later releases of torch.
    """
    if not any(map(TORCH_LINK.match, library.needed)):
        return "none", None
    if not (shared := read_shared_object(path)):
        return _of_dll(path), None
    if unstable := [name for name in shared.imports if _TORCH_CXX.match(name)]:
        return "unstable", any("cxx11" in name for name in unstable)
    stable = any(name.startswith(("aoti_torch_", "torch_")) for name in shared.imports)
    return "stable" if stable else "none", None


def _of_dll(path: str) -> TorchAbi | None:
    import pefile

    try:
        with pefile.PE(path, fast_load=True) as pe:
            pe.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
            dlls = getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())
            names = [
                it.name for dll in dlls if TORCH_LINK.match(dll.dll.decode("latin-1")) for it in dll.imports
            ]
    except pefile.PEFormatError:
        return None
    # MSVC's C++ names start with a question mark.
    return (
        None
        if not names
        else "unstable"
        if any(name and name.startswith(b"?") for name in names)
        else "stable"
    )
