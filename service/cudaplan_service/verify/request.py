"""What a verification is about: the request, completed from this machine and narrowed by the options."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from packaging.version import Version

from cudaplan.errors import InputError, shown
from cudaplan.model.answer import Request
from cudaplan.model.versions import Driver
from cudaplan.request.query import read_query
from cudaplan.request.question import Question
from cudaplan_service.host import Host
from cudaplan_service.settings import Settings
from cudaplan_service.solve.target import DEFAULT_GLIBC
from cudaplan_service.verify.environment import interpreter_of
from cudaplan_service.verify.options import Options
from cudaplan_service.verify.probe.driver import DriverError, devices


def question_for(request: Request, options: Options, host: Host, settings: Settings) -> Question:
    """Raises InputError before anything is downloaded."""
    _check(options)
    resolver = settings.resolver
    completed = (
        options.lock.request if options.lock else replace(request, **_from_host(request, host, settings))
    )
    question = resolver.understand(completed)
    if options.arch_list and "extensions" not in question.stack.needs:
        if options.lock:
            raise InputError(
                "An arch list is of use only with a lock that needs extensions.", field="arch_list"
            )
        question = resolver.understand(
            replace(question.understood, needs=(*question.understood.needs, "extensions"))
        )
    if not question.stack.gpus:
        raise InputError(
            "Name a GPU: this machine has none in sight.",
            field="gpus",
            candidates=("RTX 3090", "A100", "sm_86"),
        )
    if options.capability is None:
        return question
    gpus = tuple(gpu for gpu in question.stack.gpus if str(gpu.capability) == options.capability)
    if not gpus:
        raise InputError(
            f"No GPU of the request has the capability {shown(options.capability)}.", field="capability"
        )
    # `understood` keeps every GPU, so the plan is still that of the whole request.
    return question._replace(stack=question.stack._replace(gpus=gpus))


def _check(options: Options) -> None:
    if options.env:
        interpreter_of(options.env)
    if options.env and options.lock:
        raise InputError("An existing environment has no lock.", field="env")
    # A malformed list passes on purpose: reproducing torch's complaint about one is a use of the option.
    if options.arch_list is not None and not re.fullmatch(r"[ -~]{1,300}", options.arch_list):
        raise InputError(
            f"{shown(options.arch_list)} is not an arch list such as 8.6 or 7.5;8.6+PTX.", field="arch_list"
        )
    if options.device is not None and not re.fullmatch(r"[\w/,-]{1,400}", options.device, re.ASCII):
        raise InputError(f"{shown(options.device)} is not a GPU's index or UUID.", field="device")


def _from_host(request: Request, host: Host, settings: Settings) -> dict[str, Any]:
    """The fields that the request leaves open and this machine can fill.

    With a GPU named, the driver stays open, so that the plan proved is the one that `resolve` gives.
    """
    stated = set(read_query(request.query, settings.catalog()) if request.query else ())
    stated |= {name for name, value in vars(request).items() if value}
    fields: dict[str, Any] = {}
    if host.os == "windows":
        fields["os"] = host.os
    if host.machine == "aarch64" and host.os == "linux":
        fields["machine"] = host.machine
    if host.glibc and Version(host.glibc) < DEFAULT_GLIBC:
        fields["glibc"] = host.glibc
    if "gpus" not in stated:
        fields["gpus"] = tuple(dict.fromkeys(_visible(host)))
        with suppress(ValueError):
            fields["driver"] = str(Driver.parse(host.driver or ""))
    return {name: value for name, value in fields.items() if name not in stated}


def _visible(host: Host) -> list[str]:
    if host.gpus and "CUDA_VISIBLE_DEVICES" in os.environ:
        # Only CUDA knows what its numbers mean: by default they are not nvidia-smi's. This opens no context.
        with suppress(DriverError):
            found = devices()
            if "reason" not in found:
                return [gpu["capability"] for gpu in found["devices"]]
    return [gpu.capability or gpu.name for gpu in host.gpus]
