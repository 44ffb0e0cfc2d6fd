"""glibc's dynamic loader, followed on paper: which file it would choose for each library. Nothing is loaded."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from cudaplan.binaries import BinaryError
from cudaplan.binaries.symbols import SharedObject, read_shared_object
from cudaplan_service.host.toolchain import output_of

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class Link(NamedTuple):
    """One DT_NEEDED entry, and what meets it."""

    requester: SharedObject
    name: str
    provider: SharedObject | None


class Loader:
    """The search of ld.so(8), under one LD_LIBRARY_PATH."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        # An empty or relative entry depends on the folder that a program is started in.
        self.library_path = [
            os.path.normpath(folder)
            for folder in re.split("[:;]", environ.get("LD_LIBRARY_PATH", ""))
            if os.path.isabs(folder)
        ]
        self.read = cache(_read)
        self._system = _system_libraries()

    def find(self, name: str, chain: tuple[SharedObject, ...]) -> SharedObject | None:
        """`chain` is the object that needs `name`, then the one that needed that, and so on to the program."""
        requester = chain[0]
        inherited = () if requester.runpath else chain
        folders = [
            *(folder for one in inherited for folder in _expanded(one.rpath, one)),
            *self.library_path,
            *_expanded(requester.runpath, requester),
        ]
        paths = [os.path.join(folder, name) for folder in folders]
        paths += [*self._system.get(name, ()), *(os.path.join(folder, name) for folder in _DEFAULT_FOLDERS)]
        found = (self.read(path) for path in (_expanded((name,), requester) if "/" in name else paths))
        return next((one for one in found if one and one.machine == requester.machine), None)


@dataclass
class Process:
    """The libraries that a process would have loaded. One that is loaded meets every later need of its name."""

    loader: Loader
    program: tuple[SharedObject, ...] = ()
    """The interpreter, if it could be read: conda's gives its RPATH to everything that it loads."""
    loaded: dict[str, SharedObject] = field(default_factory=dict)

    def copy(self) -> "Process":
        return Process(self.loader, self.program, self.loaded.copy())

    def load(self, library: SharedObject) -> list[Link]:
        """As dlopen, breadth first, but going on past what is missing."""
        self.loaded.setdefault(library.soname or library.path, library)
        links, queue = [], deque([(library, *self.program)])
        while queue:
            chain = queue.popleft()
            for name in chain[0].needed:
                provider = self.loaded.get(name)
                if not provider and (provider := self.loader.find(name, chain)):
                    self.loaded[name] = provider
                    self.loaded.setdefault(provider.soname or name, provider)
                    queue.append((provider, *chain))
                links.append(Link(chain[0], name, provider))
        return links


def _read(path: str) -> SharedObject | None:
    try:
        return read_shared_object(path) if os.path.isfile(path) else None
    except BinaryError:
        return None


def _expanded(folders: tuple[str, ...], owner: SharedObject) -> Iterator[str]:
    origin = os.path.dirname(owner.path)
    for folder in folders:
        expanded = folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        if os.path.isabs(expanded):
            yield os.path.realpath(expanded)


def _system_libraries() -> dict[str, list[str]]:
    """What /etc/ld.so.cache lists."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or shutil.which("ldconfig")
    listed: dict[str, list[str]] = {}
    for name, path in re.findall(r"(?m)^\t(\S+) \(.*\) => (.+)$", output_of(ldconfig, "-p")):
        listed.setdefault(name, []).append(path)
    return listed
