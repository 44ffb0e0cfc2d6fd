"""Edit files by position. Whatever no edit names stays byte for byte."""

import re

from cudaplan.credentials import redact_addresses
from cudaplan.model.project import Entry, Place, Project, Span
from cudaplan.porting.result import Change
from cudaplan.projects.strings import LINE_END

_REST_OF_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)?")
# pip-compile writes these under each pin.
_ANNOTATIONS = re.compile(r"(?:[ \t]+# via[^\r\n]*(?:\r\n|\r|\n)?(?:[ \t]+#  [^\r\n]*(?:\r\n|\r|\n)?)*)?")
_ONLY_COMMA = re.compile(r"[ \t]*,[ \t]*(?:#[^\r\n]*)?(?:\r\n|\r|\n)")
_PLAIN_YAML = re.compile(r"[\w./-](?:(?!: | #)[^\r\n])*(?<!:)")


class Editor:
    """Collects edits against one reading of a project. The first edit of a stretch of text wins."""

    def __init__(self, project: Project) -> None:
        self.texts = {file.name: file.text for file in project.files}
        self.changes: list[Change] = []
        self._edits: dict[str, list[tuple[Span, str]]] = {}
        self._appended: dict[str, list[str]] = {}
        self._touched: set[Place] = set()

    def edited(self) -> dict[str, str]:
        texts = dict(self.texts)
        for name, edits in self._edits.items():
            parts, done = [], 0
            for span, new in sorted(edits, key=lambda edit: edit[0]):
                if span.start >= done or span.start == span.end:
                    parts += [texts[name][done : span.start], new]
                    done = max(done, span.end)
            texts[name] = "".join([*parts, texts[name][done:]])
        for name, lines in self._appended.items():
            texts[name] += _as_lines(texts[name], len(texts[name]), lines)
        return texts

    def is_touched(self, entry: Entry) -> bool:
        return self._key(entry) in self._touched

    def record(self, package: str, before: str | None, after: str | None, why: str, file: str) -> None:
        before, after = before and redact_addresses(before), after and redact_addresses(after)
        self.changes.append(Change(package=package, before=before, after=after, why=why, file=file))

    def set_version(self, entry: Entry, version: str, why: str, head: str | None = None) -> None:
        """Write `version` in place of the entry's, and `head` in place of its name."""
        if self.is_touched(entry):
            return
        self._touched.add(self._key(entry))
        file, text = entry.place.file, self.texts[entry.place.file]
        if entry.version_at and entry.name_at:
            if re.match(r"[<>=~!]+ ", text[slice(*entry.version_at)]):
                version = re.sub(r"^[<>=~!]+", r"\g<0> ", version)
            between = text[entry.name_at.end : entry.version_at.start] if version else ""
            after = f"{head or text[slice(*entry.name_at)]}{between}{version}"
            self.replace(file, Span(entry.name_at.start, entry.version_at.end), after)
            after += f"; {entry.marker}" if entry.marker else ""
        elif entry.version_at:
            self.replace(file, entry.version_at, version)
            after = f"{entry.name} {version}"
        elif entry.syntax == "poetry":
            after = f'{entry.name} = "{version}"'
            self.replace(file, entry.place.item, after)
        else:
            extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
            after = f"{head or entry.name + extras}{version}" + (f"; {entry.marker}" if entry.marker else "")
            self.replace(file, entry.place.item, self._as_item(entry.place, after))
        # The hashes were those of the release that has gone.
        for span in entry.hashes_at:
            self.replace(file, Span(len(text[: span.start].rstrip(" \t\r\n\\")), span.end), "")
        self.record(entry.name, entry.text, after, why, file)

    def remove_entry(self, entry: Entry, why: str | None) -> None:
        """With no `why`, the caller records the change."""
        if not self.is_touched(entry):
            self._touched.add(self._key(entry))
            self.remove(entry.place)
            if why:
                self.record(entry.name, entry.text, None, why, entry.place.file)

    def replace(self, file: str, span: Span, text: str) -> None:
        self._edits.setdefault(file, []).append((span, text))

    def remove(self, place: Place) -> None:
        """An item that has its line to itself takes the line with it."""
        text, (start, end) = self.texts[place.file], place.item
        line = self._line(place)
        if place.layout == "flow":
            alone = not text[line.start : start].strip() and re.fullmatch(
                r"\s*,?\s*(?:#.*\s*)?", text[end : line.end]
            )
            if not alone:
                after = re.compile(r"[ \t]*,[ \t]*").match(text, end)
                before = None if after else re.search(r",[ \t]*\Z", text[line.start : start])
                line = Span(start - len(before[0]) if before else start, after.end() if after else end)
        elif place.layout == "line":
            line = Span(line.start, _end_of(_ANNOTATIONS, text, line.end))
        self.replace(place.file, line, "")

    def insert(self, beside: Place, item: str, before: bool = False) -> None:
        """Add an item to the list that holds `beside`, written the way that one is."""
        text, (start, end) = self.texts[beside.file], beside.item
        line, item = self._line(beside), self._as_item(beside, item)
        lead = text[line.start : start]
        if beside.layout == "flow":
            if lead.strip():
                self.replace(beside.file, Span(start, start), f"{item}, ")
                return
            before |= not _ONLY_COMMA.match(text, end)
            item += ","
        elif beside.layout == "block" and "-" not in lead:
            lead = f"{lead[:-2]}- "
        elif beside.layout == "line":
            line = Span(line.start, _end_of(_ANNOTATIONS, text, line.end))
        self.insert_lines(beside.file, line.start if before else line.end, [f"{lead}{item}"])

    def insert_lines(self, file: str, offset: int, lines: list[str]) -> None:
        """`offset` is the start of a line, or the end of the text."""
        self.replace(file, Span(offset, offset), _as_lines(self.texts[file], offset, lines))

    def append(self, file: str, lines: list[str]) -> None:
        """These come after whatever other edits add at the end."""
        self._appended.setdefault(file, []).extend(lines)

    def line_end(self, file: str, offset: int) -> int:
        return _end_of(_REST_OF_LINE, self.texts[file], offset)

    def lead(self, place: Place) -> str:
        """What stands before the item on its line."""
        return self.texts[place.file][self._line(place).start : place.item.start]

    def _line(self, place: Place) -> Span:
        text, start = self.texts[place.file], place.item.start
        after_lf = text.rfind("\n", 0, start) + 1
        begin = max(after_lf, text.rfind("\r", after_lf, start) + 1, int(text.startswith("\ufeff")))
        return Span(begin, self.line_end(place.file, place.item.end))

    def _as_item(self, beside: Place, item: str) -> str:
        if beside.layout in ("line", "table") or (beside.layout == "block" and _PLAIN_YAML.fullmatch(item)):
            return item
        if self.texts[beside.file][beside.item.start] == "'" and "'" not in item:
            return f"'{item}'"
        return '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"'

    @staticmethod
    def _key(entry: Entry) -> Place:
        """Poetry's constraints for several platforms share one statement."""
        return entry.place._replace(item=entry.version_at or entry.place.item)


def _as_lines(text: str, offset: int, lines: list[str]) -> str:
    """With the text's own line ends. A text whose last line has none stays so."""
    line_end = found[0] if (found := LINE_END.search(text)) else "\n"
    is_open = offset == len(text) and text.lstrip("\ufeff") and not text.endswith(("\n", "\r"))
    return "".join(f"{line_end}{line}" if is_open else f"{line}{line_end}" for line in lines)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
