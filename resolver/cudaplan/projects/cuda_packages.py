"""The names of the packages that stand in a file only because some build of torch brought them."""

import re

CUDA_SELECTORS = ("pytorch-cuda", "cudatoolkit", "cuda-version")
"""The conda packages whose version picks one of torch's builds."""

CONDA_RUNTIME = re.compile(
    r"cpuonly|cuda\d+|pytorch-mutex|_pytorch_select|libtorch|torchtriton|cudnn|nccl|(?:lib)?magma(?:[_-]\w+)?"
    r"|cuda-(?:cudart|cupti|libraries|nvrtc|nvtx|opencl|runtime)(?:_linux-\w+)?"
    r"|lib(?:cublas|cudnn|cudss|cufft|cufile|curand|cusolver|cusparse|npp|nvjitlink|nvjpeg|nvfatbin)"
)
WHEEL_RUNTIME = re.compile(
    r"nvidia-(?:cublas|cuda-(?:cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(?:lt)?|nccl"
    r"|nvjitlink|nvshmem|nvtx)(?:-cu\d+)?|cuda-(?:bindings|toolkit|pathfinder)|pytorch-triton"
)
