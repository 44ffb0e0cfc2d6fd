"""What a job may ask for. The server checks it, and so does the worker, by its own settings."""

from cudaplan.errors import InputError, shown
from cudaplan.model.answer import Request
from cudaplan_service.settings import Settings


def check_allowed(understood: Request, settings: Settings) -> None:
    """The resolver has already refused paths, options and commands."""
    for field in ("packages", "extension_packages"):
        for text in getattr(understood, field):
            if "@" in text:
                raise InputError(f"{shown(text)} names a URL, which a job may not do.", field=field)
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
