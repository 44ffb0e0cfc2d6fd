"""Turn libraries that were read into artifacts, so that inspect, verify and doctor judge them alike."""

import re
from collections.abc import Iterable, Sequence

from cudaplan.binaries.library import Library
from cudaplan.binaries.main_library import gpu_code
from cudaplan.binaries.paths import Contents
from cudaplan.catalog import Catalog
from cudaplan.model.artifact import Artifact
from cudaplan.model.details import AboutCode
from cudaplan.model.stack import Component, Stack
from cudaplan.rules import judge
from cudaplan.rules.judgement import Judgement

_PACKAGE_FOLDER = re.compile(r".*(?:(?:site|dist)-packages[/\\]|\.whl!)[^/\\]+|.*[/\\]")


def by_package(libraries: Iterable[Library]) -> dict[str, list[Library]]:
    """By their top folder in site-packages or in a wheel; elsewhere, by the folder that holds them."""
    packages: dict[str, list[Library]] = {}
    for library in libraries:
        folder = _PACKAGE_FOLDER.match(library.path)
        packages.setdefault(folder[0].rstrip("/\\") if folder else library.path, []).append(library)
    return packages


def artifact_of(name: str, libraries: Sequence[Library]) -> Artifact:
    """The package that these libraries make up. Its targets are empty where they hold no GPU code."""
    with_code = [library for library in libraries if library.units]
    if name == "torch":
        main = Contents(libraries=tuple(with_code)).torch
        return Artifact(name, targets=main.targets if main else (), reference=main.path if main else None)
    return Artifact(name, kind="built", targets=gpu_code(None, with_code).targets)


def judge_code(artifact: Artifact, stack: Stack, catalog: Catalog) -> Judgement:
    """What the rules say of this artifact's GPU code alone, on the stack's GPUs."""
    if artifact.name == "torch":
        stack = stack.with_torch(targets=artifact.targets, reference=artifact.reference)
    else:
        stack = stack.adding(Component.of(artifact))._replace(needs=stack.needs | {"extensions"})
    judgement = judge(stack, catalog)
    own = (
        issue
        for issue in judgement.issues
        if issue.component == artifact.name and issue.device and isinstance(issue.details, AboutCode)
    )
    return judgement._replace(issues=tuple(own))
