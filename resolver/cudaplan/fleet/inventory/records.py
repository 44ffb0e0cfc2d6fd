"""JSON: a list of nodes, an object that holds one, an object keyed by host, or a record on each line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cudaplan.errors import InputError
from cudaplan.fleet.hostlist import as_host_list
from cudaplan.fleet.inventory.columns import NAMES_A_GPU, clean_cell, disambiguate, hardware_of, role_of
from cudaplan.fleet.inventory.kubernetes import is_node, read_node
from cudaplan.fleet.inventory.rows import Hardware, Inventory, Row

NODE_LISTS = ("items", "nodes", "hosts", "servers", "machines", "inventory", "fleet", "data")
# Numbers stay as written: as a float, driver 550.90 would be 550.9.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_SPACE, _COMMA = re.compile(r"\s*"), re.compile(r"\s*,\s*")

Entry = tuple[int, str | None, Any]
"""Where a value starts in the text, its key if it has one, and the value."""


def read_json(text: str) -> Inventory:
    try:
        entries = list(_Scanner(text).documents())
    except json.JSONDecodeError as error:
        raise InputError(
            f"The inventory is not valid JSON, at line {error.lineno}: {error.msg}.", field="inventory"
        ) from None
    except RecursionError:
        raise InputError("The inventory's JSON is nested too deeply.", field="inventory") from None
    lines, line, counted = [], 1, 0
    for start, key, value in entries:
        line, counted = line + text.count("\n", counted, start), start
        lines.append((line, key, value))
    return inventory_of(lines)


def inventory_of(entries: list[Entry]) -> Inventory:
    """Each entry starts with its line here."""
    rows = []
    for line, key, value in entries:
        rows += [read_node(line, value)] if is_node(value) else _rows(line, key, value)
    if any(is_node(value) for _, _, value in entries):
        return Inventory("kubernetes", rows)
    return Inventory("slurm" if entries and all(map(_has_gres, entries)) else "json", rows)


def is_one_node(record: dict[str, Any]) -> bool:
    """As opposed to an object that is keyed by host."""
    roles = {role_of(key) for key, value in record.items() if not isinstance(value, dict)}
    return is_node(record) or bool(roles & {"host", "name"} and roles & NAMES_A_GPU) or "driver" in roles


def _has_gres(entry: Entry) -> bool:
    return isinstance(entry[2], dict) and "gres" in entry[2]


class _Scanner:
    """Walks the outer levels by hand, because `json` does not say where a value stood."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0

    def documents(self) -> Iterator[Entry]:
        while self._next():
            start = self.at
            if self._next() == "[":
                yield from self._members()
            elif self._next() == "{":
                yield from self._object(start)
            else:
                raise json.JSONDecodeError("Expecting an object or a list", self.text, self.at)

    def _object(self, start: int) -> list[Entry]:
        members = list(self._members(descend=True))
        if lists := [value for _, _, value in members if isinstance(value, _Nodes)]:
            return [entry for nodes in lists for entry in nodes]
        record = {key or "": value for _, key, value in members}
        return [(start, None, record)] if is_one_node(record) else members

    def _members(self, descend: bool = False) -> Iterator[Entry]:
        closing = "]" if self._take("[{") == "[" else "}"
        if self._next() == closing:
            self._take(closing)
            return
        while True:
            start, key = self.at, None
            if closing == "}":
                if self._next() != '"':
                    raise json.JSONDecodeError("Expecting a key in double quotes", self.text, self.at)
                key = self._value()
                self._take(":")
                self._next()
            if descend and key and key.casefold() in NODE_LISTS and self._next() in ("[", "{"):
                yield start, key, _Nodes(self._members())
            else:
                yield start, key, self._value()
            if not (comma := _COMMA.match(self.text, self.at)):
                self._take("," + closing)
                return
            self.at = comma.end()

    def _next(self) -> str:
        self.at = space.end() if (space := _SPACE.match(self.text, self.at)) else self.at
        return self.text[self.at : self.at + 1]

    def _take(self, expected: str) -> str:
        if not (found := self._next()) or found not in expected:
            raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, expected))}", self.text, self.at)
        self.at += 1
        return found

    def _value(self) -> Any:
        value, self.at = _DECODER.raw_decode(self.text, self.at)
        return value


class _Nodes(list[Entry]):
    """The members of a key such as `nodes`."""


def _rows(line: int, host: str | None, record: Any) -> list[Row]:
    if host is not None and not isinstance(record, dict):
        record = {"gpu": record}
    if not isinstance(record, dict):
        return [Row(line, "", Hardware(problem='It is not an object such as {"host": …, "gpu": …}.'))]
    fields = {key: value for key, value in record.items() if role_of(key)}
    # `"gpus": [{"name": …, "driver": …}, …]` is a row for each GPU.
    for key, value in fields.items():
        inner = [value] if isinstance(value, dict) else value
        if role_of(key) == "gpu" and isinstance(inner, list) and any(isinstance(i, dict) for i in inner):
            host, shared = _row(line, host, fields | {key: "any"})[1], fields.keys() - {key}
            outer = {k: fields[k] for k in shared if role_of(k) in ("driver", "machine", "os")}
            return [_row(line, host, outer | (i if isinstance(i, dict) else {"gpu": i})) for i in inner]
    return [_row(line, host, fields)]


def _row(line: int, host: str | None, fields: dict[str, Any]) -> Row:
    pairs = [
        (role_of(key), "" if item is None else item if isinstance(item, str) else json.dumps(item))
        for key, value in fields.items()
        for item in _items(role_of(key), value)
    ]
    cells = [cell for _, cell in pairs]
    roles = disambiguate([role for role, _ in pairs], [cells], has_host=host is not None)
    if host is None:
        host = cells[roles.index("host")] if "host" in roles else ""
    hosts = clean_cell(host) if "gres" in roles else as_host_list(clean_cell(host))
    used = [(role, cell) for role, cell in zip(roles, cells, strict=True) if role and role != "host"]
    return Row(line, hosts, hardware_of(tuple(r for r, _ in used), tuple(c for _, c in used)))


def _items(role: str | None, value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    return (value or ["none"]) if role == "gpu" else [",".join(map(str, value))]
