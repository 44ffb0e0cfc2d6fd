"""Apply the migrations. The server does so itself, when it first opens the database."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from cudaplan.errors import OutsideError

# Alembic keeps the migration that it is running in a global.
_ALEMBIC = threading.Lock()


def configuration() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: Connection, current: str | None) -> None:
    """Bring the database from revision `current` to the newest, inside the caller's transaction."""
    config = configuration()
    config.attributes["connection"] = connection
    with _ALEMBIC:
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if current and current not in known:
            raise OutsideError(
                f"The jobs database is at revision {current}, which this cudaplan does not know. "
                "Upgrade cudaplan, or give it a database of its own."
            )
        command.upgrade(config, "head")
