"""The syntax of a Dockerfile, alone or inside a paste: its steps, variables and stages."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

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
FROM_SOURCE = re.compile(
    r"setup\.py (?:\S+ ){0,3}?(?:install|develop|build|bdist)|pip3? (?:install|wheel)[^&;]{0,400}?"
    r"(?:git\+|--no-binary|--no-build-isolation| -e | \.{1,2}(?:/\S*)?(?:\s|\Z)| /\w)"
)


class Step(NamedTuple):
    instruction: str
    start: int
    """Of its arguments."""
    end: int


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
                FROM_SOURCE.search(bodies[stage].replace("\\\n", " ")) for stage in source
            ):
                used |= source
    lines = list(
        accumulate((body.count("\n") for body in bodies), initial=text.count("\n", 0, bounds[0]) + 1)
    )
    return {
        line for number, span in enumerate(pairwise(lines)) if number not in used for line in range(*span)
    }
