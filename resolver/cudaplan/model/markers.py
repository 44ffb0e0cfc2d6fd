"""Environment markers, evaluated for a target machine and never for the one that reads them."""

from packaging.markers import Marker

from cudaplan.model.hardware import Machine, Os
from cudaplan.model.versions import Python


def marker_holds(marker: Marker, os: Os, machine: Machine, python: Python, extra: str = "") -> bool:
    windows = os == "windows"
    version = f"{python.number}.20"
    environment = {
        "os_name": "nt" if windows else "posix",
        "sys_platform": "win32" if windows else "linux",
        "platform_system": "Windows" if windows else "Linux",
        "platform_machine": {"x86_64": "AMD64", "aarch64": "ARM64"}[machine] if windows else machine,
        "platform_release": "0",
        "platform_version": "",
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "implementation_version": version,
        "python_full_version": version,
        "python_version": python.number,
        "extra": extra,
    }
    try:
        return marker.evaluate(environment)
    except (ValueError, KeyError):
        # A comparison that no installer could make either, such as `os_name ~= "posix"`.
        return False
