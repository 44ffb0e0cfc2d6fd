"""constraints.txt rules out what cannot run, and nothing that a plan would install."""

from functools import cache

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import cudaplan
from cudaplan.catalog import shipped
from cudaplan.catalog.packages import known_versions

HOST = "V100, driver 535"


@cache
def constraints(query, **fields):
    return cudaplan.to_file(cudaplan.resolve(query, **fields), "constraints.txt")


def bounds(text):
    found = {}
    for line in text.splitlines():
        if not line.startswith(("#", "-")):
            requirement = Requirement(line)
            assert not requirement.extras
            found[requirement.name] = found.get(requirement.name, SpecifierSet()) & requirement.specifier
    return found


@pytest.mark.parametrize("name", ["vllm", "xformers", "cupy-cuda12x"])
@pytest.mark.soak
def test_the_newest_admitted_release_has_a_plan_and_none_after_it(name):
    versions = known_versions(name, shipped())
    newest = max(bounds(constraints(HOST))[name].filter(versions))
    for version in (version for version in versions if version >= newest):
        answer = cudaplan.resolve(HOST, packages=[f"{name}=={version}"], sources=["pypi"])
        assert answer.accepted == (version == newest), version


def test_a_release_that_metadata_would_pair_with_a_wrong_torch_is_left_out():
    found = bounds(constraints(HOST))
    assert "0.2.2" not in found["vllm"] and "0.8.5.post1" in found["vllm"]
    assert "2.10.0" in found["torch"] and "2.11.0" not in found["torch"]


def test_where_nothing_runs_the_bound_admits_nothing_and_says_why():
    lines = constraints(HOST).splitlines()
    assert "needs sm_80" in lines[lines.index("flash-attn<0") - 1]
    assert "9.11.0.98" not in bounds(constraints(HOST))["nvidia-cudnn-cu12"]


@pytest.mark.parametrize(
    ("query", "packages"),
    [
        (HOST, ("vllm", "timm[all]==1.0.9")),
        ("H100, driver 570", ("sglang==0.5.8",)),
        ("A100, driver 550: jax", ()),
    ],
)
@pytest.mark.soak
def test_a_plan_is_within_the_constraints_of_its_own_request(query, packages):
    found = bounds(constraints(query, packages=packages))
    for component in cudaplan.resolve(query, packages=packages).plan.components:
        assert component.version in found.get(component.name, SpecifierSet()), component
    for text in packages:
        asked = Requirement(text)
        assert set(asked.specifier) <= set(found[asked.name])


@pytest.mark.soak
def test_where_pypi_has_no_fitting_torch_the_plans_build_and_links_stand():
    query = "A100, driver 470, torch 2.7.1"
    lines, plan = constraints(query).splitlines(), cudaplan.resolve(query, packages=["torchvision"]).plan
    assert {*plan.requirements, *(f"--find-links {link}" for link in plan.find_links)} <= set(lines)


def test_a_conda_plan_has_none():
    with pytest.raises(cudaplan.FileRefusedError, match="only pip and uv"):
        constraints("A100", sources=("conda-forge",), installer="conda")
