"""A package's releases as an index lists them, and which of their files a target can install."""

from dataclasses import dataclass, field, replace
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cudaplan.model.versions import Python
from cudaplan_service.solve import tags
from cudaplan_service.solve.result import TargetMachine


@dataclass(kw_only=True)
class Release:
    name: str
    version: Version
    released: date | None = None
    requires_python: str | None = None
    """None where the index does not say."""
    files: dict[str, str] = field(default_factory=dict)
    """The address of each file that is not yanked."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def wheels(self) -> list[str]:
        return [name for name in self.files if name.endswith(".whl")]

    @property
    def sdist(self) -> str | None:
        return next((name for name in self.files if not name.endswith(".whl")), None)

    @property
    def is_compiled(self) -> bool:
        return not all(map(tags.is_pure, self.wheels))

    def accepts(self, python: str) -> bool:
        return accepts(self.requires_python, python)

    def wheels_for(self, target: TargetMachine) -> list[str]:
        """Those that pip would install there."""
        return [name for name in self.wheels if tags.suits(name, target)] * self.accepts(target.python)

    def glibc_for(self, target: TargetMachine) -> Version | None:
        """The oldest glibc that has a wheel, on a machine that is otherwise the target."""
        floors = [tags.needed_glibc(name, target) for name in self.wheels] * self.accepts(target.python)
        return min((floor for floor in floors if floor is not None), default=None)

    def serves(self, target: TargetMachine) -> bool:
        """Whether the target installs it on some glibc, without compiling what others get as a wheel."""
        return self.glibc_for(target) is not None if self.wheels else self.accepts(target.python)

    def pythons_for(self, target: TargetMachine) -> list[str]:
        suffix = "t" * Python.parse(target.python).free_threaded
        pythons = (f"3.{minor}{suffix}" for minor in range(5, 25))
        return [python for python in pythons if self.serves(replace(target, python=python))]

    def why_no_wheel(self, target: TargetMachine) -> str:
        if not self.accepts(target.python):
            return f"{self} requires Python {self.requires_python}, not {target.python}"
        if not self.wheels:
            return f"{self} is published only as source"
        if glibc := self.glibc_for(target):
            return f"the wheel of {self} needs glibc {glibc}, not {target.glibc}"
        if pythons := self.pythons_for(target):
            others = " to ".join(dict.fromkeys([pythons[0], pythons[-1]]))
            others = f"{pythons[0]} and newer" if pythons[-1].startswith("3.24") else others
            return f"{self} has wheels for Python {others}, and none for {target.python}"
        return f"{self} has no wheel for {target.os} on {target.machine}"


def accepts(requires_python: str | None, python: str) -> bool:
    """Whether Requires-Python admits the late patch releases of this Python. Like pip, ignore an invalid one."""
    try:
        return SpecifierSet(requires_python or "").contains(f"{Python.parse(python).number}.99")
    except InvalidSpecifier:
        return True
