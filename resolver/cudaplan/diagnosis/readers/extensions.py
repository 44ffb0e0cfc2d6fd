"""Which extension a text is about, and whether an error was raised inside one."""

import re
from functools import lru_cache

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.clues import Place
from cudaplan.diagnosis.document import CleanDocument
from cudaplan.model.recipe import Recipe

_FRAME = re.compile(r'file "([^"\n]{1,300})", line \d+[^\n]{0,100}\n?[^\n]{0,200}?(?=\n|file "|\Z)')
_KERNEL_FILE = re.compile(r"[^\s(\"']{0,200}\.(?:cuh?|h)\b")
_TORCH_FILE = re.compile(r"aten[/\\]|/thc|\bthc|c10[/\\]|caffe2[/\\]|[/\\]torch[/\\]|pytorch(?:_\d+)?[/\\]")
_COMPILED_CALL = re.compile(r"(?<!torch\.)\b(?:_c(?:_\w+)?|_ext|_backend|ext_module|\w+_cuda|\w+_ext)\.\w+\(")
_LISTED = re.compile(r"[\w-]* ?(?:==|  \d| @ )")
_ENVIRONMENT = re.compile(r"(?:envs[/\\]{1,2}|(?<![^\n])\()[\w.-]{0,20}\Z")
# An extension's kernels are reached through these too.
_TORCH_PASSES_ON = re.compile(r"torch[/\\]+(?:_ops|autograd|cuda|_dynamo|_inductor|_library|utils)")


@lru_cache(maxsize=4)
def _spelled(catalog: Catalog) -> dict[str, Recipe]:
    return {spelling: row for row in catalog.recipes for spelling in row.spellings}


@lru_cache(maxsize=4)
def _pattern(catalog: Catalog) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(_spelled(catalog), key=len, reverse=True)))
    return re.compile(rf"(?<![a-z0-9])(?:{names})(?![a-z0-9])")


def known(name: str, catalog: Catalog) -> Recipe | None:
    match = _pattern(catalog).search(name.lower())
    return _spelled(catalog)[match[0]] if match else None


def mentioned(documents: list[CleanDocument], catalog: Catalog) -> Recipe | None:
    """The extension that is named most often. A row in a list of packages, or an environment's name, is no sign."""
    counts: dict[Recipe, int] = {}
    for document in documents:
        for match in document.search(_pattern(catalog), document.near(_spelled(catalog))):
            is_listed = _LISTED.match(document.lower, match.end(), match.end() + 40)
            if not is_listed and not _ENVIRONMENT.search(
                document.lower, max(match.start() - 30, 0), match.start()
            ):
                row = _spelled(catalog)[match[0]]
                counts[row] = counts.get(row, 0) + 1
    return max(counts, key=counts.__getitem__, default=None)


def raised_in_torch(place: Place) -> bool:
    """Whether the error's own line names one of torch's source files."""
    return any(_TORCH_FILE.search(found[0]) for found in _KERNEL_FILE.finditer(_line(place)))


def called_from_torch(place: Place) -> bool:
    """Whether the traceback ends in one of torch's own operations."""
    frames = list(_FRAME.finditer(place.document.lower, max(place.start - 700, 0), place.start))
    path = frames[-1][1] if frames else ""
    return bool(re.search(r"packages[/\\]+torch[/\\]", path)) and not _TORCH_PASSES_ON.search(path)


def _line(place: Place) -> str:
    text, start = place.document.lower, max(place.start - 150, 0)
    return text[max(text.rfind("\n", start, place.start), start) : place.end + 300].strip().partition("\n")[0]


def raised_in(place: Place, catalog: Catalog) -> str | None:
    """The extension that raised the error here: its name, or empty for an unnamed one. None for no sign of one."""
    text = place.document.lower
    start = max(place.start - 700, 0)
    frames = list(_FRAME.finditer(text, start, place.start))
    frame = text[frames[-1].start() : place.start] if frames else ""
    kernel = _KERNEL_FILE.search(_line(place))
    if kernel and not _TORCH_FILE.search(kernel[0]):
        return row.name if (row := known(kernel[0], catalog) or known(frame, catalog)) else ""
    if frames and not _TORCH_FILE.search(frames[-1][1]) and _COMPILED_CALL.search(frame):
        return row.name if (row := known(frame, catalog)) else ""
    return None
