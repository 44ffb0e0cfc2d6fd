"""This machine, read without loading CUDA or torch: its GPUs, toolchain and Python environments."""

from cudaplan_service.host.gpus import HostGpu
from cudaplan_service.host.machine import Host, this_host

__all__ = ["Host", "HostGpu", "this_host"]
