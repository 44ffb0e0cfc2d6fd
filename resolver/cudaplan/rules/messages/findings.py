"""From an issue to the finding that users see."""

from cudaplan.catalog import Catalog
from cudaplan.model import details
from cudaplan.model.answer import Finding
from cudaplan.model.issue import Issue
from cudaplan.model.linking import AboutLinking
from cudaplan.model.stack import Stack
from cudaplan.rules.messages import building, code, compiling, host, linking, packages, ties
from cudaplan.rules.messages.names import Words


def to_finding(issue: Issue, stack: Stack, catalog: Catalog, gpus: tuple[str, ...] = ()) -> Finding:
    message, fix = words(issue, stack, catalog)
    if issue.optional:
        message, fix = f"{message} That part is optional: the rest runs without it.", None
    return Finding(
        code=issue.code,
        severity=issue.severity(stack.needs),
        affects=issue.affects,
        gpus=gpus,
        message=message,
        fix=fix,
        source=issue.source,
        package=issue.component,
    )


def words(issue: Issue, stack: Stack, catalog: Catalog) -> Words:
    match issue.details:
        case details.AboutHost():
            return host.words(issue, stack, catalog)
        case details.AboutCode():
            return code.words(issue, stack, catalog)
        case details.AboutBuilding():
            return building.words(issue, stack, catalog)
        case details.AboutCompiling():
            return compiling.words(issue, stack, catalog)
        case AboutLinking():
            return linking.words(issue, stack, catalog)
        case details.AboutTies():
            return ties.words(issue)
    return packages.words(issue, stack)
