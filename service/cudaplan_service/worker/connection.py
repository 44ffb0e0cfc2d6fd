"""A worker's or launcher's connection to the server, which tells a temporary failure from a refusal."""

import threading
import time
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from cudaplan.errors import CudaplanError, FileRefusedError, InputError, OutsideError
from cudaplan.serialize import to_dict
from cudaplan_service.jobs.credentials import connect
from cudaplan_service.worker.daemon import log

Reply = TypeVar("Reply", bound=BaseModel)


class TokenRefusedError(OutsideError):
    """The token is revoked, unknown or of another scope. Trying again cannot help."""


class JobLostError(CudaplanError):
    """The job is no longer this worker's."""


class ServerConnection:
    def __init__(self, server: str, token: str, stop: threading.Event, pause: float = 2) -> None:
        self._client = connect(server, token, timeout=20, retries=0)
        self.server = self._client.url
        self._stop = stop
        self._pause = pause

    def close(self) -> None:
        self._client.close()

    def send(self, path: str, message: BaseModel, reply: type[Reply]) -> Reply:
        """One attempt. InputError: the server will never take this message. OutsideError: it may, later."""
        body = to_dict(message)
        try:
            response = self._client._call("POST", f"/v1/work/{path}", json=body, accept=(401, 403, 404))
        except FileRefusedError as error:
            raise JobLostError(str(error)) from None
        if response.status_code != 200:
            refusal = self._client._error(response)
            if response.status_code != 404:
                raise TokenRefusedError(str(refusal))
            # A proxy with no server behind it says 404 too, and that is no reason to drop a result.
            if "/" in path and "problem+json" in response.headers.get("Content-Type", ""):
                raise JobLostError(str(refusal))
            raise refusal
        try:
            return reply.model_validate_json(response.content)
        except ValidationError:
            raise self._client._not_ours() from None

    def send_with_retries(self, path: str, message: BaseModel, reply: type[Reply], seconds: float) -> Reply:
        """Send until the server answers, `seconds` pass, or this process is told to stop."""
        deadline, logged = time.monotonic() + seconds, None
        while True:
            try:
                return self.send(path, message, reply)
            except (TokenRefusedError, InputError):
                raise
            except OutsideError as error:
                if time.monotonic() > deadline:
                    raise
                if str(error) != logged:
                    log.warning("%s Trying again.", logged := str(error))
                if self._stop.wait(self._pause):
                    raise
