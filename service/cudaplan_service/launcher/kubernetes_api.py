"""Calls to a Kubernetes API server.

The official client refuses older cluster CAs on Python 3.13 too (kubernetes-client/python#2394), so it would
spare none of this.
"""

import os
import ssl
from collections.abc import Collection
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from cudaplan.errors import InputError, OutsideError
from cudaplan.text import decode
from cudaplan_service.jobs.messages import one_line
from cudaplan_service.settings.jobs import KubernetesSettings

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# A 429 means that nothing was done, so even a POST may be sent again.
_RETRY = Retry(
    total=3,
    connect=0,
    read=0,
    other=0,
    allowed_methods=None,
    status_forcelist=(429,),
    retry_after_max=5,
    raise_on_status=False,
)


class RefusedError(OutsideError):
    """The API server answered, and did not do it."""


class _ClusterCa(HTTPAdapter):
    """Trusts one CA, as kubectl does. Older ones lack the key identifiers that Python 3.13 demands."""

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if isinstance(verify, str):
            options["ssl_context"] = context = ssl.create_default_context(cafile=verify)
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return host, options


class KubernetesApi:
    def __init__(self, cluster: KubernetesSettings) -> None:
        self._address = (cluster.api_server or _own_cluster()).rstrip("/")
        # The pod's own credentials go only to the pod's own cluster.
        inside = not cluster.api_server
        self._token_file = cluster.token_file or (str(_ACCOUNT / "token") if inside else None)
        self._ca_file = cluster.ca_file or (str(_ACCOUNT / "ca.crt") if inside else None)

    def call(
        self, method: str, path: str, body: Any = None, accept: Collection[int] = (), **query: str
    ) -> Any:
        """The answer's JSON; None for a status in `accept`."""
        try:
            with requests.Session() as session:
                for scheme in ("http://", "https://"):
                    session.mount(scheme, _ClusterCa(max_retries=_RETRY))
                response = session.request(
                    method,
                    self._address + path,
                    json=body,
                    params=query,
                    headers={"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {},
                    auth=self._sign,
                    verify=self._ca_file or True,
                    timeout=60,
                    allow_redirects=False,
                )
            if response.status_code in accept:
                return None
            if response.status_code < 300:
                return response.json()
        except (OSError, ValueError) as error:
            raise OutsideError(f"Kubernetes gave no answer: {error}") from None
        kind = RefusedError if response.status_code < 500 else OutsideError
        raise kind(f"Kubernetes answered {response.status_code}: {_message(response)}")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # Read each time: a service account's token is replaced every hour or so.
        if self._token_file:
            token = "".join(decode(Path(self._token_file).expanduser().read_bytes()).split())
            request.headers["Authorization"] = f"Bearer {token}"
        return request


def _message(response: requests.Response) -> str:
    """The API server's throttling, and any proxy before it, answer in plain text."""
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return one_line(response.text, 200)


def _own_cluster() -> str:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise InputError("This is not a pod: set jobs.kubernetes.api_server, with token_file and ca_file.")
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
