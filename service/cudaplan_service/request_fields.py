"""How the fields of a request are named and described, in flags, URLs and the OpenAPI document."""

SINGULAR = {
    "project": "project",
    "gpus": "gpu",
    "sources": "source",
    "needs": "need",
    "packages": "package",
    "extension_packages": "extension_package",
    "channels": "channel",
    "conda_packages": "conda_package",
}

DESCRIPTIONS = {
    "query": "Free text, such as `RTX 3090 + torch 1.7`. Explicit fields win over it.",
    "gpus": "A GPU: a name, a capability (8.6, sm_86), a PCI id or a cloud instance type.",
    "torch": "1.7 means 1.7.*; 1.7.0 and 1.7.1+cu110 are exact; or a PEP 440 range; or none.",
    "cuda": "The CUDA that torch was built with.",
    "nvcc": "A toolkit already on the machine, which extensions must be built with.",
    "driver": "The NVIDIA driver's version.",
    "python": "The Python version. Default: the newest that fits and is a year old.",
    "glibc": "The system's glibc version.",
    "os": "linux (default) or windows.",
    "machine": "x86_64 (default) or aarch64 (default where the GPU implies it).",
    "installer": "pip (default) or conda.",
    "sources": "A source to allow: pypi, pytorch-index, conda-forge or pytorch-channel.",
    "needs": "A further way that must work: extensions or compile.",
    "packages": "A further package. GPU packages, such as vllm or torchvision, are chosen with torch.",
    "extension_packages": "A package to compile against the plan's torch.",
    "prefer": "newest (default) or oldest releases.",
    "allow_limited": "Treat a limited plan as success.",
    "as_of": "A date, as 2024-06-30. Releases after it are passed over.",
    "name": "The environment's name, in commands and files.",
    "channels": "A further conda channel, by name or address. It implies the installer conda.",
    "conda_packages": "A package that must come from conda, such as ffmpeg=6.1. It implies the installer conda.",
    "project": "A requirements file, environment.yml or pyproject.toml to take packages, pins and Python from.",
}

# What each field is called in a URL.
PARAMETERS = {name: name for name in DESCRIPTIONS} | SINGULAR | {"query": "q"}

# port takes its packages, channels and installer from the files, and always prefers the nearest release.
_FROM_THE_FILES = (
    "packages",
    "extension_packages",
    "conda_packages",
    "channels",
    "name",
    "installer",
    "prefer",
)
PORT_FIELDS = tuple(name for name in DESCRIPTIONS if name not in _FROM_THE_FILES)
