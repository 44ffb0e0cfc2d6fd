"""The sentences for each issue. They are made last, and nothing reads them back."""

from cudaplan.rules.messages.findings import to_finding
from cudaplan.rules.messages.names import label

__all__ = ["label", "to_finding"]
