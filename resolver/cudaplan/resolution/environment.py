"""Add a request's name, further channels and conda packages to a plan. No rule depends on them."""

import hashlib
from dataclasses import replace

from cudaplan.model.answer import CondaPart, Plan, Request
from cudaplan.resolution.commands import with_commands
from cudaplan.resolution.mirrors import Mirrors


def in_environment(plan: Plan, request: Request, mirrors: Mirrors) -> Plan:
    if not (request.name or request.channels or request.conda_packages):
        return plan
    channels = [*plan.conda.channels, *map(mirrors.channel, request.channels)]
    specs = list(plan.conda.specs)
    for spec in request.conda_packages:
        channel, _, rest = spec.rpartition("::")
        channels += [mirrors.channel(channel)] * bool(channel)
        specs.append(f"{mirrors.channel(channel)}::{rest}" if channel else spec)
    # The id follows what is installed, so a name leaves it alone.
    added = "\n".join([*request.channels, *sorted(request.conda_packages)])
    return with_commands(
        replace(
            plan,
            id=hashlib.sha256(f"{plan.id}\n{added}".encode()).hexdigest()[:16] if added else plan.id,
            name=request.name,
            conda=CondaPart(channels=tuple(dict.fromkeys(channels)), specs=tuple(dict.fromkeys(specs))),
        )
    )
