"""What a release offers, as snapshots. `make snapshots` records additions, and refuses to record a removal."""

import inspect
import json
import os
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import click
from pydantic import TypeAdapter

import cudaplan
from cudaplan.binaries.inspection import Inspection
from cudaplan.diagnosis import Diagnosis
from cudaplan.fleet.result import Fleet
from cudaplan.lookup import BuildList, GpuFacts, GpuList, PackageFacts, PackageList
from cudaplan.porting.result import Ported
from cudaplan_service import client
from cudaplan_service.cli import cli
from cudaplan_service.harvest.report import Report as Harvest
from cudaplan_service.settings import Settings
from cudaplan_service.solve.result import Lock
from cudaplan_service.verify.report import Report

PRINTED = {
    "resolve": cudaplan.Answer,
    "gpu NAME": GpuFacts,
    "gpu": GpuList,
    "builds": BuildList,
    "package NAME": PackageFacts,
    "package": PackageList,
    "port": Ported,
    "diagnose, doctor": Diagnosis,
    "inspect": Inspection,
    "harvest": Harvest,
    "fleet": Fleet,
    "lock": Lock,
    "verify": Report,
}


def assert_kept(name, lines):
    path = Path(__file__).with_name(name)
    now, before = set(lines), set(path.read_text().splitlines() if path.exists() else ())
    assert sorted(before - now) == [], "A program written against an earlier release may rely on these."
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text("".join(f"{line}\n" for line in sorted(now)))
    else:
        assert sorted(now - before) == [], "If these are meant to be offered for good, run `make snapshots`."


def shape(schema, definitions, path, seen=()):
    """One line for each field of a JSON schema, with its types; the names of the types are no part of it."""
    if reference := schema.get("$ref"):
        if reference not in seen:
            yield from shape(definitions[reference.rpartition("/")[2]], definitions, path, (*seen, reference))
        return
    for choice in schema.get("anyOf", ()):
        yield from shape(choice, definitions, path, seen)
    if "type" in schema:
        yield f"{path}: {schema['type']}"
    yield from (f"{path} = {value}" for value in schema.get("enum", ()))
    for name, field in schema.get("properties", {}).items():
        yield from shape(field, definitions, f"{path}.{name}", seen)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from shape(schema[key], definitions, f"{path}[]", seen)


def test_the_openapi_document(api):
    document = api.get("/openapi.json").json
    definitions, lines = document["components"]["schemas"], []
    for url, methods in document["paths"].items():
        for method, operation in methods.items():
            where = f"{method.upper()} {url}"
            # What a caller must send is one line, so that demanding more is a removal too.
            required = [one["name"] for one in operation.get("parameters", ()) if one.get("required")]
            for parameter in operation.get("parameters", ()):
                lines += shape(parameter["schema"], definitions, f"{where} ?{parameter['name']}")
            for media, content in operation.get("requestBody", {}).get("content", {}).items():
                schema = content.get("schema", {})
                required += definitions.get(schema.get("$ref", "").rpartition("/")[2], schema).get(
                    "required", []
                )
                lines += shape(schema, definitions, f"{where} body {media} ")
            lines.append(f"{where} requires {sorted(required)}, token: {bool(operation.get('security'))}")
            for status, response in operation["responses"].items():
                lines.append(f"{where} {status}")
                for media, content in response.get("content", {}).items():
                    if int(status) < 400 or where == "GET /v1/resolve":
                        lines += shape(content.get("schema", {}), definitions, f"{where} {status} {media} ")
    assert_kept("openapi.txt", lines)


def test_the_json_of_the_commands():
    schemas = {name: TypeAdapter(result).json_schema() for name, result in PRINTED.items()}
    assert_kept(
        "json.txt", [line for name, s in schemas.items() for line in shape(s, s.get("$defs"), f"{name} ")]
    )


def test_a_command_prints_exactly_the_fields_of_its_result(run):
    answer = json.loads(run("RTX 3090 + torch 1.7", "--json").stdout)
    assert cudaplan.to_dict(TypeAdapter(cudaplan.Answer).validate_python(answer)) == answer


def flags(command, name):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts if isinstance(parameter, click.Option))
    for word in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from flags(command.get_command(None, word), f"{name} {word}")


def settings(section, name):
    for field, value in vars(section).items():
        yield from settings(value, f"{name}{field}.") if is_dataclass(value) else [name + field]


def members(name, value):
    yield name
    if is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in fields(value))
    if inspect.isclass(value):
        for member, inner in vars(value).items():
            if callable(inner) and re.fullmatch(r"[a-z]\w*|__init__", member) and not is_dataclass(value):
                yield from members(f"{name}.{member}", inner)
    elif inspect.isfunction(value):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            position = f"#{place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({parameter.name}{position}{'' if parameter.default is parameter.empty else '=…'})"


def test_flags_settings_and_python_names():
    lines = [*flags(cli, "cudaplan"), *settings(Settings(), "setting ")]
    for module in (cudaplan, client):
        lines += [
            line
            for name in module.__all__
            for line in members(f"{module.__name__}.{name}", getattr(module, name))
        ]
    assert_kept("names.txt", lines)
