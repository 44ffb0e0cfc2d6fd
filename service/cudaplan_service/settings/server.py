"""The `[server]` settings."""

import re
from dataclasses import dataclass

PATH_PREFIX = r"(/[A-Za-z0-9._~-]+)+/?"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    processes: int = 2
    threads: int = 16
    """In each process. A long poll holds one while it waits."""
    rate_limit: float = 200
    """Requests a second from one address to one process, with bursts of ten seconds' worth; 0 for no limit."""
    log_requests: bool = True
    idle_seconds: float = 30
    """How long a client may be silent, in a request or between two."""
    path_prefix: str | None = None
    """The path under which a proxy offers this server, such as `/cudaplan`."""

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise ValueError("port must be from 0 to 65535")
        if self.processes < 1 or self.threads < 1:
            raise ValueError("processes and threads must be at least 1")
        if not self.rate_limit >= 0:
            raise ValueError("rate_limit must be 0 or more")
        if not self.idle_seconds > 0:
            raise ValueError("idle_seconds must be above 0")
        if self.path_prefix and not re.fullmatch(PATH_PREFIX, self.path_prefix):
            raise ValueError("path_prefix must be a path such as /cudaplan")
