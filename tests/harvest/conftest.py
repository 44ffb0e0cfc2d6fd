"""An index and a channel on loopback, which can be told to misbehave."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from click.testing import CliRunner

from cudaplan_service.cli import cli
from cudaplan_service.harvest.run import HarvestRequest, harvest
from cudaplan_service.harvest.transport import RetryPolicy


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.links, self.records = {}, {}, {}
        self.ranges, self.login = True, None
        self.fault = lambda path, headers: None
        self.asked, self.sent = [], 0
        self.closing = threading.Event()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def add_wheel(self, filename, content, folder="files", attributes=""):
        project = filename.partition("-")[0].replace("_", "-")
        self.files[f"/simple/{folder}/{filename}"] = content
        link = f"../{folder}/{quote(filename)}#sha256={hashlib.sha256(content).hexdigest()}"
        self.links.setdefault(project, []).append(f'<a href="{link}" {attributes}>{filename}</a>')
        self.files[f"/simple/{project}/"] = "\n".join(self.links[project]).encode()

    def add_conda(self, filename, content=b"", depends=()):
        name, version, build = re.sub(r"\.(conda|tar\.bz2)$", "", filename).rsplit("-", 2)
        self.files[f"/channel/linux-64/{filename}"] = content
        self.records.setdefault("packages.conda" if filename.endswith(".conda") else "packages", {})[
            filename
        ] = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": int(build.rpartition("_")[2]),
            "depends": list(depends),
            "subdir": "linux-64",
            "sha256": hashlib.sha256(content).hexdigest(),
        }
        self.files["/channel/linux-64/repodata.json"] = json.dumps(self.records).encode()

    def packages_asked(self):
        return {path.rpartition("/")[2] for path in self.asked if path.endswith((".whl", ".conda", ".bz2"))}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        site, path = self.server, unquote(self.path)
        site.asked.append(path)
        if site.login and self.headers["Authorization"] != f"Basic {base64.b64encode(site.login).decode()}":
            return self.send_error(401)
        fault = site.fault(path, self.headers)
        if isinstance(fault, int) or path not in site.files:
            return self.send_error(fault if isinstance(fault, int) else 404)
        body = site.files[path]
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "") if site.ranges else None
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{len(body)}")
            body = body[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "HEAD":
            return None
        if fault:
            body, self.close_connection = body[: len(body) // 2], True
        site.sent += len(body)
        self.wfile.write(body)
        if fault == "stall":
            site.closing.wait(30)
        return None

    do_HEAD = do_GET


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def run(site, tmp_path):
    """Harvest the loopback index, or with `channel=True` the channel, into a folder."""

    def run(out="site", *, cache="cache", channel=False, source="lab", **options):
        where = {"channels": (f"{site.url}/channel",)} if channel else {"index": f"{site.url}/simple"}
        options = where | {"retries": RetryPolicy(tries=4, timeout=10, first_wait=0.001)} | options
        return harvest(HarvestRequest(source=source, out=tmp_path / out, cache=tmp_path / cache, **options))

    return run


@pytest.fixture
def tables(tmp_path):
    return lambda out="site": {path.name: path.read_bytes() for path in (tmp_path / out).iterdir()}


@pytest.fixture
def cudaplan(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("CUDAPLAN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CUDAPLAN_SITE_DATA", str(tmp_path / "site"))
    return lambda *arguments: CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
