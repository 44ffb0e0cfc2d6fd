"""A whole `cudaplan port` of a conda export against a plain resolve, and ten times the lines against one."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cudaplan

ROUNDS = 15
SCRIPT = [sys.executable, "-c", "from cudaplan_service.__main__ import main; main()"]
MACHINE = {"gpus": ["RTX 5090"], "driver": "580"}


def export(lines: int) -> str:
    """Python has to move, so every second conda entry loses its build string."""
    conda = ["python=3.8.5=h7579374_1", "pip=23.3.1=py38h06a4308_0", "cudatoolkit=11.3.1=h2bc3f7f_2"]
    conda += ["pytorch=1.12.1=py3.8_cuda11.3_cudnn8.3.2_0", "torchvision=0.13.1=py38_cu113"]
    conda += [f"lib{n}=1.{n % 40}.{n % 7}={'py38' * (n % 2)}h{n:07x}_0" for n in range(lines // 2 - 8)]
    pip = ["numpy==1.23.1", "sympy==1.12", "xformers==0.0.16"]
    pip += [f"package-{n}=={n % 9}.{n % 30}.{n % 5}" for n in range(lines // 2 - 6)]
    head = ["name: export", "channels:", "  - pytorch", "  - defaults", "dependencies:"]
    return "\n".join([*head, *(f"  - {s}" for s in conda), "  - pip:", *(f"    - {s}" for s in pip), ""])


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*SCRIPT, *arguments], capture_output=True, check=True)
    return time.perf_counter() - started


def in_process(text: str) -> float:
    started = time.perf_counter()
    assert cudaplan.port(text, **MACHINE).changed
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{lines}.yml") for lines in (500, 5000)]
        for file in files:
            file.write_text(export(int(file.stem)))
        commands = [
            ["RTX 3090 + torch 1.7"],
            *(["port", str(f), "--gpu", "RTX 5090", "--driver", "580"] for f in files),
        ]
        rounds = [[seconds(*command) for command in commands] for _ in range(ROUNDS)]
    plain, small, large = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"resolve: {plain * 1000:.0f} ms")
    print(f"port, 500 lines: {small * 1000:.0f} ms, {small / plain:.1f} times")
    print(f"port, 5000 lines: {large * 1000:.0f} ms, {large / small:.1f} times 500 lines")
    small, large = (min(in_process(export(lines)) for _ in range(5)) for lines in (500, 5000))
    print(f"without start-up: {small * 1000:.0f} ms and {large * 1000:.0f} ms, {large / small:.1f} times")


if __name__ == "__main__":
    main()
