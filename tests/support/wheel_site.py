"""A wheel index on loopback, with tiny stand-ins for torch and its neighbours, and settings that use only it."""

import base64
import hashlib
import html
import io
import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cudaplan.model.answer import Request
from cudaplan_service.settings import load_settings
from cudaplan_service.solve.contents import read_contents
from cudaplan_service.solve.locking import lock
from tests.support.fake_binaries import tarred, zipped

PYTHON = "{}.{}".format(*sys.version_info)


def request(**fields):
    given = {"gpus": ("RTX 3090",), "torch": "2.9.1", "python": PYTHON, "sources": ("pypi",)}
    return Request(**given | fields)


def locked(**fields):
    return lock(request(**fields), load_settings(), allow_sdists=True)


def versions(result):
    return {package.name: package.version for package in result.packages}


def findings_of(result, code):
    return {finding.package: finding.message for finding in result.findings if finding.code == code}


def _metadata(name, version, requires, python):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] * bool(python) + [f"Requires-Dist: {need}" for need in requires]
    return "".join(f"{line}\n" for line in lines)


def wheel(name, version, requires=(), files=None, tags="py3-none-any", python=None):
    info = f"{name}-{version}.dist-info"
    content = (files or {}) | {
        f"{info}/METADATA": _metadata(name, version, requires, python),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tags}\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    return f"{name}-{version}-{tags}.whl", zipped(content)


def sdist(name, version, backend, requires=(), python=None):
    """A source distribution whose build runs `backend`, the text of a PEP 517 module."""
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {
        "pyproject.toml": project,
        "backend.py": backend,
        "PKG-INFO": _metadata(name, version, requires, python),
    }
    stem = f"{name}-{version}"
    return f"{stem}.tar.gz", tarred({f"{stem}/{path}": text.encode() for path, text in files.items()}, "w:gz")


def source_of(name, version, folder, requires=(), python=None):
    """A source distribution whose build leaves `built-NAME-VERSION` in `folder`, with the Python that ran it."""
    filename, content = wheel(name, version, requires, python=python)
    backend = f"""
import sys
def build_wheel(folder, *_, **__):
    open({str(folder / f"built-{name}-{version}")!r}, "w").write("%d.%d" % sys.version_info[:2])
    open(folder + "/{filename}", "wb").write({content!r})
    return "{filename}"
"""
    return sdist(name, version, backend, requires, python)


class Site(ThreadingHTTPServer):
    """Serves `/simple/NAME/`, and the same files as `/whl/FOLDER/NAME/`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.asked = {}, []
        self.login = self.status = None
        self.hashes = True
        self.says_python = False
        self.uploaded = {}
        """Dates by `NAME-VERSION`. With any, pages are JSON, and other files are from 2026."""
        self.answer = None
        """The status, headers and text to answer everything with."""

    def add(self, *files):
        self.files.update(files)

    def sha256(self, name):
        return hashlib.sha256(self.files[name]).hexdigest()

    def page(self, names):
        if self.uploaded:
            return "application/vnd.pypi.simple.v1+json", json.dumps({"files": [*map(self._entry, names)]})
        links = (f"/files/{name}" + f"#sha256={self.sha256(name)}" * self.hashes for name in names)
        pythons = map(self._python, names)
        return "text/html", "".join(
            f'<a href="{link}"{python}>{link}</a>' for link, python in zip(links, pythons, strict=True)
        )

    def _entry(self, name):
        day = self.uploaded.get("-".join(name.split("-")[:2]), "2026-01-01")
        return {
            "filename": name,
            "url": f"/files/{name}",
            "hashes": {"sha256": self.sha256(name)},
            "upload-time": f"{day}T00:00:00Z",
        }

    def _python(self, name):
        declared = self.says_python and read_contents(io.BytesIO(self.files[name]), name).requires_python
        return f' data-requires-python="{html.escape(declared)}"' if declared else ""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.asked.append(self.path)
        status, body, last = 200, b"", self.path.strip("/").rpartition("/")[2].replace("%2B", "+")
        wanted = site.login and "Basic " + base64.b64encode(site.login.encode()).decode()
        headers = {"Content-Type": "text/html" if self.path.endswith("/") else "application/zip"}
        if site.answer:
            status, headers, body = site.answer[0], headers | site.answer[1], site.answer[2].encode()
        elif wanted and self.headers["Authorization"] != wanted:
            status = 401
        elif site.status:
            status = site.status
        elif last in site.files:
            body = site.files[last]
        elif names := [name for name in site.files if name.partition("-")[0] == last.replace("-", "_")]:
            headers["Content-Type"], text = site.page(names)
            body = text.encode()
        else:
            status = 404
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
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
