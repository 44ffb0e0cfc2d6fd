"""Which server a command asks, and with which token."""

import os
import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from cudaplan.errors import InputError
from cudaplan.text import decode
from cudaplan_service.client import Client
from cudaplan_service.settings import Settings


def server_of(settings: Settings, given: str | None) -> str:
    """The flag, or else the setting, or else this machine's own server."""
    return given or settings.jobs.server or local_address(settings.server.host, settings.server.port)


def local_address(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def connect(server: str, token: str | None = None, timeout: float = 30, retries: int = 3) -> Client:
    client = Client(server, token=token, timeout=timeout, retries=retries)
    # A site's proxy cannot reach this machine's loopback, and must not be shown its token.
    if _is_loopback(server) and client.url.startswith("http:"):
        for session in client._sessions.values():
            session.trust_env = False
    return client


def local_token_file(settings: Settings) -> Path:
    return Path(settings.home, "token")


def token_for(server: str, settings: Settings, token_file: str | None = None) -> str | None:
    """The token that was configured. Failing that, the one that `serve` wrote, which never leaves this machine."""
    if not token_file and settings.jobs.token:
        return settings.jobs.token.strip()
    if named := token_file or settings.jobs.token_file:
        return read_token(named)
    local = local_token_file(settings)
    return read_token(str(local)) if _is_loopback(server) and local.exists() else None


def required_token(server: str, settings: Settings, scope: str, token_file: str | None = None) -> str:
    if token := token_for(server, settings, token_file):
        return token
    raise InputError(
        f"This needs a token with the scope `{scope}`: set CUDAPLAN_JOBS__TOKEN or CUDAPLAN_JOBS__TOKEN_FILE. "
        f"On the server, `cudaplan token create NAME --scope {scope}` makes one."
    )


def read_token(path: str) -> str:
    """`-` is stdin."""
    try:
        if path == "-":
            content = sys.stdin.buffer.read(4096)
        else:
            with open(os.path.expanduser(path), "rb") as file:
                content = file.read(4096)
    except OSError as error:
        # Not echoed: a token given in place of its file would end up in a log.
        raise InputError(f"The token file cannot be read: {error.strerror}.") from None
    token = decode(content).strip()
    if not re.fullmatch(r"[!-~]{1,200}", token):
        raise InputError(f"The token file {path} must hold one token and nothing else.")
    return token


def write_private(path: Path, text: str) -> None:
    """Write a whole file or none, that only this user can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, partial = tempfile.mkstemp(dir=path.parent, suffix=".part")
    with open(handle, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(handle)
    os.replace(partial, path)


def _is_loopback(server: str) -> bool:
    try:
        return urlsplit(server.strip()).hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False
