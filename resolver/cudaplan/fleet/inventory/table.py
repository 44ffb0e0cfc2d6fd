"""Tables: nvidia-smi's CSV, `sinfo`, and what people make, with any separator and with or without a header."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from cudaplan.catalog import Catalog
from cudaplan.errors import InputError, shown
from cudaplan.fleet.hostlist import as_host_list
from cudaplan.fleet.inventory.columns import NAMES_A_GPU, clean_cell, disambiguate, hardware_of, role_of
from cudaplan.fleet.inventory.other_columns import is_gpu, read_other_columns
from cudaplan.fleet.inventory.rows import Hardware, Inventory, Row

NO_HOST_COLUMN = "The inventory has no host column, so nodes are named after their lines."
_WIDE_GAP, _ANY_GAP = "  ", " "
_SEPARATORS = (",", "\t", ";", "|", _WIDE_GAP, _ANY_GAP)
_SAMPLE = 60
_PREFIX = re.compile(r"\s*(?:pdsh@\S+: |clush: )?([\w.@-]+(?:\[[0-9,-]+\][\w.-]*)*):(?:\s+|$)")
_ANSIBLE = re.compile(r"(\S+) \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE)\b!?(?: \| rc=-?[0-9]+ >>| =>)")
_RULE = re.compile(r"[\s,;|:=+\"'-]*")
_LOOKS_LIKE = {
    "gres": r"(.*,)?gpu:\S*|\(null\)",
    "driver": r"[2-9][0-9]{2}([.,][0-9]{1,3}){1,2}",
    "capability": r"[0-9]{1,2}\.[0-9]",
    "pci_id": r"0x[0-9a-f]{4}10de",
}


class _Layout(NamedTuple):
    separator: str
    roles: list[str | None]
    header: int
    """The header's line, or 0."""


class _Record(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str, catalog: Catalog, needs_header: bool = False) -> Inventory:
    lines, prefixes = _without_prefixes(text.split("\n"))
    if "Permanently added" in text:
        # ssh says this at its first call to a host, and `2>&1` puts it among the answers.
        lines = ["" if line.startswith("Warning: Permanently added") else line for line in lines]
    filled = list(
        islice(((n, line) for n, line in enumerate(lines, 1) if not _RULE.fullmatch(line)), _SAMPLE)
    )
    layout = _by_header(filled)
    if needs_header and not layout:
        raise InputError("It has no header such as `host,gpu,driver`.", field="inventory")
    layout = layout or _by_content(filled, bool(prefixes), catalog)
    # With prefixes, hosts answer in any order, so an error may come before the first header.
    first = 1 if prefixes else layout.header + 1
    titles = [number for number, _ in filled if number < first - 1]
    notes = [f"Line {number} is above the header, and was taken for a title." for number in titles]
    is_row = None if prefixes else partial(_is_row, layout=layout, catalog=catalog)
    records = list(_records(lines, first, layout.separator, is_row, notes))
    header = _split(lines[layout.header - 1], layout.separator) if layout.header else None
    if header and records and not layout.roles[0] and header[0].strip() and header[0] == records[0].cells[0]:
        # A loop that puts the host in front of each line of nvidia-smi puts it in front of the header too.
        layout.roles[0] = "host"
    repeats = {record.line for record in records if header and _is_header(record.cells, header)}
    records = [record for record in records if record.line not in repeats]
    roles = disambiguate(layout.roles, [record.cells for record in records[:_SAMPLE]], bool(prefixes))
    if header and "gres" not in roles:
        notes += read_other_columns(roles, header, [record.cells for record in records], catalog)
    rows = list(_rows(records, roles, layout, prefixes))
    if not prefixes and "host" not in roles:
        from_nvidia_smi = not header or "driver_version" in map(clean_cell, header)
        rows = _name_hosts(rows, repeats, from_nvidia_smi)
        notes.append(NO_HOST_COLUMN)
    return Inventory("slurm" if "gres" in roles else "table", rows, tuple(notes))


def _without_prefixes(lines: list[str]) -> tuple[list[str], list[str]]:
    """Take off `host: `, as pdsh and clush write it, or the banners of `dshbak`, `clush -b` and Ansible."""
    if any(map(_ANSIBLE.match, lines[:_SAMPLE])):
        return _without_ansible(lines)
    banner = [bool(re.fullmatch(r"-{15,16}", line.strip())) for line in lines[:_SAMPLE]]
    if any(above and below for above, below in zip(banner, banner[2:], strict=False)):
        return _without_banners(lines)
    sample = [line for line in lines[:_SAMPLE] if line.strip()]
    prefixed = [line for line in sample if _PREFIX.match(line)]
    if 2 * len(prefixed) <= len(sample):
        return lines, []
    # A host's GPUs mostly give the same line, which is read once.
    firsts = dict(zip(reversed(lines), reversed(range(len(lines))), strict=True))
    lines = [line if firsts[line] == place else "" for place, line in enumerate(lines)]
    matches = list(map(_PREFIX.match, lines))
    return (
        [line[match.end() :] if match else line for line, match in zip(lines, matches, strict=True)],
        [match[1].rpartition("@")[2] if match else "" for match in matches],
    )


def _without_banners(lines: list[str]) -> tuple[list[str], list[str]]:
    rest, hosts, current, inside = [], [], "", False
    for line in lines:
        own = _PREFIX.match(line)
        if re.fullmatch(r"-{15,16}", line.strip()):
            inside, line = not inside, ""
        elif inside:
            current, line = line.strip().partition(" ")[0], ""
        rest.append(line[own.end() :] if own else line)
        hosts.append(own[1] if own else current)
    return rest, hosts


def _without_ansible(lines: list[str]) -> tuple[list[str], list[str]]:
    rest, hosts, current = [], [], ""
    for line in lines:
        if banner := _ANSIBLE.match(line):
            current = banner[1]
        # The banner of a host that failed stays, as a row that cannot be read.
        rest.append(
            "" if (banner and "rc=0 " in line) or line.startswith(("[WARNING]", "[DEPRECATION")) else line
        )
        hosts.append(current)
    return rest, hosts


def _split(line: str, separator: str) -> list[str]:
    if separator in (_WIDE_GAP, _ANY_GAP):
        return re.split(r"\s{2,}", line.strip()) if separator == _WIDE_GAP else line.split()
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def _by_header(filled: Sequence[tuple[int, str]]) -> _Layout | None:
    """The line and separator that give the most known headings."""
    best, best_score, sinfo, gpuless = None, 0.0, False, 0
    for place, (number, line) in enumerate(filled):
        for separator in _SEPARATORS if len(line) < 5000 else ():
            roles = list(map(role_of, _split(line, separator)))
            known = {role for role in roles if role}
            sinfo = sinfo or "NODELIST" in line
            # A title such as `GPU nodes`, and a row such as `node gpu01`, have known words too.
            if separator == _ANY_GAP and not ("gres" in known or all(roles)):
                continue
            gpuless = gpuless or number * (len(known) > 1)
            is_heading = len(known) > 1 or (place == 0 and not re.search(r"[0-9]", line))
            if known & NAMES_A_GPU and is_heading and len(known) + (separator != _ANY_GAP) / 2 > best_score:
                # sinfo pads some of its columns and not others.
                best = _Layout(separator, roles, number)
                if "gres" in known and separator == _WIDE_GAP:
                    best = _Layout(_ANY_GAP, list(map(role_of, line.split())), number)
                best_score = len(known) + (separator != _ANY_GAP) / 2
    if sinfo and not best:
        raise InputError(
            "This sinfo output does not show the GPUs. Use: sinfo -N -o '%N %G %f'", field="inventory"
        )
    if gpuless and not best:
        raise InputError(
            f"The header on line {gpuless} has no column of GPUs. Name it `gpu`.", field="inventory"
        )
    return best


def _by_content(filled: Sequence[tuple[int, str]], has_host: bool, catalog: Catalog) -> _Layout:
    """With no header, a column is what most of its cells look like."""
    lines = [line for _, line in filled if not line.lstrip().startswith("#")]
    is_sinfo = 2 * sum(bool(re.search(r"\S\s+(gpu:\S*[0-9]|\(null\))", line)) for line in lines) > len(lines)
    present = (
        s for s in ("\t", ";", "|", ",", _WIDE_GAP) if 2 * sum(s in line for line in lines) >= len(lines)
    )
    separator = _ANY_GAP if is_sinfo else next(present, ",")
    rows = [[clean_cell(cell) for cell in _split(line, separator)] for line in lines]
    columns = [
        [row[n] for row in rows if n < len(row)] for n in range(min(max(map(len, rows), default=0), 50))
    ]
    roles: list[str | None] = [
        next((role for role, pattern in _LOOKS_LIKE.items() if _mostly(pattern, column)), None)
        for column in columns
    ]
    free = [n for n, role in enumerate(roles) if not role and not _mostly(r"[0-9]{1,2}|", columns[n])]
    if "gres" in roles:
        free = free[:1]
    elif named := {n: count for n in free if (count := sum(is_gpu(c, catalog) for c in columns[n]))}:
        # Hosts are often named after their GPU, and then come first.
        place = max(named, key=lambda n: (named[n], n))
        roles[place] = "gpu"
        free.remove(place)
    if not NAMES_A_GPU.intersection(roles):
        start = f" It starts with {shown(filled[0][1])}." if filled else ""
        raise InputError(
            f"No column of GPUs was found in the inventory.{start} Give it the header `host,gpu,driver`.",
            field="inventory",
        )
    for n in free:
        if "driver" not in roles and _mostly(r"r?[2-9][0-9]{2}", columns[n]) and (n or has_host):
            roles[n] = "driver"
        elif "host" not in roles and not has_host and _mostly(r"(?!GPU-.{8}-)[\w.,\[\]-]+", columns[n]):
            roles[n] = "host"
    return _Layout(separator, roles, 0)


def _mostly(pattern: str, cells: Sequence[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, cell[:300], re.IGNORECASE)) for cell in cells) > len(cells)


def _records(
    lines: list[str], first: int, separator: str, is_row: Callable[[str], bool] | None, notes: list[str]
) -> Iterator[_Record]:
    """`is_row` tells a row from the rest of a quoted cell. With none, no cell runs over lines."""
    resume = first
    for number, line in enumerate(islice(lines, first - 1, None), first):
        if number < resume or not line or _RULE.fullmatch(line) or line.lstrip().startswith("#"):
            continue
        if is_row and line.count('"') % 2 and re.search(r'(^|[,;\t|]) *"[^"]*(""[^"]*)*$', line):
            # A quoted cell, such as a remark, may run on over the next lines.
            last = next((n for n in range(number, len(lines)) if lines[n].count('"') % 2), None)
            if last is None:
                raise InputError(f"The quote that opens on line {number} is never closed.", field="inventory")
            inside = [*lines[number:last], lines[last].partition('"')[0]]
            if any(map(is_row, inside)):
                notes.append(
                    f"The quote on line {number} is followed by rows, so it was taken to end on that line."
                )
            else:
                line, resume = " ".join(lines[number - 1 : last + 1]), last + 2
        yield _Record(number, _split(line, separator))


def _is_row(line: str, layout: _Layout, catalog: Catalog) -> bool:
    """Whether it names a GPU where the table has them, beside another cell."""
    cells = line.split(layout.separator)
    found = (clean_cell(cell) for role, cell in zip(layout.roles, cells, strict=False) if role in NAMES_A_GPU)
    return len(cells) > 1 and any(cell.startswith("gpu:") or is_gpu(cell, catalog) for cell in found)


def _is_header(cells: list[str], header: list[str]) -> bool:
    """The first cell may be a host's name."""
    start = len(header) > 1
    return cells[-1].strip().lower() == header[-1].strip().lower() and (
        [cell.strip().lower() for cell in cells[start:]] == [cell.strip().lower() for cell in header[start:]]
    )


def _rows(
    records: Sequence[_Record], roles: list[str | None], layout: _Layout, prefixes: list[str]
) -> Iterator[Row]:
    host = roles.index("host") if "host" in roles and not prefixes else None
    used = {place: role for place, role in enumerate(roles) if role and role != "host"}
    meanings, width = tuple(used.values()), len(roles)
    spaced = layout.separator in (_WIDE_GAP, _ANY_GAP)
    for line, cells in records:
        surplus = len(cells) - width
        if surplus > 0 and layout.separator == _ANY_GAP:
            # With single spaces between columns, the spare words belong to the GPU's name, or to sinfo's REASON.
            place = roles.index("gpu") if "gpu" in roles else width - 1
            cells[place : place + surplus + 1] = [" ".join(cells[place : place + surplus + 1])]
        cells += [""] * -surplus
        name = prefixes[line - 1] if prefixes else "" if host is None else clean_cell(cells[host])
        # Tools print real names, whatever those look like.
        name = name if prefixes or "gres" in meanings else as_host_list(name)
        if surplus > 0 and any(map(str.strip, cells[width:])):
            hardware = Hardware(problem=f"It has {len(cells)} cells, and the table has {width} columns.")
        elif surplus < 0 and (prefixes or (spaced and "gres" in roles and not cells[roles.index("gres")])):
            said = layout.separator.join(cells).strip(layout.separator)
            hardware = Hardware(problem=f"It is not a row of the table: {shown(said, 200)}.")
        else:
            hardware = hardware_of(meanings, tuple([cells[place] for place in used]))
        yield Row(line, name, hardware)


def _name_hosts(rows: list[Row], headers: set[int], from_nvidia_smi: bool) -> list[Row]:
    """One run of nvidia-smi lists the GPUs of one host, which has one driver. Any other row is a node."""
    runs: list[list[Row]] = []
    for row in rows:
        if not runs or not from_nvidia_smi or row.line - 1 in headers:
            runs.append([])
        runs[-1].append(row)
    named = []
    for run in runs:
        one_host = len({row.hardware.driver for row in run}) == 1 and run[0].hardware.driver
        named += [row._replace(hosts=f"line {(run[0] if one_host else row).line}") for row in run]
    return named
