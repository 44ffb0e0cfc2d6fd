"""The Flask application."""

import pkgutil
from importlib import import_module

from flask_openapi.openapi import OpenAPI

import cudaplan
from cudaplan_service.api import problems, routes
from cudaplan_service.api.bodies import MAX_BODY_BYTES, check_json_body
from cudaplan_service.api.logs import log_as_events
from cudaplan_service.api.metrics import Metrics
from cudaplan_service.api.observing import Observed
from cudaplan_service.settings import Settings


def create_app(settings: Settings) -> OpenAPI:
    app = OpenAPI(
        __package__,
        info={
            "title": "cudaplan",
            "version": cudaplan.__version__,
            "description": "Which PyTorch build runs on these GPUs. Errors are RFC 9457 problem+json.",
        },
        security_schemes={"token": {"type": "http", "scheme": "bearer"}},
        validation_error_model=problems.Problem,
        validation_error_callback=problems.invalid,
        doc_ui=False,
        static_folder=None,
    )
    app.openapi_version = "3.1.0"
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    app.extensions["settings"] = settings
    # Bad site data must stop the server from starting, not fail its first request.
    settings.catalog()
    problems.register(app)
    app.before_request(check_json_body)
    for module in pkgutil.iter_modules(routes.__path__):
        app.register_api(import_module(f"{routes.__name__}.{module.name}").blueprint)
    log_as_events(app.logger)
    metrics = app.extensions["metrics"] = Metrics()
    app.wsgi_app = Observed(app.wsgi_app, settings.server, metrics)  # type: ignore[method-assign]
    return app
