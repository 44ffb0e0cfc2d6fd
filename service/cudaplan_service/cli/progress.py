"""Progress and Ctrl-C for the commands that take minutes."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

import click

from cudaplan_service.processes import CancelledError
from cudaplan_service.verify.report import Progress

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def interruptible() -> Iterator[threading.Event]:
    """Turn Ctrl-C and its like into a request to cancel, so that a second one cannot cut the cleaning short."""
    cancel, received = threading.Event(), []

    def ask(number: int, _: object) -> None:
        received.append(number)
        cancel.set()

    # nohup ignores SIGHUP on purpose.
    before = {
        number: signal.signal(number, ask)
        for number in _SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield cancel
    except CancelledError:
        click.echo("Interrupted. Nothing half-made was left behind.", err=True)
        raise SystemExit(128 + received[0]) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def live_line(verbose: bool) -> Iterator[Callable[[str, str], None]]:
    """Show the latest line of a stage on stderr: in place on a terminal, and every line if `verbose`."""
    with ExitStack() as stack:
        status = None
        # A copy that was carried to a node with no network need not have rich.
        if sys.stderr.isatty() and not verbose and find_spec("rich"):
            from rich.console import Console

            status = stack.enter_context(Console(stderr=True).status(""))

        def show(stage: str, line: str) -> None:
            if status:
                from rich.text import Text

                status.update(Text(f"{stage}  {line}"[: max(status.console.width - 3, 10)]))
            elif line and (
                verbose or line.startswith(("Waiting for", "There is no")) or ": fetching " in line
            ):
                click.echo(f"  {stage}: {line}", err=True)

        yield show


@contextmanager
def live_progress(verbose: bool) -> Iterator[Callable[[Progress], None]]:
    with live_line(verbose) as show:

        def tell(progress: Progress) -> None:
            if done := progress.finished:
                # Through sys.stderr, which the live line takes over so that the two do not collide.
                print(f"{done.name}: {done.result} ({done.seconds:.0f} s)", file=sys.stderr, flush=True)
            else:
                show(progress.stage, progress.line or "")

        yield tell
