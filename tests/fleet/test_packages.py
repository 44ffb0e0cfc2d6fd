"""Fleets with GPU packages, against resolve."""

import random

import pytest

import cudaplan
from tests.fleet.test_grouping import partitions, table

REQUESTS = [
    {"packages": ["vllm"]},
    {"packages": ["jax"], "torch": "none"},
    {"packages": ["flash-attn", "xformers"]},
    {"packages": ["cupy", "bitsandbytes"]},
]


def test_a_group_has_releases_that_run_on_each_nodes_own_driver(plan):
    fleet = plan("host,gpu,driver\nv,V100,535\nh,H100,595\nk,K80,470\n", packages=["vllm", "timm"])
    (group,) = fleet.groups
    versions = {component.name: component.version for component in group.plan.components}
    alone = cudaplan.resolve("V100 driver 535", packages=["vllm"]).plan
    assert versions == {component.name: component.version for component in alone.components}
    assert (group.held_back_by, [row.node for row in fleet.unserved]) == (("v",), ["k"])
    assert f"at vllm {versions['vllm']} + torch {alone.torch}" in fleet.gains[0].message
    assert [finding.package for finding in group.findings if finding.code == "not_judged"] == ["timm"]


def test_a_fleet_with_no_torch(run):
    done = run(
        "fleet",
        "-",
        "jax",
        "--package",
        "optax",
        "--torch",
        "none",
        input="host,gpu,driver\na,A100,535\nb,H100,595\n",
    )
    assert (done.exit_code, "torch" in done.stdout) == (0, False)
    assert "jax[cuda12]" in done.stdout
    assert "not judged  optax" in done.stdout


def test_a_server_refuses_too_many_checks_before_it_starts(api):
    gpus, drivers = ("P100", "V100", "T4", "A100", "A40", "L4", "H100", "B200"), range(530, 600, 5)
    rows = "".join(f"{gpu}-{driver},{gpu},{driver}\n" for gpu in gpus for driver in drivers)
    packages = ["vllm", "xformers", "bitsandbytes", "jax", "cupy", "torchao"]
    refusal = api.post("/v1/fleet", json={"inventory": f"host,gpu,driver\n{rows}", "packages": packages})
    assert (refusal.status_code, "over 300 combinations" in refusal.json["detail"]) == (422, True)


def check_against_resolve(plan, seed):
    """The nodes share a driver, so that resolve can tell whether any set of them has a plan."""
    rng = random.Random(seed)
    fields, driver = REQUESTS[seed % len(REQUESTS)], rng.choice(["535", "570", "580", ""])
    gpus = rng.sample(["P100", "V100", "T4", "A100", "L4", "H100", "B200", "RTX 5090"], 4)

    def works(*some):
        return cudaplan.resolve(gpus=some, driver=driver, **fields).status == "ok"

    served = [gpu for gpu in gpus if works(gpu)]
    fewest = min(len(parts) for parts in partitions(served) if all(works(*part) for part in parts))
    nodes = {f"n{n}": ((gpu,), driver) for n, gpu in enumerate(gpus)}
    fleet = plan(table(nodes), **fields)
    assert sorted(nodes[name][0][0] for group in fleet.groups for name in group.nodes) == sorted(served)
    assert len(fleet.groups) == fewest
    if fewest == 1:
        assert fleet.groups[0].plan.id == cudaplan.resolve(gpus=served, driver=driver, **fields).plan.id
    for group in fleet.groups:
        assert cudaplan.resolve(**vars(group.request)).plan.id == group.plan.id


@pytest.mark.parametrize("seed", range(2))
def test_the_fewest_environments(plan, seed):
    check_against_resolve(plan, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 42))
def test_the_fewest_environments_for_many_more(plan, seed):
    check_against_resolve(plan, seed)
