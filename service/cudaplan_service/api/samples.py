"""The samples that /docs fills its forms with. Without them it makes up values, which every route refuses."""

from copy import deepcopy
from typing import Any

_ERROR = (
    "NVIDIA GeForce RTX 3090 with CUDA capability sm_86 is not compatible with the current PyTorch installation.\n"
    "The current PyTorch install supports CUDA capabilities sm_37 sm_50 sm_60 sm_70.\n"
)
_INVENTORY = "host,gpu,driver\ngpu01,T4,535\ngpu02,A100,550\n"
_JSON, _TEXT = "application/json", "text/plain"

_BODIES: dict[str, dict[str, object]] = {
    "/v1/resolve": {_JSON: {"gpus": ["V100"], "driver": "535", "packages": ["vllm"]}},
    "/v1/port": {_JSON: {"gpus": ["H100"], "text": "torch==1.7.1\ntorchvision==0.8.2\n"}},
    "/v1/diagnose": {_JSON: {"text": _ERROR}, _TEXT: _ERROR},
    "/v1/fleet": {_JSON: {"inventory": _INVENTORY}, _TEXT: _INVENTORY},
    "/v1/locks": {_JSON: {"gpus": ["A100"], "packages": ["timm"]}},
    "/v1/verifications": {_JSON: {"gpus": ["A100"], "depth": "build"}},
}
_PARAMETERS: dict[str, dict[str, object]] = {
    "/v1/resolve": {"q": "RTX 3090 + torch 1.7"},
    "/v1/grid": {"q": "V100, RTX 5090"},
    "/v1/gpus/{name}": {"name": "RTX 3090"},
    "/v1/packages/{name}": {"name": "vllm", "gpu": ["V100"]},
}


def with_samples(document: dict[str, Any]) -> dict[str, Any]:
    paths = deepcopy(document["paths"])
    for path, bodies in _BODIES.items():
        for media_type, body in bodies.items():
            paths[path]["post"]["requestBody"]["content"][media_type]["example"] = body
    for path, values in _PARAMETERS.items():
        for parameter in paths[path]["get"]["parameters"]:
            if parameter["name"] in values:
                parameter["example"] = values[parameter["name"]]
    return document | {"paths": paths}
