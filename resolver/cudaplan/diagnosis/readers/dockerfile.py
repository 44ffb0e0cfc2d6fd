"""What each build step of a Dockerfile really has in its environment."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.dockerfile import FROM_SOURCE, Step
from cudaplan.diagnosis.readers.settings import VARIABLE, setting_at
from cudaplan.diagnosis.tables import PlainImage, rows


class BuildStep(NamedTuple):
    """A step that compiles, or else the image's last word on the variable."""

    arch_list: str | None
    """Empty where it is known to be unset."""
    builds: bool
    shown: tuple[int, int]
    lost: str | None = None
    """The value that an earlier RUN exported, to no effect."""


def build_steps(plain: str, written: str, found: list[Step], catalog: Catalog) -> Iterator[BuildStep]:
    value: str | None = None
    shown = (0, 0)
    lost: tuple[str, tuple[int, int]] | None = None
    stages: dict[str, str | None] = {}
    stage, recent, login_shell, built = "", "", False, False
    for step in found:
        arguments = plain[step.start : step.end]
        place = plain.find(VARIABLE, step.start, step.end)
        setting = setting_at(plain, written, place) if place >= 0 else None
        if step.instruction == "FROM":
            stages[stage] = value
            words = [word for word in arguments.lower().split() if not word.startswith("--")] or [""]
            value = stages[words[0]] if words[0] in stages else "" if _leaves_it_unset(words[0]) else None
            stage, lost, recent = words[-1] if len(words) > 1 else "", None, ""
        elif step.instruction in ("ENV", "ARG") and place >= 0:
            value, shown, lost = setting.value if setting else None, (place, place), None
        elif step.instruction == "SHELL":
            login_shell = bool(re.search(r'"(?:--login|-\w*[li]\w*)"', arguments))
        elif step.instruction == "RUN":
            compiles = _compiles(arguments.lower(), recent, catalog, expected=bool(lost or setting))
            if setting and _only_sets(arguments):
                is_kept = ">>" in arguments and login_shell
                value, shown = (setting.value, (place, place)) if is_kept else (value, shown)
                lost = None if is_kept else (setting.value, (place, place))
            elif place >= 0:
                built = True
                yield BuildStep(setting.value if setting else None, True, (place, place))
            elif (
                compiles
                and lost
                and not value
                and not re.search(r"(?:source|\.) \S*(?:rc|profile)\b", arguments)
            ):
                built = True
                yield BuildStep("", True, lost[1], lost[0])
            elif compiles and not lost:
                built = True
                yield BuildStep(value, True, shown if value else (step.start, step.end))
        recent = arguments.lower() if step.instruction != "WORKDIR" else recent[-500:] + arguments.lower()
    if not built and lost and not value:
        yield BuildStep("", True, lost[1], lost[0])
    elif not built and value:
        yield BuildStep(value, False, shown)


def _leaves_it_unset(image: str) -> bool:
    name = image.partition(":")[0].removeprefix("docker.io/").removeprefix("nvcr.io/")
    return any(row.name == name for row in rows(PlainImage))


def _only_sets(arguments: str) -> bool:
    """Whether nothing in this RUN can use the variable: what follows it only sets or prints."""
    unquoted = re.sub(r"\"[^\"]*\"|'[^']*'", "", arguments.replace("\\\n", " ").partition("\n")[0])
    after = re.split(
        r"&&|;|\|\|", unquoted[max(unquoted.rfind("export", 0, unquoted.find(VARIABLE) + 1), 0) :]
    )
    return not arguments.startswith("<<") and all(
        re.match(r"\s*(?:(?:export|echo|cd|git|mkdir|set)\b|[\d.]|(?:\w+=\S*\s*)*\Z)", command)
        for command in after
    )


def _compiles(arguments: str, before: str, catalog: Catalog, expected: bool) -> bool:
    """`pip install .` alone says nothing: most projects hold no CUDA code."""
    if not FROM_SOURCE.search(arguments.replace("\\\n", " ")):
        return False
    words = set(re.findall(r"[\w-]+", f"{before} {arguments}"))
    named = any(row.reads_arch_list and not words.isdisjoint(row.spellings) for row in catalog.recipes)
    return expected or named or "force_cuda" in words
