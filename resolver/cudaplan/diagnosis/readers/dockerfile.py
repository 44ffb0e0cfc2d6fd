"""Dockerfiles, alone or inside a paste: what each build step really has in its environment."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.readers.settings import VARIABLE, setting_at
from cudaplan.diagnosis.tables import PlainImage, rows

INSTRUCTIONS = frozenset(
    "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL "  # noqa: SIM905
    "USER VOLUME WORKDIR".split()
)
_LONGEST_STEP = 8000
_MOST_STEPS = 2000

_NAMES = "|".join(sorted(INSTRUCTIONS))
_START = re.compile(rf"(?<![\w$-])({_NAMES}) +(?=\S)")
_ANY_CASE = re.compile(rf"(?im)^ *({_NAMES}) +(?=\S)")
_LINE_END = re.compile(r"(?<!\\)(?<!\\ )(?<!\\  )(?<!\n)\n")
_PAIR = re.compile(r"""(?<!\w)(\w{1,80})=(?:"([^"\n]*)"|'([^'\n]*)'|(\S*))""")
_REFERENCE = re.compile(r"\$(?:\{(\w+)(?::-([^}\n]{0,200}))?\}|(\w+))")
_NAMES_TORCH = re.compile(r"(?<![\w-])(?:py)?torch(?![\w-])")
_FROM_SOURCE = re.compile(
    r"setup\.py (?:\S+ ){0,3}?(?:install|develop|build|bdist)|pip3? (?:install|wheel)[^&;]{0,400}?"
    r"(?:git\+|--no-binary|--no-build-isolation| -e | \.{1,2}(?:/\S*)?(?:\s|\Z)| /\w)"
)


class Step(NamedTuple):
    instruction: str
    start: int
    """Of its arguments."""
    end: int


class BuildStep(NamedTuple):
    """A step that compiles, or else the image's last word on the variable."""

    arch_list: str | None
    """Empty where it is known to be unset."""
    builds: bool
    shown: tuple[int, int]
    lost: str | None = None
    """The value that an earlier RUN exported, to no effect."""


def steps(text: str) -> list[Step]:
    """Instructions are found by their capitals, so a Dockerfile that lost its line breaks still reads."""
    lower_case = re.match(r"\s*from \S+(?: as \S+)? *\n", text[:2000])
    if not lower_case and "RUN " not in text and "FROM " not in text:
        return []
    starts = []
    for match in (_ANY_CASE if lower_case else _START).finditer(text):
        starts.append(match)
        if len(starts) == _MOST_STEPS:
            break
    found = []
    for match, following in zip(starts, [*starts[1:], None], strict=False):
        limit = min(following.start() if following else len(text), match.end() + _LONGEST_STEP)
        end = _LINE_END.search(text, match.end(), limit)
        is_heredoc = text.startswith("<<", match.end())
        found.append(Step(match[1].upper(), match.end(), end.start() if end and not is_heredoc else limit))
    return found


def _assigned(arguments: str) -> dict[str, str]:
    if old_form := re.fullmatch(r"(\w+) +([^=\s].*)", arguments.strip()):
        return {old_form[1]: old_form[2].strip("\"'")}
    return {pair[1]: pair[2] or pair[3] or pair[4] or "" for pair in _PAIR.finditer(arguments)}


def expand_variables(text: str) -> str:
    """Put in the values of ARG and ENV, as in `FROM pytorch/pytorch:${TORCH}-cuda${CUDA}`."""
    known: dict[str, str] = {}
    parts, done = [], 0
    for step in steps(text) if "$" in text else ():
        arguments = _REFERENCE.sub(
            lambda found: known.get(found[1] or found[3], found[2] or found[0]), text[step.start : step.end]
        )
        if step.instruction in ("ARG", "ENV"):
            # Only short values: a variable that holds itself twice would double at every step.
            known.update(pair for pair in _assigned(arguments).items() if len(pair[1]) <= 100)
        parts += [text[done : step.start], arguments]
        done = step.end
    return "".join([*parts, text[done:]])


def unused_lines(text: str) -> set[int]:
    """The numbers of the lines whose stages add no torch and no build to the last stage, which is the image."""
    starts = [step for step in steps(text) if step.instruction == "FROM"]
    bounds = [text.rfind("\n", 0, step.start) + 1 for step in starts] + [len(text)]
    bodies = [text[start:end].lower() for start, end in pairwise(bounds)]
    numbers: dict[str, int] = {}
    bases: list[int | None] = []
    for number, step in enumerate(starts):
        words = [word for word in text[step.start : step.end].lower().split() if not word.startswith("--")]
        bases.append(numbers.get(words[0]) if words else None)
        numbers |= {str(number): number} | ({words[-1]: number} if len(words) > 1 else {})

    def ancestry(number: int | None) -> Iterator[int]:
        while number is not None:
            yield number
            number = bases[number]

    used = set(ancestry(len(starts) - 1 if starts else None))
    has_torch = any(_NAMES_TORCH.search(bodies[number]) for number in used)
    # A stage that files are copied from may supply the whole environment, or wheels that it compiled.
    for number in reversed(range(len(starts))):
        for name in re.findall(r"\bfrom=([\w.-]+)", bodies[number]) if number in used else ():
            source = set(ancestry(numbers.get(name))) - used
            if not has_torch or any(
                _FROM_SOURCE.search(bodies[stage].replace("\\\n", " ")) for stage in source
            ):
                used |= source
    lines = list(
        accumulate((body.count("\n") for body in bodies), initial=text.count("\n", 0, bounds[0]) + 1)
    )
    return {
        line for number, span in enumerate(pairwise(lines)) if number not in used for line in range(*span)
    }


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
    if not _FROM_SOURCE.search(arguments.replace("\\\n", " ")):
        return False
    words = set(re.findall(r"[\w-]+", f"{before} {arguments}"))
    named = any(row.reads_arch_list and not words.isdisjoint(row.spellings) for row in catalog.recipes)
    return expected or named or "force_cuda" in words
