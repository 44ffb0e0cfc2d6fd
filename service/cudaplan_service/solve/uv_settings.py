"""pip's indexes and certificates, as uv wants them: uv reads none of pip's settings."""

import os
from collections.abc import Mapping

from cudaplan_service.harvest import pip_settings

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")


def for_uv(environ: Mapping[str, str], index_url: str | None) -> tuple[dict[str, str], list[str]]:
    """Variables and flags for uv. A plan's own index wins over uv's variables, which win over pip's settings.

    Addresses go in variables, because they may hold a login and a command line is public.
    """
    pip = pip_settings.read(environ)
    variables, flags = {}, []
    if not any(environ.get(name) for name in _INDEX_VARIABLES):
        if "index-url" in pip:
            variables["UV_DEFAULT_INDEX"] = pip["index-url"]
        if "extra-index-url" in pip:
            variables["UV_INDEX"] = " ".join(pip["extra-index-url"].split())
            # As pip does. uv's own default would stop at an extra index's stale copy of a package.
            variables["UV_INDEX_STRATEGY"] = environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on") and not index_url:
            flags.append("--no-index")
    if index_url:
        variables["UV_DEFAULT_INDEX"] = index_url
    # pip passes over a folder that does not exist; uv would stop.
    links = [link for link in pip.get("find-links", "").split() if "://" in link or os.path.isdir(link)]
    fallbacks = {
        "UV_FIND_LINKS": ",".join(link if "://" in link else os.path.abspath(link) for link in links),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert")
        or environ.get("REQUESTS_CA_BUNDLE")
        or environ.get("CURL_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": pip.get("proxy"),
        "HTTPS_PROXY": pip.get("proxy"),
        "UV_HTTP_TIMEOUT": (pip.get("timeout") or pip.get("default-timeout") or "").partition(".")[0],
    }
    for name, value in fallbacks.items():
        if value and not environ.get(name) and not environ.get(name.lower()):
            variables[name] = value
    return variables, flags
