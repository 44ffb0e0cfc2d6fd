"""Port: the smallest change to a project's own files with which they run on these GPUs.

`installation` works out what an installer would take from the files; `search` climbs the `ladder` of changes,
and `probes` asks the resolver what runs; the modules of `edits` change the text by position; `report` says what is left to know.
"""

from cudaplan.porting.pipeline import Hints, port
from cudaplan.porting.result import Change, Ported, PortedFile

__all__ = ["Change", "Hints", "Ported", "PortedFile", "port"]
