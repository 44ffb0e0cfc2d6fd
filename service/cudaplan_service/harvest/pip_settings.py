"""Read pip's settings from its files and variables."""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudaplan.errors import InputError
from cudaplan.text import decode


def _config_files(environ: Mapping[str, str]) -> Iterator[Path]:
    """pip's files, the weakest first."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    home = Path(environ.get("HOME") or environ.get("USERPROFILE") or Path.home())
    if sys.platform == "win32":
        name = "pip.ini"
        system = [Path(environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")]
        user = [home / "pip", Path(environ.get("APPDATA", home), "pip")]
    else:
        name = "pip.conf"
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        system = [*(Path(folder, "pip") for folder in shared), Path("/etc")]
        user = [home / ".pip", Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
        if sys.platform == "darwin":
            system.append(Path("/Library/Application Support/pip"))
            user.append(home / "Library/Application Support/pip")
    if named and os.path.exists(named):
        user = []
    yield from (folder / name for folder in (*system, *user, Path(sys.prefix)))
    if named:
        yield Path(named)


def read(environ: Mapping[str, str]) -> dict[str, str]:
    """The options of `pip install`: variables win over `[install]`, which wins over `[global]`."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files(environ):
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(decode(path.read_bytes()))
        except OSError:
            continue
        except configparser.Error as error:
            # The parser's own message quotes the line, which may hold a password.
            line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
            raise InputError(f"pip's settings in {path} cannot be read: see line {line}.") from None
        for section, options in sections.items():
            if parser.has_section(section):
                options.update((_key(key), value.strip("\"'")) for key, value in parser.items(section))
    variables = {
        _key(name[4:]): value.strip() for name, value in environ.items() if name.startswith("PIP_") and value
    }
    return {
        key: value for key, value in (sections["global"] | sections["install"] | variables).items() if value
    }


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")
