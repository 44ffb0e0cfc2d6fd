"""/v1/resolve against an empty Flask route on the same server settings, and the server's memory.

Needs wrk. Every query differs, and traffic goes to loopback only.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote_plus

import psutil
from queries import distinct_queries

QUERIES = 100_000
# The servers take turns of this many requests, so that both meet the same load on the machine.
TURN = 1000
EMPTY = """
from flask import Flask
from cudaplan_service.api.server import serve
from cudaplan_service.settings import load_settings
app = Flask("empty")
app.get("/v1/resolve")(lambda: "")
serve(app, "127.0.0.1", 0, load_settings().server)
"""
# wrk sends each line of the file once, and prints how long that took.
SCRIPT = """
local paths, sent, answered, started = {}, 0, 0, nil
local ffi = require("ffi")
ffi.cdef("typedef struct { long s; long ns; } stamp; int clock_gettime(int, stamp *);")
local function now() local t = ffi.new("stamp"); ffi.C.clock_gettime(1, t); return tonumber(t.s) + tonumber(t.ns) / 1e9 end
function init(args) for line in io.lines(args[1]) do paths[#paths + 1] = line end; started = now() end
function request() sent = sent + 1; return wrk.format("GET", paths[sent] or "/healthz") end
function response(status)
  answered = answered + 1
  if status ~= 200 and sent <= #paths then print("status " .. status); os.exit(1) end
  if answered == #paths then print("seconds " .. now() - started); os.exit(0) end
end
"""


@contextmanager
def server(arguments: list[str], folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    log = folder / "log"
    with open(log, "w") as stderr:
        environment = os.environ | {"CUDAPLAN_HOME": str(folder), "CUDAPLAN_SERVER__PROCESSES": "1"}
        process = psutil.Popen([sys.executable, *arguments], stderr=stderr, env=environment)
    try:
        while not (found := re.search(r"serving at (\S+)\n", log.read_text())):
            if process.poll() is not None:
                raise SystemExit(log.read_text())
        yield found[1], process
    finally:
        process.terminate()
        process.wait()


def send(url: str, paths: list[str], folder: Path) -> float:
    (folder / "paths").write_text("\n".join(paths) + "\n")
    (folder / "send.lua").write_text(SCRIPT)
    command = [
        "wrk",
        "-t1",
        "-c8",
        "-d300s",
        "-s",
        str(folder / "send.lua"),
        url,
        "--",
        str(folder / "paths"),
    ]
    return float(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("seconds ")[1]
    )


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else QUERIES
    paths = [f"/v1/resolve?q={quote_plus(query)}" for query in distinct_queries(count)]
    with (
        tempfile.TemporaryDirectory() as one,
        tempfile.TemporaryDirectory() as other,
        server(["-c", EMPTY], Path(one)) as (empty_url, _),
        server(["-m", "cudaplan_service", "serve", "--port", "0"], Path(other)) as (url, process),
    ):
        empty = ours = 0.0
        for start in range(0, count, TURN):
            some = paths[start : start + TURN]
            empty += send(empty_url, some, Path(one))
            ours += send(url, some, Path(other))
            if (sent := start + len(some)) % (10 * TURN) == 0:
                memory = max(child.memory_info().rss for child in process.children()) / 1e6
                print(f"after {sent}: ratio so far {empty / ours:.2f}, {memory:.0f} MB", flush=True)
    print(f"empty route {count / empty:.0f}/s, /v1/resolve {count / ours:.0f}/s: {empty / ours:.2f} of it")


if __name__ == "__main__":
    main()
