"""The layout of what `cudaplan doctor` and `cudaplan diagnose` print, which people paste like any tool's output."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

STACK_HEADING = "What was read"

_MARK = re.compile(rf"^ *{STACK_HEADING}:? *$", re.MULTILINE)
_ADVICE = re.compile(r" *(?:Fix(?: \([\w.]+\))?|Also|Findings|Missing|A setup that works: .*?|Shown by):? *")
_LONGEST = 1_000_000


def stack_lines(stack: Mapping[str, Any]) -> Iterator[str]:
    """The rows under `STACK_HEADING`, from a diagnosis's `stack`. Rows of clues.csv read them back."""

    def joined(*parts: str | None) -> str:
        return ", ".join(filter(None, parts))

    def labelled(label: str, field: str) -> str | None:
        return f"{label} {stack[field]}" if stack.get(field) else None

    def gpu_label(gpu: Mapping[str, str]) -> str:
        sm = f"sm_{gpu['capability'].replace('.', '')}"
        return sm if gpu["name"] == sm else f"{gpu['name']} ({sm})"

    build = "CPU only" if stack["cpu_only"] else labelled("built with CUDA", "cuda")
    rows = [
        *(("GPU", gpu_label(gpu)) for gpu in stack["gpus"]),
        ("driver", joined(stack["driver"], labelled("implements CUDA", "driver_cuda"))),
        ("torch", joined(stack["torch"], build, stack["targets"] and f"holds {' '.join(stack['targets'])}")),
        ("toolkit", joined(labelled("nvcc", "nvcc"), stack["compiler"])),
        ("arch list", "not set" if stack["arch_list"] == "" else stack["arch_list"]),
        *(
            ("extension", f"{built['name']} holds {' '.join(built['targets'])}")
            for built in stack["extensions"]
        ),
        ("packages", " ".join(f"{name}=={version}" for name, version in stack.get("packages", {}).items())),
        (
            "system",
            joined(stack["os"], stack["machine"], labelled("Python", "python"), labelled("glibc", "glibc")),
        ),
        *(("assumed", why) for why in stack["assumed"].values()),
    ]
    yield from (f"  {name:<10} {value}" for name, value in rows if value)


def as_printed(text: str) -> str:
    """The output of `--json` in the usual layout. Any other text stays as it is."""
    if len(text) < _LONGEST and text.lstrip().startswith("{") and '"verdict"' in text:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            result = json.loads(text)
            cause = [
                f"Cause [{result['cause']}]: {result['summary']}",
                f"At fault: {result.get('culprit') or ''}",
            ]
            return "\n".join(
                (*cause * bool(result["confirmed"]), STACK_HEADING, *stack_lines(result["stack"]))
            )
    return text


def advice_lines(text: str) -> set[int]:
    """The numbers of the lines that advise: the versions in them are not the installed ones."""
    if len(text) > _LONGEST or STACK_HEADING not in text or not _MARK.search(text):
        return set()
    numbers, advises = set(), False
    for number, line in enumerate(text.split("\n"), 1):
        if _ADVICE.fullmatch(line):
            advises = True
        elif line[:1].strip() or _MARK.fullmatch(line):
            advises = False
        if advises:
            numbers.add(number)
    return numbers
