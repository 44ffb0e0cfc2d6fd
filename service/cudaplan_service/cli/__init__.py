"""The `cudaplan` command: everything that uses click or writes to a terminal."""

from cudaplan_service.cli.main import cli

__all__ = ["cli"]
