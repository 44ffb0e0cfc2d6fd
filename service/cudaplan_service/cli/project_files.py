"""A project's files on disk: find them, read them as they were saved, and write them back the same way."""

import codecs
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan.model.answer import ProjectText
from cudaplan.projects import MAX_SIZE, read_project

_WANTED = re.compile(
    r"pyproject\.toml|.*(?:environment|conda|(?<![a-z])env(?![a-z])).*\.ya?ml|.*requirements.*\.(?:txt|in)"
    r"|requirements/.*\.(?:txt|in)"
)
_FOR_OTHER_MACHINES = re.compile(
    r"(?<![a-z])(?:cpu|rocm|amd|mac|macos|osx|apple|mps|xpu|tpu|npu|docs?|lock)(?![a-z])"
)
_MOST_BYTES = 4 * MAX_SIZE


class ProjectFolder:
    """Remembers each file's encoding. A byte that is no UTF-8 passes through as it is."""

    def __init__(self) -> None:
        self._encodings: dict[str, str] = {}

    def read(self, paths: Iterable[str]) -> tuple[ProjectText, ...]:
        """These files, or those found in these folders, and all that they include."""
        names = [name for path in paths for name in (_found_in(path) if os.path.isdir(path) else [path])]
        given = [("stdin" if name == "-" else name, self._text(name)) for name in dict.fromkeys(names)]
        return tuple(
            ProjectText(name=file.name, text=file.text) for file in read_project(given, self.load).files
        )

    def load(self, name: str) -> str | None:
        return self._text(name) if os.path.isfile(name) else None

    def encode(self, name: str, text: str) -> bytes:
        return text.encode(self._encodings.get(name, "utf-8"), "surrogateescape")

    def write(self, texts: dict[str, str]) -> None:
        """Every new text is on disk before the first file is replaced. A link keeps pointing at its file."""
        staged: dict[str, str] = {}
        try:
            for name, text in texts.items():
                target = os.path.realpath(name)
                handle, staged[target] = tempfile.mkstemp(dir=os.path.dirname(target), prefix=".cudaplan-")
                with open(handle, "wb") as file:
                    file.write(self.encode(name, text))
                    os.fsync(file)
                shutil.copymode(target, staged[target])
            for target, temporary in staged.items():
                os.replace(temporary, target)
        except OSError as error:
            raise OutsideError(f"{shown(name, 300)} cannot be written: {error.strerror}.") from None
        finally:
            for temporary in staged.values():
                Path(temporary).unlink(missing_ok=True)

    def _text(self, name: str) -> str:
        try:
            with click.open_file(name, "rb") as file:
                data: bytes = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise InputError(f"{shown(name, 300)}: {error.strerror}.", field="project") from None
        if len(data) > _MOST_BYTES:
            raise InputError(f"{shown(name, 300)} holds over {MAX_SIZE:,} characters.", field="project")
        # The mark stays in the text, so that it is written back.
        encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")
        self._encodings["stdin" if name == "-" else name] = encoding
        try:
            return data.decode(encoding, "surrogateescape")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{shown(name, 300)} is damaged UTF-16: {error.reason}.", field="project"
            ) from None


def _found_in(folder: str) -> list[str]:
    """The dependency files at the top of a folder and in its `requirements/`, the plainest names first."""
    root = Path(folder)
    paths = [path for path in (*root.glob("*"), *root.glob("requirements/*")) if path.is_file()]
    inside = {path: path.relative_to(root).as_posix().lower() for path in paths}
    found = [
        p
        for p, name in inside.items()
        if _WANTED.fullmatch(name) and not _FOR_OTHER_MACHINES.search(name) and name[0] != "."
    ]
    if not found:
        raise InputError(
            f"{shown(folder, 300)} holds no requirements file, environment.yml or pyproject.toml.",
            field="project",
        )
    found.sort(
        key=lambda path: (
            (".yml", ".yaml", ".txt", ".in", ".toml").index(path.suffix.lower()) // 2,
            len(path.name),
            path,
        )
    )
    return [path.as_posix() for path in found]
