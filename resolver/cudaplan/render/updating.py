"""What an install script records in its environment, so that a later plan's script can update it.

The record has a line for each part of the plan. A script that finds a line which its own plan lacks uninstalls the
package named on it. Where the line names none, as for Python or torch, the environment is made anew.
"""

import hashlib

from cudaplan.model.answer import Plan
from cudaplan.resolution.commands import package_name

MARK = ".cudaplan"
RECORD = ".cudaplan-parts"
BACKUP = ".cudaplan-backup"
PREVIOUS = ".previous"
OTHER_PLAN = (
    "holds something other than this plan. CUDAPLAN_UPDATE=1 updates it; CUDAPLAN_ENV names another folder."
)
OTHER_FILES = "holds something other than this plan. Remove it, or set CUDAPLAN_ENV."
MADE_ANEW = "the environment was made anew. Remove the earlier one when you are done with it:"
RESTORED = "the update did not finish, so the earlier environment is back."

# pip would leave the NVIDIA wheels of the earlier torch behind, and cannot do without itself.
_NOT_REMOVED = ("torch", "pip")


def default_folder(plan: Plan) -> str:
    return plan.name or "cudaplan-env"


def parts(plan: Plan) -> list[tuple[str, str]]:
    """A key for each part, and the package that pip may uninstall to take it out, or ""."""

    def removable(requirement: str) -> str:
        # In a conda environment, the files of that name may be conda's.
        name = package_name(requirement)
        return "" if plan.conda.specs or name in _NOT_REMOVED else name

    return [
        (_key(plan.python, plan.cuda, plan.torch, plan.installer), ""),
        *((_key("conda", text), "") for text in (*plan.conda.channels, *plan.conda.specs)),
        *((_key("pip", text), removable(text)) for text in plan.requirements),
        # pip would keep an extension that was built for other GPUs.
        *((_key("built", text, plan.nvcc, plan.env), removable(text)) for text in plan.extension_packages),
    ]


def record_lines(plan: Plan) -> list[str]:
    return [f"{key} {name}".rstrip() for key, name in parts(plan)]


def _key(*words: object) -> str:
    return hashlib.sha256(repr(words).encode()).hexdigest()[:12]
