"""What a job may ask for. The server checks it, and so does the worker, by its own settings."""

from cudaplan.errors import InputError, shown
from cudaplan.model.answer import Plan, Request
from cudaplan_service.settings import Settings


def check_allowed(understood: Request, settings: Settings) -> None:
    """The resolver has already refused paths, options and commands."""
    for field in ("packages", "extension_packages"):
        for text in getattr(understood, field):
            if "@" in text:
                raise InputError(f"{shown(text)} names a URL, which a job may not do.", field=field)
    named = [("channels", channel) for channel in understood.channels]
    named += [
        ("conda_packages", spec.rpartition("::")[0]) for spec in understood.conda_packages if "::" in spec
    ]
    sources = (row for row in settings.catalog().sources if row.name in (settings.sources or (row.name,)))
    allowed = {*settings.mirrors.conda_channels, *(row.address for row in sources if row.kind == "conda")}
    for field, channel in named:
        if channel not in allowed:
            raise InputError(
                f"A job may not use the channel {shown(channel)}: the setting mirrors.conda_channels does not list it.",
                field=field,
            )
    if understood.extension_packages and not settings.jobs.allow_sdists:
        raise InputError(
            "`extension_packages` are built from source, which the setting jobs.allow_sdists does not allow.",
            field="extension_packages",
        )
    if settings.sources and (others := set(understood.sources) - set(settings.sources)):
        raise InputError(
            f"The setting `sources` does not let jobs use {', '.join(sorted(others))}.",
            field="sources",
            candidates=settings.sources,
        )


def from_source(plan: Plan) -> list[str]:
    return [component.name for component in plan.components if component.kind == "source"]


def check_plan(plan: Plan, settings: Settings) -> None:
    if (names := from_source(plan)) and not settings.jobs.allow_sdists:
        raise InputError(
            f"The plan builds {', '.join(names)} from source, which the setting jobs.allow_sdists does not allow.",
            field="packages",
        )
