"""Kubernetes, through its REST API: a Job for each launch, and a Secret that holds the launch's token."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests

from cudaplan.errors import InputError, OutsideError
from cudaplan.text import decode
from cudaplan_service.launcher.scheduler import WorkerSpec, named_gpus
from cudaplan_service.settings import PREFIX, Settings

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LAUNCHER, _LAUNCH = "cudaplan/launcher", "cudaplan/launch"
_HOME, _USER = "/var/lib/cudaplan", 10001
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class RefusedError(OutsideError):
    """The API server answered, and did not do it."""


class Kubernetes:
    def __init__(self, name: str, settings: Settings) -> None:
        self._name, self._limits = name, settings.jobs.launcher
        self._cluster = cluster = settings.jobs.kubernetes
        self._allow_sdists = settings.jobs.allow_sdists
        self.gpus = named_gpus({gpu: gpu for gpu in cluster.gpus}, "jobs.kubernetes.gpus", settings.catalog())
        if not cluster.image or not (self.gpus or self._limits.cpu_jobs):
            raise InputError(
                "In [jobs.kubernetes], set the worker's `image` and the cluster's `gpus = [\"A100\"]`."
            )
        if self._limits.shared_folder and not cluster.shared_claim:
            raise InputError("With a shared folder, jobs.kubernetes.shared_claim must name its volume claim.")
        self._address = (cluster.api_server or _own_cluster()).rstrip("/")
        # The pod's own credentials go only to the pod's own cluster.
        inside = not cluster.api_server
        self._token_file = cluster.token_file or (str(_ACCOUNT / "token") if inside else None)
        self._ca_file = cluster.ca_file or (str(_ACCOUNT / "ca.crt") if inside else None)
        self._jobs = f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs"
        self._secrets = f"/api/v1/namespaces/{cluster.namespace}/secrets"

    def active(self) -> dict[str, str]:
        found = {}
        for job in self._call("GET", self._jobs, labelSelector=f"{_LAUNCHER}={self._name}")["items"]:
            metadata, status = job["metadata"], job.get("status", {})
            true = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
            if not true & {"Complete", "Failed"} and "deletionTimestamp" not in metadata:
                state = "running" if status.get("ready") else "pending"
                found[metadata["labels"][_LAUNCH]] = (
                    f"Job {metadata['namespace']}/{metadata['name']} is {state}"
                )
        return found

    def start(self, spec: WorkerSpec) -> None:
        """The Secret comes first, so that no pod ever waits for it; it then goes when its Job does."""
        name = self._object_name(spec.launch)
        secret = f"{self._secrets}/{name}"
        self._call("DELETE", secret, accept=(404,))
        body = {"metadata": self._metadata(spec), "immutable": True, "stringData": {"token": spec.token}}
        self._call("POST", self._secrets, body)
        try:
            job = self._call("POST", self._jobs, self.job(spec))
        except RefusedError:
            with suppress(OutsideError):
                self._call("DELETE", secret)
            raise
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
        self._call("PATCH", secret, {"metadata": {"ownerReferences": [owner]}})

    def stop(self, launch: str) -> None:
        name = self._object_name(launch)
        self._call("DELETE", f"{self._secrets}/{name}", accept=(404,))
        # By default, deleting a Job through the API leaves its pods running.
        self._call("DELETE", f"{self._jobs}/{name}", accept=(404,), propagationPolicy="Background")

    def job(self, spec: WorkerSpec) -> dict[str, Any]:
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": self._metadata(spec),
            "spec": {
                # The server counts the attempts.
                "backoffLimit": 0,
                "ttlSecondsAfterFinished": 3600,
                "template": {
                    "metadata": {"labels": self._metadata(spec)["labels"]},
                    "spec": self._pod(spec),
                },
            },
        }

    def _pod(self, spec: WorkerSpec) -> dict[str, Any]:
        cluster = self._cluster
        selector = {"kubernetes.io/os": "linux", "kubernetes.io/arch": _ARCHITECTURES[self._limits.machine]}
        pod: dict[str, Any] = {
            "restartPolicy": "Never",
            # On the pod, not the Job, so that the time spent pending does not count.
            "activeDeadlineSeconds": self._limits.minutes * 60,
            "automountServiceAccountToken": False,
            # A Service named cudaplan would otherwise fill the pod with CUDAPLAN_* variables.
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "fsGroup": _USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [self._container(spec)],
            "volumes": [{"name": "home", "emptyDir": {}}],
        }
        if spec.gpu is not None:
            capability = self.gpus[spec.gpu].capability
            # NVIDIA's GPU Feature Discovery sets these.
            selector["nvidia.com/gpu.compute.major"] = str(capability.major)
            selector["nvidia.com/gpu.compute.minor"] = str(capability.minor)
            pod["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
            if cluster.runtime_class:
                pod["runtimeClassName"] = cluster.runtime_class
        if spec.prepared:
            claim = {"claimName": cluster.shared_claim, "readOnly": True}
            pod["volumes"].append({"name": "shared", "persistentVolumeClaim": claim})
        return pod | {"nodeSelector": selector | cluster.node_selector}

    def _container(self, spec: WorkerSpec) -> dict[str, Any]:
        memory = f"{self._limits.memory_gb}Gi"
        token = {"secretKeyRef": {"name": self._object_name(spec.launch), "key": "token"}}
        container: dict[str, Any] = {
            "name": "worker",
            "image": self._cluster.image,
            "args": spec.arguments,
            "env": [
                {"name": f"{PREFIX}JOBS__TOKEN", "valueFrom": token},
                {"name": f"{PREFIX}JOBS__ALLOW_SDISTS", "value": str(self._allow_sdists).lower()},
            ],
            "resources": {
                "requests": {"cpu": str(self._limits.cpus), "memory": memory},
                "limits": {"memory": memory} | ({} if spec.gpu is None else {"nvidia.com/gpu": "1"}),
            },
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "home", "mountPath": _HOME}],
        }
        if self._cluster.config_map:
            container["envFrom"] = [{"configMapRef": {"name": self._cluster.config_map}}]
        if spec.prepared:
            mount = {"name": "shared", "mountPath": self._limits.shared_folder, "readOnly": True}
            container["volumeMounts"].append(mount)
        return container

    def _object_name(self, launch: str) -> str:
        return f"cudaplan-{self._name}-{launch}"

    def _metadata(self, spec: WorkerSpec) -> dict[str, Any]:
        labels = {"app.kubernetes.io/name": "cudaplan-job", _LAUNCHER: self._name, _LAUNCH: spec.launch}
        return {"name": self._object_name(spec.launch), "labels": labels}

    def _call(
        self, method: str, path: str, body: Any = None, accept: Collection[int] = (), **query: str
    ) -> Any:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            response = requests.request(
                method,
                self._address + path,
                json=body,
                params=query,
                headers=headers,
                auth=self._sign,
                verify=self._ca_file or True,
                timeout=60,
                allow_redirects=False,
            )
            answer = response.json()
        except (OSError, ValueError) as error:
            raise OutsideError(f"Kubernetes gave no answer: {error}") from None
        if response.status_code < 300 or response.status_code in accept:
            return answer
        kind = RefusedError if response.status_code < 500 else OutsideError
        raise kind(f"Kubernetes answered {response.status_code}: {answer.get('message')}")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # Read each time: a service account's token is replaced every hour or so.
        if self._token_file:
            token = "".join(decode(Path(self._token_file).expanduser().read_bytes()).split())
            request.headers["Authorization"] = f"Bearer {token}"
        return request


def _own_cluster() -> str:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise InputError("This is not a pod: set jobs.kubernetes.api_server, with token_file and ca_file.")
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
