"""The REST API and the page: everything that uses Flask."""

from cudaplan_service.api.app import create_app

__all__ = ["create_app"]
