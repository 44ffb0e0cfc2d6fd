import os
import sys
from typing import TYPE_CHECKING, Any

import click

from cudaplan.errors import InputError, shown
from cudaplan.text import decode
from cudaplan_service.cli.options import json_option, request_from, request_options
from cudaplan_service.cli.remote import connect, received, server_option
from cudaplan_service.settings import load_settings

if TYPE_CHECKING:
    from cudaplan.diagnosis import Document

_FIELDS = ("gpus", "torch", "cuda", "nvcc", "driver", "python", "glibc", "os", "machine", "installer")


@click.command("diagnose")
@click.argument("files", nargs=-1, metavar="FILE...")
@request_options(*_FIELDS, "sources", "needs")
@click.option(
    "--strict", is_flag=True, help="Exit with 1 also where too little is known to rule out a fault."
)
@server_option
@json_option
def command(files: tuple[str, ...], strict: bool, server: str | None, as_json: bool, **fields: Any) -> None:
    """Find the cause and the fix in an error, a log, a Dockerfile or an environment file.

    Several files are read as one setup, and `-` is standard input. Flags add to the text, and win over it.
    For example: python train.py 2>&1 | cudaplan diagnose - --gpu A100
    """
    from cudaplan.diagnosis import Diagnosis, diagnose
    from cudaplan_service.cli.diagnosis_output import finish

    if not files and sys.stdin.isatty():
        raise InputError("Name a file, or `-` to paste the text here.", field="files")
    request, documents = request_from((), fields), _read(files or ("-",))
    if server:
        client = connect(server)
        body = {name: value for name, value in vars(request).items() if value} | {
            "files": [*map(vars, documents)]
        }
        response = client._call("POST", "/v1/diagnose", json=body, repeatable=True, timeout=120)
        finish(received(client, Diagnosis, response, as_json), "nothing" if as_json else "text", strict)
    finish(diagnose(documents, request, load_settings().resolver), "json" if as_json else "text", strict)


def _read(files: tuple[str, ...]) -> list["Document"]:
    from cudaplan.diagnosis.result import MAX_TEXT, Document

    documents, room = [], MAX_TEXT
    for name in dict.fromkeys(files):
        try:
            with click.open_file(name, "rb") as file:
                data = file.read(room + 1)
        except OSError as error:
            hint = " For an environment, use `cudaplan doctor --env`." if os.path.isdir(name) else ""
            raise InputError(f"{shown(name, 300)}: {error.strerror}.{hint}", field="files") from None
        room -= len(data)
        if room < 0:
            raise InputError(
                f"The input is over {MAX_TEXT // 2**20} MiB. Give the part around the error.", field="files"
            )
        documents.append(Document(text=decode(data), name="" if name == "-" else name))
    return documents
