"""What the PowerShell and cmd scripts share."""

from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Plan
from cudaplan.render.gpu_check import SKIP_HINT, ExpectedGpu
from cudaplan.render.updating import MARK, RECORD, default_folder
from cudaplan.resolution.commands import Shell, join, needs_library_path, pip_steps

# Activate.ps1 is signed and cannot be added to; a .pth file sets the variables in every Python of the venv.
PTH = "Lib\\site-packages\\cudaplan-variables.pth"
NO_GPU = f"nvidia-smi lists no GPU. Is the NVIDIA driver installed? {SKIP_HINT}"
NO_IMPORT = "torch is installed, but cannot be imported."
TOOLKIT_FILES = ("bin\\nvcc.exe", "include\\cuda_runtime.h", "lib\\x64\\cudart.lib")
# A backup that takes little space: installers replace files, so all but those in REWRITTEN can be hard links.
LINKED_COPY = (
    "import os, shutil, sys; shutil.copytree(sys.argv[1], sys.argv[2], True, None, "
    "lambda a, b: (shutil.copy2 if os.path.basename(a) in sys.argv[3:] else os.link)(a, b))"
)
REWRITTEN = f"{MARK} {RECORD} cudaplan-variables.pth history state"


def usage(plan: Plan) -> str:
    return (
        f"Installs into the folder in CUDAPLAN_ENV, or .\\{default_folder(plan)}. CUDAPLAN_SKIP_GPU_CHECK=1 skips the "
        "GPU check. CUDAPLAN_UPDATE=1 brings an earlier plan's environment up to this one."
    )


def no_toolkit(plan: Plan) -> str:
    return (
        f"torch would not find the CUDA {plan.nvcc} toolkit. It takes CUDA_HOME, then CUDA_PATH, then the nvcc on PATH. "
        "Install the toolkit, and name its folder in CUDA_HOME."
    )


def require_windows(plan: Plan) -> None:
    if plan.os != "windows":
        raise FileRefusedError(
            "This plan is for Linux, whose builds differ from Windows': ask for `os: windows`."
        )


def spellings(gpu: ExpectedGpu) -> list[str]:
    """As nvidia-smi prints `compute_cap`, or `pci.device_id`."""
    return [gpu.capability, *(f"0x{id.upper()}10DE" for id in gpu.pci_ids)]


def python_test(plan: Plan) -> str:
    """It has no quotes, which Windows PowerShell drops from a program's arguments."""
    version = (plan.python or "3").removesuffix("t").split(".")
    return f"import sys; sys.exit(list(sys.version_info[:{len(version)}]) != [{', '.join(version)}])"


def no_python(plan: Plan) -> str:
    return f"Python {plan.python or 3} is needed. Install it for the py launcher, or name it in PYTHON."


def assignments(plan: Plan, shell: Shell) -> str:
    return join((f"{name}={value}" for name, value in plan.env.items()), shell)


def needs_pth(plan: Plan) -> bool:
    """conda keeps plain variables itself."""
    return not plan.conda.specs or needs_library_path(plan)


def pth_line(plan: Plan) -> str:
    statements = [
        "import os",
        *(f'os.environ.setdefault("{name}", "{value}")' for name, value in plan.env.items()),
    ]
    if needs_library_path(plan):
        statements += [
            "import glob, sys",
            'found = glob.glob(glob.escape(sys.prefix) + "/Lib/site-packages/nvidia/*/bin")',
            'os.environ["PATH"] = os.pathsep.join([*found, os.environ.get("PATH", "")])',
        ]
    return "; ".join(statements)


def pip_lines(plan: Plan, shell: Shell) -> list[str]:
    steps = [join(step, shell) for step in pip_steps(plan)]
    return [step.replace("%", "%%") for step in steps] if shell == "cmd" else steps
