"""Write a lock's files into a folder."""

import os
from pathlib import Path

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan_service.solve.result import FILE_NAMES, HEADER, Lock


def check_folder(folder: Path) -> None:
    """An earlier lock is replaced; a file of the user's own, such as their requirements.txt, never is."""
    for name in FILE_NAMES:
        path = folder / name
        if path.exists() and not (path.is_file() and HEADER.encode() in path.read_bytes()[:200]):
            raise InputError(
                f"{shown(str(path), 300)} was not written by cudaplan, so it stays: choose another folder.",
                field="output",
            )


def write_folder(lock: Lock, folder: Path) -> None:
    # The names may have come from a server.
    if strange := sorted(lock.files.keys() - set(FILE_NAMES)):
        raise OutsideError(
            f"The lock holds {shown(strange[0])}, which this cudaplan does not know: use --json."
        )
    check_folder(folder)
    try:
        _replace_files(lock, folder)
    except OSError as error:
        raise OutsideError(f"Cannot write the lock in {folder}: {error.strerror}.") from None


def _replace_files(lock: Lock, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for name, text in lock.files.items():
            (folder / f".{name}.new").write_bytes(text.encode())
        for name in FILE_NAMES:
            if name in lock.files:
                os.replace(folder / f".{name}.new", folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    finally:
        for name in lock.files:
            (folder / f".{name}.new").unlink(missing_ok=True)
