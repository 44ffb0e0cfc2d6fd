"""The script that activates a conda environment, as `conda activate` would. It needs no conda."""

import json
import os
import shlex
from pathlib import Path

from cudaplan_service.host.packages import read_text
from cudaplan_service.verify.outcome import StageFailedError

_WINDOWS_FOLDERS = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")


def activation_variables(prefix: Path, path: str) -> dict[str, str]:
    """Those of its packages, then those of `conda env config vars`, which an environment.yml sets."""
    variables: dict[str, str] = {}
    try:
        for file in sorted(prefix.glob("etc/conda/env_vars.d/*.json")):
            variables |= json.loads(read_text(file))
        variables |= json.loads(read_text(prefix / "conda-meta/state") or "{}").get("env_vars", {})
    except (ValueError, TypeError, AttributeError) as error:
        raise StageFailedError(
            f"The environment cannot be activated: its variables are damaged ({error})"
        ) from None
    folders = [str(prefix / folder) for folder in (_WINDOWS_FOLDERS if os.name == "nt" else ("bin",))]
    # conda marks a variable that was unset again with this value.
    given = {name: str(value) for name, value in variables.items() if value != "***unset***"}
    return {"PATH": os.pathsep.join([*folders, path]), "CONDA_PREFIX": str(prefix), **given}


def activation_script(prefix: Path) -> str:
    """It runs its packages' scripts, and then its own arguments."""
    folder = prefix / "etc/conda/activate.d"
    if os.name == "nt":
        return "".join(f'@call "{script}"\n' for script in sorted(folder.glob("*.bat"))) + "@%*\n"
    return "".join(f". {shlex.quote(str(script))}\n" for script in sorted(folder.glob("*.sh"))) + '"$@"\n'
