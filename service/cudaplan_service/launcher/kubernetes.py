"""Kubernetes, through its REST API: a Job for each launch, and a Secret that holds the launch's token."""

from contextlib import suppress
from typing import Any

from cudaplan.errors import InputError, OutsideError, shown
from cudaplan_service.launcher.kubernetes_api import KubernetesApi, RefusedError
from cudaplan_service.launcher.scheduler import WorkerSpec, named_gpus
from cudaplan_service.settings import PREFIX, Settings

_LAUNCHER, _LAUNCH = "cudaplan/launcher", "cudaplan/launch"
_HOME, _USER = "/var/lib/cudaplan", 10001
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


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
        if unknown := cluster.gpu_selectors.keys() - self.gpus.keys():
            raise InputError(
                f"Bad setting jobs.kubernetes.gpu_selectors: {shown(min(unknown))} is not one of `gpus`.",
                candidates=self.gpus,
            )
        self._call = KubernetesApi(cluster).call
        self._unowned: set[str] = set()
        """Launches whose Secret no Job owns yet, so that nothing else would delete it."""
        self._jobs = f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs"
        self._secrets = f"/api/v1/namespaces/{cluster.namespace}/secrets"

    def active(self) -> dict[str, str]:
        listed = self._call("GET", self._jobs, labelSelector=f"{_LAUNCHER}={self._name}")["items"]
        jobs = {job["metadata"]["labels"][_LAUNCH]: job for job in listed}
        for launch in sorted(self._unowned):
            with suppress(OutsideError):
                self._settle_secret(launch, jobs.get(launch))
        found = {}
        for launch, job in jobs.items():
            metadata, status = job["metadata"], job.get("status", {})
            true = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
            if not true & {"Complete", "Failed"} and "deletionTimestamp" not in metadata:
                state = "running" if status.get("ready") else "pending"
                found[launch] = f"Job {metadata['namespace']}/{metadata['name']} is {state}"
        return found

    def start(self, spec: WorkerSpec) -> None:
        """The Secret comes first, so that no pod ever waits for it. What fails here, `active` settles."""
        self._settle_secret(spec.launch, None)
        self._unowned.add(spec.launch)
        body = {"metadata": self._metadata(spec), "immutable": True, "stringData": {"token": spec.token}}
        self._call("POST", self._secrets, body)
        try:
            job = self._call("POST", self._jobs, self.job(spec))
        except RefusedError:
            with suppress(OutsideError):
                self._settle_secret(spec.launch, None)
            raise
        with suppress(OutsideError):
            self._settle_secret(spec.launch, job)

    def _settle_secret(self, launch: str, job: dict[str, Any] | None) -> None:
        """Have the launch's Secret go when its Job does, or at once where there is no Job."""
        name = self._object_name(launch)
        if job:
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
            patch = {"metadata": {"ownerReferences": [owner]}}
            self._call("PATCH", f"{self._secrets}/{name}", patch, accept=(404,))
        else:
            self._call("DELETE", f"{self._secrets}/{name}", accept=(404,))
        self._unowned.discard(launch)

    def stop(self, launch: str) -> None:
        name = self._object_name(launch)
        self._settle_secret(launch, None)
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
            # NVIDIA's GPU Feature Discovery sets these, but only once a node runs: an autoscaler cannot know them.
            discovered = {
                "nvidia.com/gpu.compute.major": str(capability.major),
                "nvidia.com/gpu.compute.minor": str(capability.minor),
            }
            selector |= cluster.gpu_selectors.get(spec.gpu, discovered)
            pod["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
            if cluster.runtime_class:
                pod["runtimeClassName"] = cluster.runtime_class
        if spec.prepared:
            claim = {"claimName": cluster.shared_claim, "readOnly": True}
            pod["volumes"].append({"name": "shared", "persistentVolumeClaim": claim})
        return pod | {"nodeSelector": selector | cluster.node_selector}

    def _container(self, spec: WorkerSpec) -> dict[str, Any]:
        memory = {"memory": f"{self._limits.memory_gb}Gi"} if self._limits.memory_gb else {}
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
                "requests": {"cpu": str(self._limits.cpus)} | memory,
                "limits": memory | ({} if spec.gpu is None else {"nvidia.com/gpu": "1"}),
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
