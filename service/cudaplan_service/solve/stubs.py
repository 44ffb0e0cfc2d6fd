"""Write empty wheels."""

import zipfile
from pathlib import Path

from cudaplan_service.solve.problem import Stub


def write_stub(stub: Stub, folder: Path) -> Path:
    stem = f"{stub.name.replace('-', '_')}-{stub.version}"
    metadata = f"Metadata-Version: 2.1\nName: {stub.name}\nVersion: {stub.version}\n"
    members = {
        "METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in stub.requires),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "".join(f"{stem}.dist-info/{member},,\n" for member in ("METADATA", "WHEEL", "RECORD")),
    }
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in members.items():
            wheel.writestr(f"{stem}.dist-info/{member}", text)
    return path
