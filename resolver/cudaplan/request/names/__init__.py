"""GPU names as people, nvidia-smi, Slurm, Kubernetes and clouds write them."""

from cudaplan.request.names.index import AmbiguousGpuError
from cudaplan.request.names.matching import MAX_NAME_LENGTH, find_gpu, folded, gpu_of_capability, match_gpu

__all__ = ["MAX_NAME_LENGTH", "AmbiguousGpuError", "find_gpu", "folded", "gpu_of_capability", "match_gpu"]
