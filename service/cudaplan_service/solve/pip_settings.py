"""Read pip's settings, and pass them on to uv, which reads none of them."""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudaplan.errors import InputError
from cudaplan.text import decode

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")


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


def for_uv(environ: Mapping[str, str], index_url: str | None) -> tuple[dict[str, str], list[str]]:
    """Variables and flags for uv. A plan's own index wins over uv's variables, which win over pip's settings.

    Addresses go in variables, because they may hold a login and a command line is public.
    """
    pip = read(environ)
    variables, flags = {}, []
    if not any(environ.get(name) for name in _INDEX_VARIABLES):
        if "index-url" in pip:
            variables["UV_DEFAULT_INDEX"] = pip["index-url"]
        if "extra-index-url" in pip:
            variables["UV_INDEX"] = " ".join(pip["extra-index-url"].split())
            # As pip does. uv's own default would stop at an extra index's stale copy of a package.
            variables["UV_INDEX_STRATEGY"] = environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on") and not index_url:
            flags.append("--no-index")
    if index_url:
        variables["UV_DEFAULT_INDEX"] = index_url
    # pip passes over a folder that does not exist; uv would stop.
    links = [link for link in pip.get("find-links", "").split() if "://" in link or os.path.isdir(link)]
    fallbacks = {
        "UV_FIND_LINKS": ",".join(link if "://" in link else os.path.abspath(link) for link in links),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert")
        or environ.get("REQUESTS_CA_BUNDLE")
        or environ.get("CURL_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": pip.get("proxy"),
        "HTTPS_PROXY": pip.get("proxy"),
        "UV_HTTP_TIMEOUT": (pip.get("timeout") or pip.get("default-timeout") or "").partition(".")[0],
    }
    for name, value in fallbacks.items():
        if value and not environ.get(name) and not environ.get(name.lower()):
            variables[name] = value
    return variables, flags
