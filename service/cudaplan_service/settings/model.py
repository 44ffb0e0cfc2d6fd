"""The top-level settings, and `[mirrors]`."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from cudaplan.catalog import Catalog, shipped
from cudaplan.resolution import Resolver
from cudaplan.resolution.mirrors import Mirrors
from cudaplan_service.home import default_home
from cudaplan_service.settings.jobs import JobSettings
from cudaplan_service.settings.server import ServerSettings
from cudaplan_service.settings.verify import VerifySettings


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MirrorSettings:
    pypi: str | None = None
    pytorch_index: str | None = None
    conda_channels: dict[str, str] = field(default_factory=dict)
    image_registry: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Settings:
    home: str = field(default_factory=default_home)
    """Where state and caches live."""
    site_data: str | None = None
    """A folder of tables that extend or override the shipped facts."""
    sources: tuple[str, ...] = ()
    """The sources allowed where a request names none; empty for all."""
    mirrors: MirrorSettings = field(default_factory=MirrorSettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    verify: VerifySettings = field(default_factory=VerifySettings)
    jobs: JobSettings = field(default_factory=JobSettings)

    def catalog(self) -> Catalog:
        return self.resolver.catalog

    @cached_property
    def resolver(self) -> Resolver:
        catalog = shipped()
        if self.site_data:
            from cudaplan.catalog.site import load_site

            catalog = load_site(os.path.expanduser(self.site_data))
        return Resolver(catalog, Mirrors(**vars(self.mirrors)), self.sources)
