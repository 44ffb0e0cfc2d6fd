"""Remove credentials from addresses before they reach a file, an answer or a log."""

import re


def without_credentials(address: str, *, conda_token: bool = True) -> str:
    """Drop the user and password, any query, and conda's `/t/TOKEN`, which in a pip index is an ordinary path."""
    address = re.sub(r"^([a-z+]+://)?[^/]*@", r"\1", address, flags=re.IGNORECASE)
    address = re.sub(r"\?[^#]*", "", address)
    return re.sub(r"(?<!/)/t/[^/#]+", "", address) if conda_token else address


def redact_addresses(text: str) -> str:
    """`without_credentials` for every address in `text`, where one ends at a space or at the next address."""
    return re.sub(r"(?<=://)(?:(?!://)\S)+", lambda found: without_credentials(found[0]), text)
