"""The Kubernetes launcher against a stand-in API server that throttles, fails, and has an old CA."""

import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
import requests
import urllib3.connection
from flask import Flask, request
from werkzeug.serving import make_server

from cudaplan.errors import InputError, OutsideError
from cudaplan_service.launcher.kubernetes import Kubernetes
from cudaplan_service.launcher.scheduler import WorkerSpec
from cudaplan_service.settings import Settings
from cudaplan_service.settings.jobs import JobSettings, KubernetesSettings

SPEC = WorkerSpec(launch="0" * 16, gpu="T4", server="http://api", token="secret", prepared=None)


class Api:
    def __init__(self):
        self.objects = {"jobs": {}, "secrets": {}}
        self.faults = {}
        """For a method and a kind of object, the statuses to answer with next."""

    def answer(self, path):
        kind, _, name = path.partition("namespaces/cudaplan-jobs/")[2].partition("/")
        if statuses := self.faults.get((request.method, kind)):
            return "Too many requests, please try again later.\n", statuses.pop(), {"Retry-After": "0"}
        stored = self.objects[kind]
        if request.method == "GET":
            return {"items": list(stored.values())}
        if request.method == "POST":
            request.json["metadata"] |= {"uid": "1", "namespace": "cudaplan-jobs"}
            return stored.setdefault(request.json["metadata"]["name"], request.json)
        if name not in stored:
            return {"message": "not found"}, 404
        if request.method == "PATCH":
            stored[name]["metadata"] |= request.json["metadata"]
            return stored[name]
        return stored.pop(name)


@contextmanager
def cluster(certificate=None, **settings):
    api, app = Api(), Flask("cluster")
    app.route("/<path:path>", methods=["GET", "POST", "PATCH", "DELETE"])(api.answer)
    server = make_server("127.0.0.1", 0, app, ssl_context=certificate)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    api.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.port}"
    try:
        yield api, launcher(api.url, **settings)
    finally:
        server.shutdown()
        server.server_close()


def launcher(api_server="http://127.0.0.1:1", **settings):
    own = KubernetesSettings(gpus=("T4", "A100"), image="cudaplan", api_server=api_server, **settings)
    return Kubernetes("x", Settings(jobs=JobSettings(kubernetes=own)))


def test_throttling_is_waited_out_or_reported_in_its_own_words():
    with cluster() as (api, kubernetes):
        api.faults["POST", "jobs"] = [429] * 4
        with pytest.raises(OutsideError, match="429: Too many requests"):
            kubernetes.start(SPEC)
        assert api.objects == {"jobs": {}, "secrets": {}}
        api.faults["POST", "jobs"] = [429] * 2
        kubernetes.start(SPEC)
        assert list(kubernetes.active()) == [SPEC.launch]


@pytest.mark.parametrize("fault", [("POST", "jobs"), ("PATCH", "secrets")])
def test_no_secret_is_left_without_an_owner(fault):
    with cluster() as (api, kubernetes):
        api.faults[fault] = [503]
        with suppress(OutsideError):
            kubernetes.start(SPEC)
        assert len(api.objects["secrets"]) == 1
        kubernetes.active()
        owned = [
            secret["metadata"]["ownerReferences"][0]["name"] for secret in api.objects["secrets"].values()
        ]
        assert owned == list(api.objects["jobs"])


def test_a_gpus_selector_can_be_replaced():
    karpenter = {"karpenter.k8s.aws/instance-gpu-name": "t4"}
    kubernetes = launcher(gpu_selectors={"T4": karpenter})
    t4, a100 = (kubernetes.job(replace(SPEC, gpu=gpu))["spec"]["template"]["spec"] for gpu in ("T4", "A100"))
    assert t4["nodeSelector"] == {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"} | karpenter
    assert a100["nodeSelector"]["nvidia.com/gpu.compute.major"] == "8"
    with pytest.raises(InputError, match="gpu_selectors"):
        launcher(gpu_selectors={"L4": karpenter})


def old_certificates(folder):
    """A CA and a server's certificate with no key identifiers, as older EKS clusters have."""
    folder.mkdir()
    plain = "subjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n"
    (folder / "c").write_text(
        f"[req]\ndistinguished_name=n\n[n]\n[ca]\nbasicConstraints=critical,CA:TRUE\n{plain}"
        f"[server]\nsubjectAltName=IP:127.0.0.1\n{plain}"
    )
    new = "openssl req -config c -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for rest in (
        "-extensions ca -subj /CN=kubernetes -keyout ca.key -out ca.crt",
        "-extensions server -subj /CN=api -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key",
    ):
        subprocess.run(f"{new} {rest}".split(), cwd=folder, check=True, capture_output=True)
    return str(folder / "ca.crt"), (str(folder / "api.crt"), str(folder / "api.key"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_old_cluster_ca_is_trusted_under_strict_checks_and_no_other_is(tmp_path, monkeypatch):
    def strict(make):
        """As Python 3.13 makes its contexts."""

        def made(*arguments, **options):
            context = make(*arguments, **options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        return made

    monkeypatch.setattr(ssl, "create_default_context", strict(ssl.create_default_context))
    monkeypatch.setattr(
        urllib3.connection, "create_urllib3_context", strict(urllib3.connection.create_urllib3_context)
    )
    ca, certificate = old_certificates(tmp_path / "ours")
    with cluster(certificate, ca_file=ca) as (api, kubernetes):
        with pytest.raises(requests.exceptions.SSLError, match="Key Identifier"):
            requests.get(api.url, verify=ca, timeout=60)
        assert kubernetes.active() == {}
        with pytest.raises(OutsideError, match="CERTIFICATE_VERIFY_FAILED"):
            launcher(api.url, ca_file=old_certificates(tmp_path / "other")[0]).active()
