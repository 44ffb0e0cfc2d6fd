"""A cause with all that is known around it, and the shell or file that its remedy is written in."""

from typing import NamedTuple, cast

from cudaplan.catalog import Catalog
from cudaplan.diagnosis.assembly import Setup
from cudaplan.diagnosis.cause import Explanation
from cudaplan.diagnosis.result import Remedy
from cudaplan.model.answer import Finding, Plan
from cudaplan.model.stack import Stack
from cudaplan.resolution.commands import Shell, set_variable

SHELLS = ("sh", "cmd", "powershell")


class Case(NamedTuple):
    cause: Explanation
    setup: Setup
    stack: Stack
    plan: Plan | None
    catalog: Catalog

    @property
    def finding(self) -> Finding:
        return self.cause.finding

    @property
    def shell(self) -> Shell:
        clues = self.setup.clues
        typed = clues.best("syntax", lambda clue: clue.facts["syntax"] in SHELLS)
        shell = typed.facts["syntax"] if typed else clues.value("shell")
        return cast(Shell, shell or ("cmd" if self.stack.os == "windows" else "sh"))

    def syntax(self, *facts: str) -> str:
        """That of the file in which the first of these facts stands, or else the user's shell."""
        clues = self.setup.clues
        for clue in filter(None, map(clues.best, facts)):
            kind = clue.place.document.kind if clue.place else ""
            if "." in kind or kind == "Dockerfile":
                return kind
        in_dockerfile = clues.best("syntax", lambda clue: clue.facts["syntax"] == "Dockerfile")
        return "Dockerfile" if in_dockerfile else self.shell

    def advice(self, *sentences: str | None) -> Remedy:
        """A remedy with no lines to paste."""
        return Remedy(summary=joined(*sentences), syntax=self.shell)


def joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def setting(name: str, value: str, syntax: str) -> tuple[str, ...]:
    if syntax == "Dockerfile":
        return (f'ENV {name}="{value}"',)
    if syntax == "environment.yml":
        return ("variables:", f'  {name}: "{value}"')
    return (f"set {name}={value}" if syntax == "cmd" else set_variable(name, value, cast(Shell, syntax)),)
