"""Fetch pages and parts of files, over links that fail. Credentials stay out of every message."""

import hashlib
import io
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, TypeVar
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests
import urllib3

from cudaplan.credentials import without_credentials
from cudaplan.errors import OutsideError

Result = TypeVar("Result")

_FIRST_RANGE, _LONGEST_RANGE = 1 << 18, 1 << 26
_LONGEST_WAIT = 60.0


class RefusedError(OutsideError):
    """The server's answer is final, so trying again is of no use."""


class MissingError(RefusedError):
    """There is no such page or file."""


class NotAnIndexError(RefusedError):
    """The server answers, but with a login page or with redirects that never end."""


class ForbiddenError(RefusedError):
    """HTTP 403. A login may be needed, but S3 and some mirrors also say it of what they lack."""


class UnreachableError(OutsideError):
    """Every try failed."""


class _TryAgainError(Exception):
    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    tries: int = 6
    timeout: float = 30
    """The seconds without a byte after which a connection counts as stalled."""
    first_wait: float = 1
    """The seconds before the second try; each later wait is twice the last."""


def public(address: str) -> str:
    """An address without its password, conda token or query; a path as it is."""
    return without_credentials(address) if "://" in address else address


class Transport:
    """HTTP with retries and back-off, and `file:` addresses. One may be shared by threads."""

    def __init__(self, retries: RetryPolicy, progress: Callable[[str], None] = lambda text: None) -> None:
        self.retries = retries
        self.progress = progress
        self.stopped = threading.Event()
        self.options: Callable[[str], dict[str, Any]] = lambda url: {}
        """Further arguments of requests for an address, such as `verify` and `proxies`."""
        self._credentials: dict[tuple[str, str], tuple[str, str]] = {}
        self._local = threading.local()
        self._reads_files = False

    def add_address(self, address: str) -> str:
        """Strip the credentials from an address that the user gave. They are sent to that server only."""
        parts = urlsplit(address)
        self._reads_files |= parts.scheme == "file"
        if parts.username is None:
            return address
        host = parts.netloc.rpartition("@")[2]
        self._credentials[parts.scheme, host] = (unquote(parts.username), unquote(parts.password or ""))
        return parts._replace(netloc=host).geturl()

    def page(self, url: str, accept: str = "*/*") -> requests.Response:
        def fetch() -> requests.Response:
            response = self.get(url, {"Accept": accept})
            _ = response.content
            return response

        return self.with_retries(url, fetch)

    @contextmanager
    def open(self, url: str, sha256: str = "", *, whole: bool = False) -> Iterator[IO[bytes]]:
        """A file to seek in. Only the parts that are read are fetched, unless the server has no ranges.

        A file that may change while it is read, such as a channel's listing, must be fetched `whole`.
        """
        if url.startswith("file:") and self._reads_files:
            with self._open_local(url) as local:
                yield local
        elif not whole and (size := self.with_retries(url, lambda: self._size_if_ranges(url))) is not None:
            with io.BufferedReader(_RemoteFile(self, url, size), 1 << 16) as remote:
                yield remote
        else:
            with tempfile.TemporaryFile() as copy:
                self.with_retries(url, lambda: self._download(url, copy, sha256))
                yield copy

    def get(self, url: str, headers: dict[str, str]) -> requests.Response:
        """One try. The body is not read yet."""
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise RefusedError(f"{public(url)} is not an http or https address")
        response: requests.Response = self._local.session.get(
            url,
            headers=headers,
            auth=self._credentials.get((parts.scheme, parts.netloc)),
            stream=True,
            timeout=self.retries.timeout,
            **self.options(url),
        )
        if response.ok:
            return response
        response.close()
        status = response.status_code
        if status >= 500 or status in (408, 429):
            asked = response.headers.get("Retry-After", "")
            raise _TryAgainError(f"HTTP {status}", float(asked) if asked.isdecimal() else 0)
        hint = "; it may need a login, in the address or in ~/.netrc" if status in (401, 403) else ""
        raise {403: ForbiddenError, 404: MissingError}.get(status, RefusedError)(
            f"{public(url)}: HTTP {status}{hint}"
        )

    def with_retries(self, url: str, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` until it gets through, or the tries are used up."""
        tries = 0
        while not self.stopped.is_set():
            try:
                return attempt()
            except requests.TooManyRedirects:
                raise NotAnIndexError(f"{public(url)} redirects without end; it may need a login") from None
            except requests.exceptions.SSLError:
                raise RefusedError(
                    f"{public(url)}: no trusted TLS connection; REQUESTS_CA_BUNDLE names your certificates"
                ) from None
            except (_TryAgainError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
                tries += 1
                if tries >= self.retries.tries:
                    raise UnreachableError(f"{public(url)}: {_cause(error)}, in {tries} tries") from None
                wait = max(self.retries.first_wait * 2 ** (tries - 1), getattr(error, "wait", 0))
                self.progress(f"{public(url).rstrip('/').rpartition('/')[2]}: {_cause(error)}; trying again")
                self.stopped.wait(min(wait, _LONGEST_WAIT))
        raise UnreachableError("the harvest was stopped")

    def _open_local(self, url: str) -> IO[bytes]:
        path = url2pathname(urlsplit(url).path)
        try:
            return open(path, "rb")
        except OSError as error:
            kind = MissingError if isinstance(error, FileNotFoundError) else RefusedError
            raise kind(f"{path}: {error.strerror}") from None

    def _size_if_ranges(self, url: str) -> int | None:
        with self.get(url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}) as response:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code != 206 or not total.isdecimal():
                return None
            _ = response.content  # A connection is used again only after its body was read.
            return int(total)

    def _download(self, url: str, copy: IO[bytes], sha256: str) -> None:
        copy.seek(0)
        copy.truncate()
        digest = hashlib.sha256()
        with self.get(url, {}) as response:
            for block in response.iter_content(1 << 20):
                if self.stopped.is_set():
                    raise UnreachableError("the harvest was stopped")
                copy.write(block)
                digest.update(block)
        if sha256 and digest.hexdigest() != sha256:
            raise RefusedError(f"{public(url)} does not have the sha256 that is listed for it")
        copy.seek(0)


def _cause(error: Exception) -> str:
    """In our own words: the libraries' messages quote the address, which may hold a token."""
    if isinstance(error, _TryAgainError):
        return str(error)
    return "the connection stalled" if "timed out" in str(error).lower() else "the connection failed"


class _RemoteFile(io.RawIOBase):
    """Reads by range. After a break it goes on from the same byte, which remotezip cannot do."""

    def __init__(self, transport: Transport, url: str, size: int) -> None:
        self._transport = transport
        self._url = url
        self._size = size
        self._position = 0
        self._response: requests.Response | None = None
        self._range_end = 0
        self._span = _FIRST_RANGE

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a seek before the start of the file")
        if position != self._position:
            self._disconnect()
            self._position, self._span = position, _FIRST_RANGE
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size or not len(buffer):
            return 0
        block = self._transport.with_retries(self._url, lambda: self._read(len(buffer)))
        buffer[: len(block)] = block
        self._position += len(block)
        if self._position == self._range_end:
            self._disconnect()
        return len(block)

    def _read(self, count: int) -> bytes:
        try:
            if self._response is None:
                # Ranges grow while reading goes straight on, so that a small member costs little.
                self._range_end = min(self._position + self._span, self._size)
                self._span = min(4 * self._span, _LONGEST_RANGE)
                wanted = f"{self._position}-{self._range_end - 1}"
                headers = {"Range": f"bytes={wanted}", "Accept-Encoding": "identity"}
                self._response = self._transport.get(self._url, headers)
                if self._response.headers.get("Content-Range") != f"bytes {wanted}/{self._size}":
                    raise _TryAgainError("the server sent another range than was asked for")
            block: bytes = self._response.raw.read(min(count, self._range_end - self._position))
            if not block:
                raise _TryAgainError("the connection was cut")
            return block
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None

    def close(self) -> None:
        self._disconnect()
        super().close()
