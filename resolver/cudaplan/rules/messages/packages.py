"""Messages about how packages fit each other, the Python and the GPU."""

from cudaplan.model import details
from cudaplan.model.issue import Issue
from cudaplan.rules.messages.names import Words

_LOOSEN = "Loosen one of them."


def words(issue: Issue) -> Words:
    match issue.details:
        case details.PythonNotBuilt(artifact, python):
            built = ", ".join(map(str, artifact.pythons))
            return (
                f"{artifact.name} {artifact.full_version} is built for Python {built}, not {python}.",
                _LOOSEN,
            )
        case details.NoCompanion(name, torch):
            return f"No {name} is known to go with torch {torch.full_version}.", _LOOSEN
        case details.CompanionDiffers(name, torch, fitting, allowed):
            versions = " or ".join(map(str, fitting))
            return f"torch {torch.full_version} goes with {name} {versions}, not {allowed}.", _LOOSEN
        case details.GpuBelowFloor(name, floor) if issue.device:
            return (
                f"{name} needs {floor.sm} or newer, not {issue.device.sm}.",
                f"Leave {name} out on this GPU.",
            )
        case details.KnownFault(_, problem, fix, ""):
            return problem, fix or None
        case details.KnownFault(_, problem, _, pin):
            return problem, f"Use {pin}, or a newer torch." if issue.outcome == "no" else f"Keep {pin}."
    raise TypeError(issue.details)
