"""Tell apart the environments among several files: requirements.txt and conda.yaml are often alternatives."""

import posixpath

from cudaplan.catalog import Catalog
from cudaplan.model.project import Project
from cudaplan.projects import Platform, read_project
from cudaplan.projects.reading import Loader, beside
from cudaplan.projects.selection import Selection


def environments(whole: Project, platform: Platform, catalog: Catalog) -> list[list[str]]:
    """The names of each one's files. Each file that names torch starts one, and the rest join the first."""
    texts = {beside("", file.name): file.text for file in whole.files}
    if len(texts) == 1:
        return [[whole.files[0].name]]
    load: Loader = texts.get
    parts = {file.name: read_project([(file.name, file.text)], load) for file in whole.files}
    reached = {
        name: {file.name for file in part.files[1:]} | _installed_here(part) for name, part in parts.items()
    }
    roots = [
        name
        for name in parts
        if not any(beside("", name) in others for other, others in reached.items() if other != name)
    ]
    groups: list[list[str]] = []
    rest: list[str] = []
    for root in roots or parts:
        own = [name for name in parts if name == root or beside("", name) in reached[root]]
        own.sort(key=lambda name: name != root)
        selections = (Selection(parts[name], platform, catalog) for name in own)
        if (
            any(selection.entry("torch") for selection in selections)
            or parts[root].files[0].format == "environment.yml"
        ):
            groups.append(own)
        else:
            rest += own
    first = next(
        (group for group in groups if parts[group[0]].files[0].format != "environment.yml"),
        groups[0] if groups else None,
    )
    if first is None:
        return [list(dict.fromkeys(rest))]
    first += [name for name in dict.fromkeys(rest) if name not in first]
    return groups


def _installed_here(project: Project) -> set[str]:
    """The pyproject.toml of each local folder that the project installs, as with `-e .`."""
    return {
        beside(entry.place.file, posixpath.join(entry.url.partition("[")[0], "pyproject.toml"))
        for entry in project.entries
        if entry.url and entry.url.startswith(".")
    }
