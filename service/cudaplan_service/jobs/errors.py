"""Why the queue refuses a call. The API gives each its HTTP status."""

from cudaplan.errors import CudaplanError


class NoSuchJobError(CudaplanError):
    """The id names nothing, or its record was pruned."""


class JobStateError(CudaplanError):
    """The job is not in a state that allows the call, or the caller's lease has ended."""


class QueueFullError(CudaplanError):
    """The queue holds as many jobs as the settings allow."""


class ResultTooLargeError(CudaplanError):
    """A worker sent more than the database keeps for one job."""
