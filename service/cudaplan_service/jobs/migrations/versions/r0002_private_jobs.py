"""Jobs that only a token can read. No earlier job carried a project, so all of them stay public."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("private", sa.Boolean, nullable=False, server_default=sa.false()))
