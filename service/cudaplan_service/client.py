"""A client for a cudaplan server.

    with Client("https://cudaplan.example.org") as client:
        answer = client.resolve("RTX 3090 + torch 1.7")

It returns the library's own types. Fields that a newer server adds are ignored, and a status that this
version does not know is passed on as it is, and is never `accepted`.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Self, TypeVar, Union, cast, get_args, get_origin, get_type_hints
from urllib.parse import quote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

import cudaplan
from cudaplan.credentials import without_credentials
from cudaplan.errors import CudaplanError, FileRefusedError, InputError, OutsideError, shown
from cudaplan.fleet.inventory import is_workbook
from cudaplan.fleet.result import Fleet
from cudaplan.lookup import BuildList, GpuFacts, GpuList, PackageFacts
from cudaplan.model.answer import Answer, Request
from cudaplan.request.question import make_request
from cudaplan.text import decode
from cudaplan_service.request_fields import PARAMETERS

if TYPE_CHECKING:
    from cudaplan.diagnosis.result import Diagnosis
    from cudaplan.porting.result import Ported

__all__ = ["Client", "OutsideError"]

Result = TypeVar("Result")

_TEMPORARY_FAILURES = (429, 502, 503, 504)
_BAD_INPUT = (400, 413, 414, 415, 422)
_LONGEST_PAUSE = 10


class Client:
    """Asks the server at `url`. `timeout` is in seconds, for each attempt; `retries` follow the first.

    Methods raise InputError where the server cannot understand the request, and OutsideError where it
    cannot be reached or fails. A request with no plan is an answer, not an error.
    """

    def __init__(self, url: str, *, token: str | None = None, timeout: float = 30, retries: int = 3) -> None:
        self._address = _checked(url)
        self.url = without_credentials(self._address)
        self._timeout = timeout
        token = token and token.strip()
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("The token holds characters that no token has.", field="token")
        self._sessions = {repeatable: _session(token, retries, repeatable) for repeatable in (True, False)}

    def resolve(self, query: str | None = None, **fields: Any) -> Answer:
        """Plan an environment. `fields` are those of `cudaplan.Request`."""
        return self._read(Answer, self._resolve(_request(query, fields)))

    def file(self, format: str, query: str | None = None, **fields: Any) -> str:
        """The text of a file, such as `environment.yml`. Raises FileRefusedError where no plan is accepted."""
        response = self._resolve(_request(query, fields), format=format)
        # A proxy's login page must never be saved, or run, as the file.
        if not response.headers.get("Content-Type", "").startswith("text/plain"):
            raise self._not_ours()
        return response.content.decode()

    def gpu(self, name: str) -> GpuFacts:
        """The first and last CUDA, NVRTC, torch and driver for a GPU."""
        return self._read(GpuFacts, self._gpus(name))

    def gpus(self) -> GpuList:
        """Every GPU that the server knows."""
        return self._read(GpuList, self._gpus(None))

    def builds(self, query: str | None = None, **fields: Any) -> BuildList:
        """The CUDA builds of torch that match; what is left out does not filter."""
        return self._read(BuildList, self._builds(_request(query, fields)))

    def package(self, name: str, **fields: Any) -> PackageFacts:
        """A GPU package's releases; given `gpus` or a `driver`, whether each runs."""
        return self._read(PackageFacts, self._packages(name, make_request(fields)))

    def fleet(
        self, inventory: str | bytes, query: str | None = None, *, files: bool = False, **fields: Any
    ) -> Fleet:
        """The fewest environments for the nodes in an inventory's content; with `files`, each group's files too."""
        return self._read(Fleet, self._fleet(inventory, _request(query, fields), files))

    def diagnose(self, text: str | bytes, **fields: Any) -> "Diagnosis":
        """Explain an error, a log or an environment file. `fields` add to the text, and win over it."""
        from cudaplan.diagnosis.result import Diagnosis

        body = _given(make_request(fields)) | {"text": decode(text) if isinstance(text, bytes) else text}
        return self._read(Diagnosis, self._call("POST", "/v1/diagnose", json=body, repeatable=True))

    def port(self, text: str | bytes | None = None, name: str = "", **fields: Any) -> "Ported":
        """Edit a project's file to run on the GPUs in `fields`. Several files go in the field `project`."""
        from cudaplan.library import port_request
        from cudaplan.porting.result import Ported

        request = port_request(decode(text) if isinstance(text, bytes) else text, name, fields)
        return self._read(Ported, self._port(request))

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _resolve(self, request: Request, **more: str) -> requests.Response:
        return self._call("POST", "/v1/resolve", json=_given(request) | more, repeatable=True)

    def _port(self, request: Request) -> requests.Response:
        return self._call("POST", "/v1/port", json=_given(request), repeatable=True)

    def _fleet(self, inventory: str | bytes, request: Request, files: bool) -> requests.Response:
        if isinstance(inventory, bytes) and is_workbook(inventory):
            if request.project:
                raise InputError(
                    "A server takes no `project` beside a workbook: save it as CSV.", field="project"
                )
            params = {PARAMETERS[name]: value for name, value in _given(request).items()} | {"files": files}
            return self._call("POST", "/v1/fleet", data=inventory, params=params, repeatable=True)
        text = decode(inventory) if isinstance(inventory, bytes) else inventory
        body = {**_given(request), "inventory": text, "files": files}
        return self._call("POST", "/v1/fleet", json=body, repeatable=True)

    def _gpus(self, name: str | None) -> requests.Response:
        if name is not None and not name.strip("./ "):
            raise InputError(f"{shown(name)} is not a GPU's name.", field="gpus")
        return self._call("GET", f"/v1/gpus/{quote(name, safe='', errors='replace')}" if name else "/v1/gpus")

    def _packages(self, name: str | None, request: Request) -> requests.Response:
        path = f"/v1/packages/{quote(name, safe='', errors='replace')}" if name else "/v1/packages"
        return self._call("GET", path, params={PARAMETERS[n]: value for n, value in _given(request).items()})

    def _builds(self, request: Request) -> requests.Response:
        return self._call(
            "GET", "/v1/builds", params={PARAMETERS[n]: value for n, value in _given(request).items()}
        )

    def _call(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        data: bytes | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        repeatable: bool | None = None,
        accept: Collection[int] = (),
    ) -> requests.Response:
        """Any route, for cudaplan's own commands and daemons. `json` is plain data.

        A status of 300 or more raises, unless it is in `accept`. A POST is sent again only where it never
        left, unless the caller says that it is `repeatable`: the server may have acted on it.
        """
        session = self._sessions[method != "POST" if repeatable is None else repeatable]
        try:
            response = session.request(
                method,
                self._address + path,
                json=json,
                data=data,
                params=params,
                headers=headers,
                timeout=timeout or self._timeout,
                # A redirect would turn a POST into a GET, and drop its body.
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise OutsideError(f"The server at {self.url} gave no answer: {_root_cause(error)}.") from None
        if response.status_code >= 300 and response.status_code not in accept:
            raise self._error(response)
        return response

    def _read(self, kind: type[Result], response: requests.Response) -> Result:
        """The response's JSON as `kind`, a dataclass of plain data."""
        try:
            return cast(Result, _load(kind, response.json()))
        except (TypeError, ValueError):
            raise self._not_ours() from None

    def _not_ours(self) -> OutsideError:
        return OutsideError(f"{self.url} did not answer as a cudaplan server does.")

    def _error(self, response: requests.Response) -> CudaplanError:
        status = response.status_code
        said = f"The server at {self.url} answered {status} {response.reason}".rstrip()
        if response.is_redirect:
            return OutsideError(
                f"{said}, pointing to {shown(without_credentials(response.headers['Location']))}."
            )
        problem = _problem(response)
        if problem is None:
            return OutsideError(f"{said}.")
        if status in _BAD_INPUT:
            candidates = problem.get("candidates") or ()
            return InputError(problem["detail"], field=problem.get("field"), candidates=candidates)
        if status == 409:
            return FileRefusedError(problem["detail"])
        return OutsideError(f"{said}: {problem['detail']}")


def _request(query: str | None, fields: Mapping[str, Any]) -> Request:
    return make_request({"query": query, **fields})


def _given(request: Request) -> dict[str, Any]:
    """Only the fields that are set, so that a server older than one of them still answers."""
    fields = vars(request) | {"project": [*map(vars, request.project)]}
    return {name: value for name, value in fields.items() if value}


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path.rstrip("/"), query="", fragment="").geturl()
    except ValueError:
        pass
    raise InputError(
        f"{shown(without_credentials(url))} is not a server's address, such as http://localhost:8000.",
        field="server",
    )


def _session(token: str | None, retries: int, repeatable: bool) -> requests.Session:
    retry = Retry(
        total=retries,
        other=0,
        allowed_methods=None if repeatable else ("GET",),
        status_forcelist=_TEMPORARY_FAILURES,
        backoff_factor=0.25,
        backoff_max=_LONGEST_PAUSE,
        # A server may ask for a pause of hours, which nobody at a terminal wants.
        retry_after_max=_LONGEST_PAUSE,
        backoff_jitter=0.1,
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers["User-Agent"] = f"cudaplan/{cudaplan.__version__}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))

    def with_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    # As a plain header, the token would lose to an entry in ~/.netrc.
    session.auth = with_token if token else None
    return session


def _root_cause(error: BaseException) -> str:
    """requests wraps the cause four times over, in text that can hold the address's credentials."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, requests.RequestException):
        return type(error).__name__
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _problem(response: requests.Response) -> dict[str, Any] | None:
    if not response.headers.get("Content-Type", "").startswith("application/problem+json"):
        return None
    try:
        problem = response.json()
    except ValueError:
        return None
    return problem if isinstance(problem, dict) and isinstance(problem.get("detail"), str) else None


_field_types = cache(get_type_hints)


def _load(kind: Any, value: Any) -> Any:
    """Rebuild dataclasses and tuples from JSON. Raises TypeError where its shape is another."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        options = [part for part in parts if part is not NoneType]
        if value is None:
            return None
        if len(options) == 1:
            return _load(options[0], value)
        return tuple(value) if isinstance(value, list) else value
    if origin is tuple:
        return tuple(_load(parts[0], item) for item in _shaped(value, list))
    if origin is dict:
        return {key: _load(parts[1], item) for key, item in _shaped(value, dict).items()}
    if isinstance(kind, type) and is_dataclass(kind):
        types = _field_types(kind)
        return kind(**{n: _load(types[n], item) for n, item in _shaped(value, dict).items() if n in types})
    return value


def _shaped(value: Any, shape: type) -> Any:
    if not isinstance(value, shape):
        raise TypeError(f"expected a {shape.__name__}")
    return value
