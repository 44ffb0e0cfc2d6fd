"""Read the indexes that uv uses, for what uv does not tell: Requires-Python, dates, and the files it passed over."""

import re
import ssl
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import ACCEPT_JSON_PREFERRED, parse_links_stream

from cudaplan.errors import OutsideError
from cudaplan.model.versions import normalised
from cudaplan_service.harvest import pip_settings
from cudaplan_service.harvest.transport import MissingError, NotAnIndexError, RetryPolicy, Transport, public
from cudaplan_service.solve.contents import Contents, read_contents
from cudaplan_service.solve.releases import Release
from cudaplan_service.solve.uv import Uv

Item = TypeVar("Item")
Result = TypeVar("Result")

_FILE = re.compile(r"([\w.-]+?)-(\d[^-]*)(?:-.*\.whl|\.tar\.gz|\.zip)")
_LOGIN = re.compile(r"password|log.?[io]n|sign.?in|\bsso\b|saml|oauth|authenticat", re.IGNORECASE)


class _Link(NamedTuple):
    filename: str
    url: str
    requires_python: str | None = None
    uploaded: str | None = None
    yanked: bool = False


class Listings:
    """An index that cannot be read here, though uv could, leaves a note and no releases: uv has ways to log in
    that this has not. One that answers with a login page raises, since uv takes that for an empty index."""

    def __init__(self, uv: Uv, option_lines: Iterable[str] = ()) -> None:
        self.uv, self.workspace = uv, uv.workspace
        self.option_lines = tuple(option_lines)
        self._releases: dict[str, list[Release]] = {}
        self._contents: dict[str, Contents | None] = {}
        self.incomplete = False
        self.transport = Transport(RetryPolicy(tries=3))
        self.transport.options = _connection_options(self.workspace.runner.environ)
        mirrors = self.workspace.settings.mirrors
        for address in filter(None, (mirrors.pypi, mirrors.pytorch_index)):
            self.transport.add_address(address)

    def releases(self, name: str) -> list[Release]:
        """The newest first."""
        self.load([name])
        return self._releases[name]

    def release(self, name: str, version: str) -> Release | None:
        return next((one for one in self.releases(name) if str(one.version) == version), None)

    def load(self, names: Iterable[str]) -> None:
        if new := [name for name in dict.fromkeys(names) if name not in self._releases]:
            _ = self._flat_links
            self._releases.update(zip(new, self.in_parallel(self._read_project, new), strict=True))

    def contents(self, url: str) -> Contents | None:
        """What a file says of itself; none where it cannot be read."""
        if url not in self._contents:
            self._contents[url] = None
            unreadable = (OutsideError, OSError, EOFError, zipfile.BadZipFile, tarfile.TarError)
            with suppress(*unreadable), self.transport.open(self.transport.add_address(url)) as file:
                self._contents[url] = read_contents(file, unquote(urlsplit(url).path))
        return self._contents[url]

    def in_parallel(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Do network work that Ctrl-C and the time limit can end."""
        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                while wait(futures, timeout=0.2).not_done:
                    self.workspace.runner.check()
            except BaseException:
                self.transport.stopped.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    @cached_property
    def _places(self) -> tuple[list[str], list[str]]:
        """The indexes, and the find-links pages and folders."""
        indexes, flat = self.uv.indexes(self.option_lines)
        return [*map(self.transport.add_address, indexes)], [*map(self.transport.add_address, flat)]

    @cached_property
    def _flat_links(self) -> list[_Link]:
        return [link for place in self._places[1] for link in self._links(place, None)]

    def _read_project(self, name: str) -> list[Release]:
        pages = (self._links(f"{index.rstrip('/')}/{name}/", name) for index in self._places[0])
        releases: dict[Version, Release] = {}
        for link in (*(link for page in pages for link in page), *self._flat_links):
            found = _FILE.fullmatch(link.filename)
            if (
                not found
                or link.yanked
                or _normalised(found[1]) != name
                or not (version := _version(found[2]))
            ):
                continue
            release = releases.get(version) or releases.setdefault(
                version, Release(name=name, version=version)
            )
            release.files.setdefault(link.filename, link.url)
            release.requires_python = release.requires_python or link.requires_python
            if link.uploaded and not release.released:
                with suppress(ValueError):
                    release.released = date.fromisoformat(link.uploaded[:10])
        return sorted(releases.values(), key=lambda release: release.version, reverse=True)

    def _links(self, url: str, project: str | None) -> list[_Link]:
        try:
            if url.startswith("file:") or "://" not in url:
                return _local_links(url)
            return _page_links(self.transport.page(url, ACCEPT_JSON_PREFERRED), url, project)
        except (MissingError, FileNotFoundError):
            return []
        except NotAnIndexError:
            raise
        except (OutsideError, OSError, ValueError, KeyError, TypeError):
            self.incomplete = True
            place = url.removesuffix(f"/{project}/")
            self.uv.caveat(
                f"{public(place)} could not be read beside uv, so it was not searched for newer releases or source."
            )
            return []


def _page_links(response: requests.Response, url: str, project: str | None) -> list[_Link]:
    if "json" in response.headers.get("Content-Type", ""):
        # pypi_simple's own models take eight times as long, and a large lock reads 150,000 entries.
        return [
            _Link(
                file["filename"],
                file["url"] if "://" in file["url"] else urljoin(response.url, file["url"]),
                file.get("requires-python"),
                file.get("upload-time"),
                bool(file.get("yanked")),
            )
            for file in response.json()["files"]
        ]
    text = response.content.decode("utf-8", "replace")
    links = list(_html_links(text, response.url))
    if not any(_FILE.fullmatch(link.filename) for link in links) and _is_other_page(
        text, response.url, project
    ):
        raise NotAnIndexError(
            f"{public(url)} answers with a web page that lists no packages; it may need a login"
        )
    return links


def _is_other_page(text: str, final_url: str, project: str | None) -> bool:
    """Tell a login or error page from the page of a project that has no files."""
    own_name = re.compile((project or r"\Z").replace("-", "[-_.]"), re.IGNORECASE)
    if _LOGIN.search(own_name.sub("", f"{urlsplit(final_url).path} {text}")):
        return True
    return bool(re.sub(r"<[^<>]*>", "", text).strip()) and not own_name.search(text)


def _html_links(text: str, base: str) -> Iterator[_Link]:
    for link in parse_links_stream([text], base):
        yield _Link(
            unquote(urlsplit(link.url).path.rpartition("/")[2]),
            link.url.partition("#")[0],
            link.get_str_attrib("data-requires-python"),
            link.get_str_attrib("data-upload-time"),
            "data-yanked" in link.attrs,
        )


def _local_links(place: str) -> list[_Link]:
    path = Path(url2pathname(urlsplit(place).path) if place.startswith("file:") else place).absolute()
    page = path if path.is_file() else path / "index.html"
    if page.is_file():
        return list(_html_links(page.read_text(encoding="utf-8", errors="replace"), page.as_uri()))
    return [_Link(file.name, file.as_uri()) for file in path.iterdir()]


_normalised = lru_cache(maxsize=1024)(normalised)


@lru_cache(maxsize=4096)
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _connection_options(environ: dict[str, str]) -> Callable[[str], dict[str, Any]]:
    """The certificates and the proxy that uv is given."""
    pip = pip_settings.read(environ)
    bundle = environ.get("SSL_CERT_FILE") or pip.get("cert") or environ.get("REQUESTS_CA_BUNDLE")
    bundle = bundle or ssl.get_default_verify_paths().cafile
    trusted = (environ.get("UV_INSECURE_HOST") or pip.get("trusted-host", "")).split()
    shared = {
        "cert": environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        "proxies": dict.fromkeys(("http", "https"), pip["proxy"]) if "proxy" in pip else None,
    }

    def options(url: str) -> dict[str, Any]:
        parts = urlsplit(url)
        return shared | {"verify": False if {parts.hostname, parts.netloc} & {*trusted} else bundle}

    return options
