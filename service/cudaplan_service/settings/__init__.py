"""Every setting, in one model: defaults, then the settings file, then CUDAPLAN_* variables."""

from cudaplan_service.home import PREFIX
from cudaplan_service.settings.loading import load_settings
from cudaplan_service.settings.model import MirrorSettings, Settings

__all__ = ["PREFIX", "MirrorSettings", "Settings", "load_settings"]
