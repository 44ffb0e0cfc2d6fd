"""The groups, against a brute force that judges every build for every node and tries every partition."""

import random
from functools import cache
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

import cudaplan
from cudaplan.catalog import shipped
from cudaplan.fleet.cover import Option, minimum_cover
from cudaplan.model.answer import Request
from cudaplan.resolution import Resolver
from cudaplan.resolution.candidates import assess, misfit
from cudaplan.resolution.choice import ordered

GPUS = [
    "GTX 680",
    "K40",
    "K80",
    "M60",
    "P100",
    "V100",
    "T4",
    "A100",
    "RTX 3090",
    "L4",
    "H100",
    "B200",
    "RTX 5090",
]
DRIVERS = ["390.157", "418.87", "440.33", "470.82", "510.47", "535.104.05", "570.86", "580.65", "595.45", ""]
REQUESTS = [{}, {}, {"needs": ("extensions",)}, {"needs": ("compile",)}, {"torch": "<2"}, {"python": "3.10"}]
RESOLVER = Resolver(shipped())


def table(nodes):
    rows = (f"{name},{gpu},{driver}\n" for name, (gpus, driver) in nodes.items() for gpu in gpus)
    return "host,gpu,driver\n" + "".join(rows)


def random_fleet(seed):
    rng = random.Random(seed)
    nodes = {}
    while len(nodes) < 6:
        gpus, driver = tuple(rng.sample(GPUS, rng.choice((1, 1, 1, 2)))), rng.choice(DRIVERS)
        # Most random pairs are of a GPU and a driver that cannot drive it, so few of those are kept.
        if (driver or len(gpus) == 1) and (serving(gpus, driver, ()) or rng.random() < 0.1):
            nodes[f"n{len(nodes)}"] = (gpus, driver)
    return nodes, rng.choice(REQUESTS)


@cache
def serving_one(gpu, driver, fields):
    question = RESOLVER.understand(Request(gpus=(gpu,), driver=driver, **dict(fields)))
    return frozenset(
        (build.standing == "advertised", build.torch, str(build.cuda), build.source)
        for build in ordered(question, shipped())
        if not misfit(question, build, shipped()) and assess(question, build, shipped()).status == "ok"
    )


def serving(gpus, driver, fields):
    return frozenset.intersection(*(serving_one(gpu, driver, fields) for gpu in gpus))


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for place in range(len(rest)):
            yield [*rest[:place], [items[0], *rest[place]], *rest[place + 1 :]]


def check_against_brute_force(plan, seed):
    nodes, fields = random_fleet(seed)
    builds = {name: serving(*node, tuple(fields.items())) for name, node in nodes.items()}
    ways = []
    for parts in partitions([name for name in nodes if builds[name]]):
        common = [frozenset.intersection(*(builds[name] for name in part)) for part in parts]
        if all(common):
            ways.append((-len(parts), sorted(max(shared)[:2] for shared in common)))
    count, newest = max(ways)

    fleet = plan(table(nodes), **fields)
    assert len(fleet.groups) == -count
    assert sorted(Version(group.plan.torch) for group in fleet.groups) == sorted(torch for _, torch in newest)
    assert {row.node for row in fleet.unserved} == {name for name in nodes if not builds[name]}
    assert sorted(node for group in fleet.groups for node in group.nodes) == [n for n in nodes if builds[n]]
    for group in fleet.groups:
        assert cudaplan.resolve(**vars(group.request)).plan.id == group.plan.id
        for gpus, driver in map(nodes.get, group.nodes):
            assert cudaplan.resolve(**vars(group.request) | {"gpus": gpus, "driver": driver}).status == "ok"
    for gain in fleet.gains:
        newer = {node: change.driver for change in gain.drivers for node in change.nodes}
        upgraded = {n: (gpus, newer.get(n, driver)) for n, (gpus, driver) in nodes.items() if builds[n]}
        if newer:
            after = [Version(group.plan.torch) for group in plan(table(upgraded), **fields).groups]
            assert (-len(after), sorted(after)) >= (-len(gain.torch), sorted(map(Version, gain.torch)))
    return len(fleet.groups)


def test_small_random_fleets_get_the_fewest_and_newest_environments(plan):
    assert {check_against_brute_force(plan, seed) for seed in range(10)} >= {1, 2, 3}


@pytest.mark.slow
def test_many_more_random_fleets(plan):
    assert {check_against_brute_force(plan, seed) for seed in range(10, 200)} >= {1, 2, 3}


@given(st.lists(st.tuples(st.frozensets(st.integers(0, 7), min_size=1), st.integers(0, 5)), max_size=8))
def test_the_cover_is_exact_for_any_sets(pairs):
    options = [Option(members, (rank,)) for members, rank in pairs]

    def members_of(chosen):
        return {member for option in chosen for member in option.members}

    def cost(chosen):
        return len(chosen), sorted((option.rank for option in chosen), reverse=True)

    subsets = (chosen for size in range(len(options) + 1) for chosen in combinations(options, size))
    found = minimum_cover(options, dict.fromkeys(range(8), 1))
    assert members_of(found) == members_of(options)
    assert cost(found) == min(cost(chosen) for chosen in subsets if members_of(chosen) == members_of(options))


def test_each_node_is_judged_with_its_own_driver(plan):
    (group,) = plan("host,gpu,driver\nold,K80,470.256.02\nnew,H100,550.54.15\n").groups
    assert (group.plan.cuda, group.arch_list) == ("11.8", "3.7;9.0+PTX")
    assert [(gpu.min_driver, gpu.last_driver) for gpu in group.gpus] == [("450", "470"), ("520", None)]


def test_a_node_with_two_kinds_of_gpu_needs_both_served(plan):
    fleet = plan("host,gpu,driver\nboth,V100,580.65\nboth,RTX 5090,580.65\nsplit,K80 + H100,\n")
    (group,) = fleet.groups
    assert (group.nodes, group.arch_list) == (("both",), "7.0;12.0+PTX")
    assert "No one driver drives both" in fleet.unserved[0].reason


def test_an_old_driver_is_named_with_what_a_split_or_an_upgrade_gains(plan):
    fleet = plan("host,gpu,driver\na[1-9],A100,550.54.15\nlate,A100,470.82\n", torch="<2.9")
    (group,) = fleet.groups
    assert (group.plan.torch, group.held_back_by) == ("2.7.1", ("late",))
    split, upgrade = fleet.gains
    assert (split.change, split.nodes, split.torch) == ("split", ("late",), ("2.8.0", "2.7.1"))
    assert ([(c.driver, c.nodes) for c in upgrade.drivers], upgrade.torch) == (
        [("525", ("late",))],
        ("2.8.0",),
    )


def test_an_upgrade_that_saves_an_environment_is_offered(plan):
    fleet = plan("host,gpu,driver\nold,T4,440.33\nnew,H100,535.54\n", torch="<2.9")
    assert len(fleet.groups) == 2
    assert [(gain.nodes, gain.torch) for gain in fleet.gains] == [(("old",), ("2.8.0",))]


def test_an_unknown_driver_is_reported_unless_an_option_supplies_it(plan):
    text = "host,gpu,driver\nknown,A100,580.65\nother,A100,\n"
    (group,) = plan(text).groups
    assert (group.unknown_driver, group.findings[0].code) == (("other",), "driver_unknown")
    (group,) = plan(text, driver="470.82").groups
    assert (group.unknown_driver, group.drivers, group.plan.cuda) == ((), ("470.82", "580.65"), "11.8")


def test_each_node_is_judged_with_the_glibc_of_its_system(plan):
    inventory = "host,gpu,driver,os\nold,A100,580,CentOS 7\nnew,A100,580,Ubuntu 24.04\n"
    fleet = plan(inventory)
    (group,) = fleet.groups
    assert (group.plan.torch, group.held_back_by) == ("2.6.0", ("old",))
    assert "glibc 2.17" in fleet.gains[0].message
    assert [row.node for row in plan(inventory, torch="2.8").unserved] == ["old"]
    assert plan(inventory, torch="2.8", glibc="2.28").status == "ok"


def test_no_environment_crosses_systems_or_processors(plan):
    fleet = plan("host,gpu,os,arch\na,A100,Ubuntu 22.04,\nb,A100,Windows 11,\nc,GH200,,\nd,V100,,ppc64le\n")
    found = {group.nodes: (group.plan.os, group.plan.machine) for group in fleet.groups}
    assert found == {("a",): ("linux", "x86_64"), ("b",): ("windows", "x86_64"), ("c",): ("linux", "aarch64")}
    assert [(row.node, row.reason) for row in fleet.unserved] == [("d", "The facts do not cover 'ppc64le'.")]


def test_a_limited_plan_is_only_for_nodes_that_can_have_no_better(plan):
    text = "host,gpu\npascal,P100\nampere,A100\n"
    strict = plan(text, needs=["compile"])
    assert (strict.status, [row.node for row in strict.unserved]) == ("partial", ["pascal"])
    assert "allow_limited" in strict.unserved[0].fix
    (group,) = plan(text, needs=["compile"], allow_limited=True).groups
    assert (group.status, [gpu.support["compile"] for gpu in group.gpus]) == ("limited", ["no", "yes"])


def test_the_order_of_the_rows_changes_no_plan(plan):
    nodes, _ = random_fleet(3)
    plans = [
        {(group.plan.id, frozenset(group.nodes)) for group in plan(table(dict(order))).groups}
        for order in (nodes.items(), reversed(nodes.items()))
    ]
    assert plans[0] == plans[1]
