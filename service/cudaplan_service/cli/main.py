"""The `cudaplan` command. A command's module is imported only when it is run."""

import os
from importlib import import_module
from typing import Any

import click

import cudaplan
from cudaplan.errors import CudaplanError, FileRefusedError, InputError, nearest, shown

_COMMANDS = os.path.join(os.path.dirname(__file__), "commands")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name[:-3] for name in os.listdir(_COMMANDS) if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__package__}.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.list_commands(ctx), "-h", "--help", "--version"):
            ctx.meta["mistyped"] = args[0]
            args = ["resolve", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CudaplanError as error:
            click.echo(f"error: {error}", err=True)
            if isinstance(error, InputError):
                self._hint(ctx, error)
            ctx.exit(2 if isinstance(error, InputError) else 1 if isinstance(error, FileRefusedError) else 3)
        except BrokenPipeError:
            raise
        except OSError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(3)

    def _hint(self, ctx: click.Context, error: InputError) -> None:
        word = ctx.meta.get("mistyped", "")
        commands = nearest(word, self.list_commands(ctx), 1)
        if word.isalpha() and shown(word) in str(error) and len(commands) == 1:
            click.echo(f"hint: did you mean the command `cudaplan {commands[0]}`?", err=True)
        elif error.candidates:
            click.echo(f"hint: try {', '.join(map(repr, error.candidates))}", err=True)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(cudaplan.__version__, prog_name="cudaplan")
def cli() -> None:
    """Find the torch, vLLM, JAX and other GPU packages that run on your GPUs.

    With no command, the arguments are a query for `resolve`: cudaplan "RTX 3090 + torch 1.7"
    """
