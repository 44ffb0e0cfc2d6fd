"""YAML, with the shapes that JSON may have."""

import re
from collections.abc import Iterator
from typing import Any

from cudaplan.errors import InputError
from cudaplan.fleet.inventory.records import NODE_LISTS, inventory_of, is_one_node
from cudaplan.fleet.inventory.rows import Inventory

MAX_LENGTH = 2**18
# pdsh's `host: text` is YAML too, so one of these must show: a list of mappings, nesting, or the key `driver`.
_SIGNS = re.compile(
    r"^[ \t]*- +[\"']?\w[\w ]*[\"']?:\s|^[ \t]*- +\{"
    r"|^[\w.\"'\[\]-]+:[ \t]*(?:&\S+[ \t]*)?(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*[ \t]+[\w\"'<-]"
    r"|^[\w.-]+: +[\[{]\w|^driver: ",
    re.MULTILINE | re.IGNORECASE,
)


def is_yaml(text: str) -> bool:
    return bool(_SIGNS.search(text[:2000]))


def read_yaml(text: str) -> Inventory:
    import yaml

    if len(text) > MAX_LENGTH:
        raise _refused(f"is over {MAX_LENGTH // 1024} KiB. Give it as JSON or CSV")
    try:
        # BaseLoader leaves numbers as written: as a float, driver 550.90 would be 550.9.
        documents = list(yaml.compose_all(text.replace("\xa0", " "), yaml.BaseLoader))
        budget = iter(range(MAX_LENGTH // 2))
        return inventory_of([entry for document in documents for entry in _entries(document, budget)])
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1}" if mark else ""
        raise _refused(
            f"is not valid{where}: {getattr(error, 'problem', 'a character is not allowed')}"
        ) from None
    except RecursionError:
        raise _refused("is nested too deeply") from None


def _entries(node: Any, budget: Iterator[int], top: bool = True) -> Iterator[tuple[int, str | None, Any]]:
    if node.id == "sequence":
        yield from ((item.start_mark.line + 1, None, _plain(item, budget)) for item in node.value)
    elif node.id == "mapping":
        lists = [
            value
            for key, value in node.value
            if str(key.value).casefold() in NODE_LISTS and value.id != "scalar"
        ]
        if top and lists:
            for nodes in lists:
                yield from _entries(nodes, budget, top=False)
        elif top and is_one_node(record := _plain(node, budget)):
            yield node.start_mark.line + 1, None, record
        else:
            yield from (
                (key.start_mark.line + 1, str(key.value), _plain(value, budget)) for key, value in node.value
            )


def _plain(node: Any, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:
        raise _refused("has too many values, once its aliases are written out")
    if node.id == "scalar":
        return "" if node.value == "~" else node.value
    if node.id == "sequence":
        return [_plain(item, budget) for item in node.value]
    pairs = [(str(key.value), _plain(value, budget)) for key, value in node.value]
    record = dict(pairs)
    if len(record) < len(pairs):
        raise _refused(f"repeats a key in the mapping at line {node.start_mark.line + 1}")
    merged = record.pop("<<", [])
    for defaults in merged if isinstance(merged, list) else [merged]:
        record = defaults | record if isinstance(defaults, dict) else record
    return record


def _refused(why: str) -> InputError:
    return InputError(f"The inventory's YAML {why}.", field="inventory")
