"""The worker of `serve --with-worker`: a process of its own, which ends when the server does, however that ends."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress


@contextmanager
def embedded_worker(server: str) -> Iterator[None]:
    child = subprocess.Popen([sys.executable, "-P", "-m", __name__, server], stdin=subprocess.PIPE)
    owner = os.getpid()
    try:
        yield
    finally:
        # The server's forked processes leave through here too.
        if os.getpid() == owner:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(15)


def _work(server: str, stop: threading.Event) -> None:
    from cudaplan.errors import CudaplanError
    from cudaplan_service.jobs.credentials import local_token_file, read_token
    from cudaplan_service.jobs.database import Database
    from cudaplan_service.jobs.tokens import ensure_local
    from cudaplan_service.settings import load_settings
    from cudaplan_service.worker.daemon import log
    from cudaplan_service.worker.loop import Worker

    def stop_with_server() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=stop_with_server, daemon=True).start()
    settings, logged = load_settings(), None
    while not stop.is_set():
        try:
            # The database may have been down when the server started.
            with closing(Database(settings)) as database:
                ensure_local(database, settings)
            token = read_token(str(local_token_file(settings)))
            with closing(Worker(server, token, settings, stop)) as worker:
                worker.serve()
        except (CudaplanError, OSError) as error:
            if str(error) != logged:
                log.warning("The worker is waiting: %s", logged := str(error))
            stop.wait(5)


if __name__ == "__main__":
    from cudaplan_service.worker.daemon import run_until_stopped

    run_until_stopped(lambda stop: _work(sys.argv[1], stop))
