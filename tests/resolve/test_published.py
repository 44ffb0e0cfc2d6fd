"""Plans name only files that exist."""

from functools import cache
from itertools import product

import pytest
from packaging.requirements import Requirement
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename
from pypi_simple import ACCEPT_JSON_PREFERRED, ProjectPage

from cudaplan import resolve
from cudaplan.catalog import shipped
from cudaplan.model.versions import Python
from cudaplan.request.question import make_request
from cudaplan.resolution import Resolver
from cudaplan.resolution.choice import best
from cudaplan_service.harvest import addresses
from cudaplan_service.harvest.transport import RetryPolicy, Transport

RESOLVER = Resolver(shipped())
INDEX = shipped().source["pytorch-index"].address


@pytest.mark.parametrize(
    ("query", "requirement"),
    [
        (
            "RTX 3090 torch 1.7.1 torchaudio windows python 3.8",
            f"torchaudio @ {INDEX}/torchaudio-0.7.2-cp38-none-win_amd64.whl",
        ),
        (
            "GH200 torch 2.6 torchvision python 3.10",
            f"torchvision @ {INDEX}/cu126/torchvision-0.21.0-cp310-cp310-linux_aarch64.whl",
        ),
        (
            "GH200 torch 2.7.0 torchvision python 3.12",
            f"torchvision @ {INDEX}/cu128/torchvision-0.22.0-cp312-cp312-manylinux_2_28_aarch64.whl",
        ),
        ("GH200 torch 2.10.0+cu130 torchvision", "torchvision==0.25.0+cu130"),
    ],
)
def test_companions_have_the_names_that_the_index_gives_them(query, requirement):
    assert requirement in resolve(query).plan.requirements


def test_windows_has_no_torchvision_for_torch_1_10_with_cuda_11_1():
    assert resolve("RTX 3090 torch 1.10.1+cu111 torchvision windows").plan is None
    assert resolve("RTX 3090 torch 1.10.1 torchvision windows").plan.cuda == "11.3"


def test_triton_for_arm_comes_from_the_index_while_pypi_lacks_it():
    plan = resolve("GH200 torch 2.7").plan
    assert "triton==3.3.*" in plan.requirements
    assert f"{INDEX}/cu128/triton/" in plan.find_links
    assert not any("triton" in link for link in resolve("H100 torch 2.7.1+cu128").plan.find_links)


def planned(**fields):
    """The plan, if there is one, without the explanations and alternatives that take longer."""
    if candidate := best(RESOLVER.understand(make_request(fields)), shipped()):
        yield RESOLVER.plan(candidate)


def every_pip_plan():
    """For each build that pip can install and each of its Pythons: alone, with each companion, and with each need."""
    catalog = shipped()
    extras = [
        {},
        {"packages": ["torchvision"]},
        {"packages": ["torchaudio"]},
        {"needs": ["compile", "extensions"]},
    ]
    for build in catalog.builds:
        if catalog.source[build.source].kind != "wheel":
            continue
        gpu = max(target.capability for target in build.targets if target.capability in catalog.architecture)
        fields = {
            "torch": str(build.torch),
            "cuda": str(build.cuda),
            "sources": [build.source],
            "os": build.os,
        }
        for python in (None, *catalog.artifact(build).pythons):
            for extra in extras:
                yield from planned(
                    gpus=[gpu.sm], machine=build.machine, python=python and str(python), **fields, **extra
                )


def plans_with_packages():
    """Each catalogued package on each platform, on a new and an old host, at its newest and its oldest."""
    platforms = [{}, {"os": "windows"}, {"machine": "aarch64"}]
    for name, platform, host, prefer in product(
        shipped().package, platforms, ("H100", "sm_70 driver 535", "sm_80 driver 470"), ("newest", "oldest")
    ):
        yield from planned(query=host, packages=[name], prefer=prefer, **platform)


@cache
def tags_of(python, os, machine):
    python = Python.parse(python)
    platforms = ["win_amd64"]
    if os == "linux":
        names = ("manylinux1", "manylinux2010", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, 40)))
        platforms = [f"{name}_{machine}" for name in names]
    interpreter, abi = python.wheel_tags.split("-")
    return {*cpython_tags(python[:2], [abi], platforms), *compatible_tags(python[:2], interpreter, platforms)}


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_pypi_has_a_wheel_for_every_pin_that_any_plan_takes_from_it():
    transport = Transport(RetryPolicy())
    index = transport.add_address(addresses.pip_index()).rstrip("/")

    @cache
    def wheels(name):
        page = ProjectPage.from_response(transport.page(f"{index}/{name}/", ACCEPT_JSON_PREFERRED), name)
        files = (file for file in page.packages if file.package_type == "wheel")
        return [(*parse_wheel_filename(file.filename)[1::2], file.is_yanked) for file in files]

    pins = {
        (text, plan.python, plan.os, plan.machine)
        for plan in (*every_pip_plan(), *plans_with_packages())
        for text in plan.requirements
        if plan.python and not any(link.endswith(f"/{Requirement(text).name}/") for link in plan.find_links)
    }
    missing = []
    for text, *target in sorted(pins):
        pin = Requirement(text)
        # pip takes a yanked file only for an exact pin.
        exact = any(bound.operator in ("==", "===") and "*" not in bound.version for bound in pin.specifier)
        if not pin.url and not any(
            version in pin.specifier and not tags.isdisjoint(tags_of(*target)) and (exact or not yanked)
            for version, tags, yanked in wheels(pin.name)
        ):
            missing.append((text, *target))
    assert len(pins) > 1000
    assert missing == []
