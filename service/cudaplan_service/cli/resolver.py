"""The resolver that commands answer from."""

import os

from cudaplan.catalog import shipped
from cudaplan.resolution import Resolver
from cudaplan_service.home import find_settings


def load_resolver() -> Resolver:
    """The same as `load_settings().resolver`, without importing the settings model where nothing is set."""
    if find_settings(os.environ).empty:
        return Resolver(shipped())
    from cudaplan_service.settings import load_settings

    return load_settings().resolver
