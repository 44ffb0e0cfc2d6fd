"""A wheel index on loopback, with tiny stand-ins for torch and its neighbours, and settings that use only it."""

import base64
import hashlib
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cudaplan.model.answer import Request
from cudaplan_service.settings import load_settings
from tests.support.fake_binaries import tarred, zipped

PYTHON = "{}.{}".format(*sys.version_info)


def request(**fields):
    given = {"gpus": ("RTX 3090",), "torch": "2.9.1", "python": PYTHON, "sources": ("pypi",)}
    return Request(**given | fields)


def wheel(name, version, requires=(), files=None, tags="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    content = (files or {}) | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {need}\n" for need in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tags}\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    return f"{name}-{version}-{tags}.whl", zipped(content)


def sdist(name, version, backend):
    """A source distribution whose build runs `backend`, the text of a PEP 517 module."""
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": project, "backend.py": backend}
    stem = f"{name}-{version}"
    return f"{stem}.tar.gz", tarred({f"{stem}/{path}": text.encode() for path, text in files.items()}, "w:gz")


class Site(ThreadingHTTPServer):
    """Serves `/simple/NAME/`, and the same files as `/whl/FOLDER/NAME/`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.asked = {}, []
        self.login = self.status = None
        self.hashes = True

    def add(self, *files):
        self.files.update(files)

    def sha256(self, name):
        return hashlib.sha256(self.files[name]).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.asked.append(self.path)
        status, body, last = 200, b"", self.path.strip("/").rpartition("/")[2].replace("%2B", "+")
        wanted = site.login and "Basic " + base64.b64encode(site.login.encode()).decode()
        if wanted and self.headers["Authorization"] != wanted:
            status = 401
        elif site.status:
            status = site.status
        elif last in site.files:
            body = site.files[last]
        elif names := [name for name in site.files if name.partition("-")[0] == last.replace("-", "_")]:
            links = (f"/files/{name}" + f"#sha256={site.sha256(name)}" * site.hashes for name in names)
            body = "".join(f'<a href="{link}">{link}</a>' for link in links).encode()
        else:
            status = 404
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/zip")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-cache")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, home):
    """Start a site, and point every mirror at it: no test may reach another host."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "CONDA_"))]:
        monkeypatch.delenv(name)
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        channels = ", ".join(
            f'"{name}": "{site.url}/{name}"' for name in ("conda-forge", "pytorch", "nvidia")
        )
        variables = {
            "CUDAPLAN_HOME": str(home),
            "CUDAPLAN_MIRRORS__PYPI": f"{site.url}/simple",
            "CUDAPLAN_MIRRORS__PYTORCH_INDEX": f"{site.url}/whl",
            "CUDAPLAN_MIRRORS__CONDA_CHANNELS": f"{{{channels}}}",
            "CUDAPLAN_VERIFY__SPARE_GIGABYTES": "0",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_NO_CONFIG": "1",
            "UV_HTTP_RETRIES": "0",
            "PATH": os.path.dirname(os.path.realpath(sys.executable)) + os.pathsep + os.environ["PATH"],
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        try:
            yield site
        finally:
            site.shutdown()


def real_settings(tmp_path_factory):
    """Settings for the slow tests. TEST_PACKAGE_CACHE names a cache that outlives the run."""
    cache = os.environ.get("TEST_PACKAGE_CACHE") or str(tmp_path_factory.getbasetemp() / "package-cache")
    return load_settings({"CUDAPLAN_HOME": os.environ["CUDAPLAN_HOME"], "CUDAPLAN_VERIFY__CACHE": cache})
