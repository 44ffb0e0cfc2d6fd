"""A node as `kubectl get nodes -o json` prints it, with the labels of NVIDIA's GPU feature discovery or a cloud's."""

import re
from functools import lru_cache
from typing import Any

from cudaplan.fleet.inventory.columns import clean_cell
from cudaplan.fleet.inventory.rows import Card, Hardware, Row

HOST_LABEL = "kubernetes.io/hostname"
MACHINE_LABEL = "kubernetes.io/arch"
INSTANCE_LABEL = "node.kubernetes.io/instance-type"
PRODUCT_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
DRIVER_LABELS = ("nvidia.com/cuda.driver-version.full", "nvidia.com/cuda.driver.major")
_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig")
_READ = (
    *PRODUCT_LABELS,
    *DRIVER_LABELS,
    MACHINE_LABEL,
    INSTANCE_LABEL,
    "kubernetes.io/os",
    "nvidia.com/cuda.driver.minor",
    "nvidia.com/cuda.driver.rev",
    "nvidia.com/gpu.compute.major",
    "nvidia.com/gpu.compute.minor",
    "nvidia.com/gpu.present",
)


def is_node(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("metadata"), dict) and "gpu" not in record


def read_node(line: int, node: dict[str, Any]) -> Row:
    name, labels = clean_cell(str(node["metadata"].get("name") or "")), _part(node["metadata"], "labels")
    if node.get("kind", "Node") != "Node":
        return Row(line, name, Hardware(problem="It is not a Node: use `kubectl get nodes -o json`."))
    if set(map(type, labels.values())) - {str}:
        return Row(line, name, Hardware(problem="Its labels are not all text."))
    status = _part(node, "status")
    info, capacity = _part(status, "nodeInfo"), _part(status, "capacity")
    offered = any(key.startswith(_RESOURCES) and capacity[key] != "0" for key in capacity)
    machine, system = str(info.get("architecture") or ""), str(info.get("operatingSystem") or "")
    return Row(line, name, _hardware(tuple(map(labels.get, _READ)), offered, machine, system), labels)


@lru_cache(maxsize=1024)
def _hardware(values: tuple[str | None, ...], offered: bool, machine: str, system: str) -> Hardware:
    labels = {key: value for key, value in zip(_READ, values, strict=True) if value}
    older = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    major, minor = (labels.get(f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    product = next((labels[key] for key in PRODUCT_LABELS if key in labels), "")
    card = Card(
        re.sub(r"(-MIG-[0-9].*|-MIG-INVALID)?(-SHARED)?$", "", product[:300]),
        f"{major}.{minor}" if major and minor else "",
        hints=(labels.get(INSTANCE_LABEL, ""),),
    )
    has_gpu = card.name or card.capability or offered or labels.get("nvidia.com/gpu.present") == "true"
    return Hardware(
        cards=(card,) if has_gpu else (),
        driver=labels.get(DRIVER_LABELS[0]) or ".".join(filter(None, older)),
        machine=labels.get(MACHINE_LABEL, machine),
        os=labels.get("kubernetes.io/os", system),
    )


def _part(record: dict[str, Any], key: str) -> dict[str, Any]:
    part = record.get(key)
    return part if isinstance(part, dict) else {}
