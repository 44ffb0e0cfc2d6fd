"""Ask for the facts that could settle a diagnosis, and for none that the text has given."""

from collections.abc import Iterable, Iterator

from cudaplan.diagnosis.assembly import Setup
from cudaplan.diagnosis.result import Missing
from cudaplan.diagnosis.tables import Question, rows

_ABOUT_TORCH = ("torch", "version", "extension")


def missing(setup: Setup, facts: Iterable[str], uses_torch: bool = True) -> Iterator[Missing]:
    if setup.is_foreign:
        return
    stack, torch, clues = setup.stack, setup.stack.torch_build, setup.clues
    is_stated = not {"cuda", "torch"} & setup.assumed.keys()
    has_version = torch.cpu_only or (stack.torch and stack.cuda and is_stated)
    known = {
        "gpu": stack.gpus,
        "torch": torch.cpu_only or (stack.torch and torch.targets and is_stated) or clues.best("targets"),
        "version": has_version,
        "driver": stack.driver,
        "nvidia-smi": stack.driver or clues.best("smi_fails"),
        "nvcc": stack.nvcc and "nvcc" not in setup.assumed,
        "compiler": stack.compiler,
        "extension": stack.extensions or clues.best("own_output"),
    }
    questions = {row.fact: row for row in rows(Question)}
    for fact in dict.fromkeys(facts):
        needs_smi = fact in ("gpu", "driver") and clues.best("smi_fails")
        if known[fact] or needs_smi or (fact in _ABOUT_TORCH and not uses_torch):
            continue
        row = questions["msvc" if fact == "compiler" and stack.os == "windows" else fact]
        why = row.why
        if fact == "gpu" and (setup.gpus.unclear or clues.best("gpu", lambda clue: clue.rank == "tool")):
            row = questions["capability"]
            name = next(iter(setup.gpus.unclear), None)
            why = f"{name} fits GPUs of more than one compute capability." if name else row.why
        yield Missing(
            fact={"version": "torch", "nvidia-smi": "driver"}.get(fact, fact), why=why, command=row.command
        )
