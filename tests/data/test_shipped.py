"""The shipped tables: their schema, their meaning across records, and what is promised of them."""

import os

import pytest
from packaging.version import Version

from cudaplan.catalog import SHIPPED, Catalog, shipped
from cudaplan.catalog.catalog import table_name
from cudaplan.catalog.lint import lint
from cudaplan.catalog.tables import read_table, write_table
from cudaplan.model.hardware import Target
from cudaplan_service.harvest.store import in_order

CATALOG = shipped()
HARVESTED = [
    "arch_entries.csv",
    "builds.conda-forge.csv",
    "builds.pypi.csv",
    "companions.conda-forge.csv",
    "companions.pypi.csv",
    "harvests.csv",
    "nvrtc.csv",
    *(f"wheels.{package}.csv" for package in sorted(CATALOG.wheel_packages)),
]


def test_every_row_parses_and_passes_the_lints():
    assert list(lint(CATALOG)) == []


def test_every_file_is_a_table_and_every_table_has_rows():
    assert {table_name(path) for path in CATALOG.files} == set(Catalog.tables())
    assert [name for name in Catalog.tables() if not getattr(CATALOG, name)] == []


@pytest.mark.parametrize("name", Catalog.tables())
def test_no_shipped_row_replaces_another(name):
    assert len(list(Catalog.tables()[name].located(CATALOG))) == len(getattr(CATALOG, name))


@pytest.mark.parametrize("name", HARVESTED)
def test_harvested_files_are_as_a_harvest_writes_them(name):
    table, text = Catalog.tables()[table_name(name)], CATALOG.files[os.path.join(SHIPPED, name)].decode()
    rows = in_order(table, (row for _, row in read_table(table.record, text, name)))
    assert write_table(table.record, rows) == text


def test_a_sources_rows_are_in_its_own_file():
    for table in (Catalog.builds, Catalog.companions):
        assert all(path.endswith(f".{row.source}.csv") for path, _, row in table.located(CATALOG))


def test_pypi_and_conda_forge_builds_are_measured_and_name_their_file():
    rows = [row for row in CATALOG.builds if row.source in ("pypi", "conda-forge")]
    assert {row.source for row in rows} == {"pypi", "conda-forge"}
    assert all(row.evidence == "measured" and row.filename and row.sha256 and row.nvrtc for row in rows)


def test_no_build_that_was_never_read_is_called_measured():
    assert not [row.version for row in CATALOG.builds if row.evidence == "measured" and not row.sha256]


def test_the_same_variant_on_pytorchs_index_has_the_targets_of_pypis_wheel():
    targets = {Catalog.builds.key(row): row.targets for row in CATALOG.builds}
    for (torch, cuda, source, *platform), measured in targets.items():
        if source == "pypi":
            assert targets.get((torch, cuda, "pytorch-index", *platform), measured) == measured


def test_conda_forge_builds_pin_the_cuda_build_and_its_libraries():
    for row in CATALOG.builds:
        if row.source == "conda-forge":
            assert row.conda_build == f"cuda{row.cuda.major}{row.cuda.minor}*"
            assert {f"cuda-version={row.cuda}", f"cudatoolkit={row.cuda}"} & set(row.conda_specs)


def test_every_release_on_pypi_has_its_own_measured_arch_list():
    measured = {row.torch for row in CATALOG.arch_entries if row.evidence == "measured"}
    assert {row.torch for row in CATALOG.builds if row.source == "pypi"} <= measured


def test_a_companion_exists_for_some_python_of_its_build():
    for build in CATALOG.builds:
        for package in CATALOG.companion_packages:
            companion = CATALOG.companion(build, package)
            if companion and companion.pythons:
                assert set(companion.pythons) <= set(CATALOG.artifact(build).pythons)


@pytest.mark.parametrize(("cuda", "accepts"), [("11.0", False), ("11.1", True)])
def test_nvrtc_was_measured_for_sm_86(cuda, accepts):
    (row,) = (row for row in CATALOG.nvrtc if row.cuda == Version(cuda))
    assert (row.evidence, Target.parse("sm_86") in row.targets) == ("measured", accepts)


def test_an_x86_measurement_does_not_deny_a_jetson_its_nvrtc():
    (row,) = (row for row in CATALOG.nvrtc if row.cuda == Version("10.2"))
    nano = Target.parse("sm_53")
    assert nano not in row.targets and nano in CATALOG.nvrtc_targets[row.cuda]


def test_the_companions_names_are_those_of_their_rows():
    assert Catalog().companion_packages == {row.package for row in Catalog().companions}
