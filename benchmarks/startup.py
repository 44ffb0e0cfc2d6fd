"""A whole `cudaplan "RTX 3090 + torch 1.7"` process against `python -c pass`, in turns, with no settings.

The same command with five GPU packages is measured too.
Each argument is another checkout to measure in the same rounds, such as an earlier release.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 60
FOLDERS = ("data", "resolver", "service")
# What the installed `cudaplan` script does.
COMMAND = ["-c", "from cudaplan_service.__main__ import main; main()"]
TORCH_ALONE = "RTX 3090 + torch 1.7"
FIVE_PACKAGES = "H100, driver 570: vllm xformers bitsandbytes flash-attn deepspeed"


def seconds(arguments: list[str], environment: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def import_path(checkout: Path) -> str:
    folders = [str(checkout.resolve(strict=True) / folder) for folder in FOLDERS]
    for folder in folders:
        compileall.compile_dir(folder, quiet=1)
    return os.pathsep.join(folders)


def main() -> None:
    checkouts = {"this checkout": Path(__file__).parent.parent} | {name: Path(name) for name in sys.argv[1:]}
    with tempfile.TemporaryDirectory() as home:
        # CUDAPLAN_HOME stays unset, so that finding the user's data folder is measured too.
        plain = {name: value for name, value in os.environ.items() if not name.startswith("CUDAPLAN_")}
        plain |= {"HOME": home, "XDG_DATA_HOME": home}
        runs = [(["-c", "pass"], plain)]
        runs += [
            ([*COMMAND, TORCH_ALONE], plain | {"PYTHONPATH": import_path(path)})
            for path in checkouts.values()
        ]
        runs.append(([*COMMAND, FIVE_PACKAGES], runs[1][1]))
        rounds = [[seconds(*run) for run in runs] for _ in range(ROUNDS)]
    bare, *others, five = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"python -c pass: {bare * 1000:.1f} ms")
    for name, ours in zip(checkouts, others, strict=True):
        print(f"{name}: {ours * 1000:.1f} ms, {ours / bare:.1f} times")
    print(f"five packages: {five * 1000:.1f} ms, {five / others[0]:.2f} times torch alone")


if __name__ == "__main__":
    main()
