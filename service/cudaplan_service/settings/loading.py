"""Load the settings of this process."""

import os
from collections.abc import Mapping

from cudaplan_service.home import find_settings
from cudaplan_service.settings.model import Settings


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    """Raises InputError, naming the setting, for a bad value."""
    sources = find_settings(environ)
    if sources.empty:
        return Settings(home=sources.home)
    # Importing pydantic takes longer than a whole resolve, so it waits until there is something to validate.
    from cudaplan_service.settings.validation import validated

    return validated(sources)
