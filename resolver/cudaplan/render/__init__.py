"""The files that install a plan."""

from cudaplan.render.formats import FORMATS, PLAN_FORMATS, check_format, file_name, render, resolve_for

__all__ = ["FORMATS", "PLAN_FORMATS", "check_format", "file_name", "render", "resolve_for"]
