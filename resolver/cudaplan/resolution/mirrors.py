"""Where plans fetch from, at sites that do not use the public sources."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from cudaplan.catalog.records import Source
from cudaplan.credentials import without_credentials


class Mirrors(NamedTuple):
    pypi: str | None = None
    pytorch_index: str | None = None
    conda_channels: Mapping[str, str] = MappingProxyType({})
    """The address to use in place of each channel's name."""
    image_registry: str | None = None
    """Put in front of the name of every base image."""

    def public(self) -> "Mirrors":
        """These addresses as they may stand in a file or a log."""
        return Mirrors(
            self.pypi and without_credentials(self.pypi, conda_token=False),
            self.pytorch_index and without_credentials(self.pytorch_index, conda_token=False),
            {name: without_credentials(address) for name, address in self.conda_channels.items()},
            self.image_registry and _registry(self.image_registry),
        )

    def channel(self, name: str) -> str:
        return self.conda_channels.get(name, name)

    def address(self, source: Source) -> str:
        mirror = self.pytorch_index if source.name == "pytorch-index" else None
        return (mirror or without_credentials(source.address, conda_token=source.kind == "conda")).rstrip("/")


def _registry(address: str) -> str:
    """An image's name has no scheme."""
    return without_credentials(address, conda_token=False).rpartition("://")[2].rstrip("/")
