"""Where state and settings are. It imports no settings model, so that a plain resolve starts quickly."""

import os
from collections.abc import Mapping
from typing import NamedTuple

PREFIX = "CUDAPLAN_"


class SettingsSources(NamedTuple):
    home: str
    file: str | None
    variables: dict[str, str]

    @property
    def empty(self) -> bool:
        return not self.file and not self.variables


def default_home() -> str:
    import platformdirs

    return platformdirs.user_data_dir("cudaplan", appauthor=False)


def find_settings(environ: Mapping[str, str]) -> SettingsSources:
    home = environ.get(f"{PREFIX}HOME") or default_home()
    default = os.path.join(home, "settings.toml")
    file = environ.get(f"{PREFIX}SETTINGS") or (default if os.path.exists(default) else None)
    # Other names are not ours: Kubernetes sets CUDAPLAN_PORT for a service called cudaplan.
    plain = (f"{PREFIX}SITE_DATA", f"{PREFIX}SOURCES")
    names = [name for name in environ if name.startswith(PREFIX) and ("__" in name or name in plain)]
    return SettingsSources(home, file, {name: environ[name] for name in names if environ[name]})
