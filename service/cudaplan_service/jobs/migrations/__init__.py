"""Alembic's migrations of the jobs database."""
