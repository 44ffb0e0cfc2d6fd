import random
from collections import Counter

import pytest
from packaging.specifiers import SpecifierSet

from cudaplan.catalog.site import load_site
from cudaplan.catalog.tables import cell
from cudaplan.errors import InputError, OutsideError
from cudaplan_service.harvest.transport import RetryPolicy
from tests.support import fake_binaries as fake

CP311 = "cp311-cp311-manylinux_2_28_x86_64"
BALLAST = {"torch/lib/libtorch_cpu.so": random.Random(0).randbytes(4 << 20)}
NVRTC = ['nvidia-cuda-nvrtc-cu12==12.9.86; platform_system == "Linux"']


@pytest.fixture
def stocked(site):
    site.add_wheel(*fake.torch_wheel(requires=NVRTC))
    site.add_wheel(*fake.torch_wheel(tags=CP311))
    site.add_wheel(*fake.torch_wheel("2.9.0", "cp312-cp312-win_amd64", cuda=None))
    site.add_wheel(*fake.torch_wheel("2.8.0+lab"), attributes="data-yanked")
    site.add_wheel(*fake.companion_wheel("torchvision", "0.24.0+lab", ["torch==2.9.0"]))
    site.add_wheel(*fake.companion_wheel("torchvision", "0.24.1+lab", ["torch==2.9.1"]))
    return site


def harvested(tmp_path, table="builds", source="lab"):
    return [row for row in getattr(load_site(tmp_path / "site"), table) if row.source == source]


def test_a_build_is_measured_with_its_companion_and_its_arch_list(stocked, run, tmp_path):
    report = run()
    (build,) = harvested(tmp_path)
    columns = ("version", "cuda", "targets", "pythons", "nvrtc", "glibc", "note", "evidence")
    assert [cell(getattr(build, name)) for name in columns] == [
        "2.9.0+lab",
        "12.8",
        "sm_80 sm_90 compute_90",
        "3.11 3.12",
        "12.9",
        "2.28",
        "only some kernels have sm_89",
        "measured",
    ]
    assert build.sha256 in stocked.files["/simple/torch/"].decode()
    (vision,) = harvested(tmp_path, "companions")
    assert (str(vision.version), cell(vision.pythons), cell(vision.targets)) == (
        "0.24.0+lab",
        "3.12",
        "sm_80 sm_90",
    )
    assert (
        "2.9.0,8.0 8.6 9.0 9.0a 10.0,Ampere=8.0;8.6+PTX Hopper"
        in (tmp_path / "site/arch_entries.csv").read_text()
    )
    assert not report.failed and not report.skipped


def test_only_a_small_part_of_a_wheel_is_fetched(site, run):
    site.add_wheel(*fake.torch_wheel(other=BALLAST))
    assert run().rows["builds.lab.csv"] == 1
    assert site.sent < 1 << 20


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
@pytest.mark.parametrize("fault", [500, "cut", "stall"])
def test_a_bad_server_gives_the_same_bytes(stocked, run, tables, fault, ranges):
    run("clean")
    seen = Counter()

    def every_other_request(path, headers):
        seen[path] += 1
        return (
            fault if seen[path] % 2 and (fault != "stall" or (seen[path] < 4 and "torch-" in path)) else None
        )

    stocked.fault, stocked.ranges = every_other_request, ranges
    retries = RetryPolicy(tries=8, timeout=0.3 if fault == "stall" else 10, first_wait=0.001)
    assert not run(cache="other", retries=retries).failed
    assert tables() == tables("clean")


def test_a_break_inside_a_big_member_goes_on_from_there(site, run):
    library = fake.elf("sm_80", constants=random.Random(0).randbytes(3 << 20))
    name, content = fake.torch_wheel(other={"torch/lib/libtorch_cuda.so": library})
    site.add_wheel(name, content)
    site.fault = lambda path, headers: "cut" if len(site.asked) % 2 and path.endswith(".whl") else None
    assert run().rows["builds.lab.csv"] == 1
    assert site.sent < 1.5 * len(content)


def test_a_second_harvest_reads_only_what_is_new(stocked, run, tables):
    run()
    before = tables()
    stocked.asked.clear()
    assert run().fetched == 0
    assert (stocked.packages_asked(), tables()) == (set(), before)
    name, content = fake.torch_wheel("2.10.0+lab")
    stocked.add_wheel(name, content)
    assert run().rows["builds.lab.csv"] == 2
    assert stocked.packages_asked() == {name}


def test_the_tables_alone_spare_measuring_torch_again_unless_asked(stocked, run):
    name = fake.torch_wheel()[0]
    run()
    stocked.asked.clear()
    run(cache="empty")
    assert name not in stocked.packages_asked()
    run(again=True)
    assert name in stocked.packages_asked()


def test_a_lost_network_changes_no_table_and_the_next_run_resumes(stocked, run, tables):
    run()
    before = tables()
    for minor in range(10, 15):
        stocked.add_wheel(*fake.torch_wheel(f"2.{minor}.0+lab"))
    stocked.fault = lambda path, headers: 503 if path.endswith(".whl") and "2.10" not in path else None
    with pytest.raises(OutsideError, match="HTTP 503, in 4 tries"):
        run(jobs=1)
    assert tables() == before
    stocked.fault = lambda path, headers: None
    assert run().fetched == 4


def test_one_bad_file_is_reported_and_the_rest_are_written(stocked, run):
    name, content = fake.torch_wheel("2.10.0+lab")
    stocked.add_wheel(name, content[:300])
    report = run()
    assert [(it.subject, "truncated or corrupt" in it.message) for it in report.failed] == [(name, True)]
    assert report.rows["builds.lab.csv"] == 1


def test_a_whole_download_is_checked_against_its_digest(site, run):
    name, content = fake.torch_wheel()
    site.add_wheel(name, content)
    site.ranges, site.files[f"/simple/files/{name}"] = False, fake.torch_wheel(targets="sm_75")[1]
    assert "sha256" in run().failed[0].message


def test_disagreements_name_both_values_and_the_documented_rows_source(site, run):
    site.add_wheel(*fake.torch_wheel("2.5.1", cuda="12.4", targets="sm_80"))
    found = {(it.subject, it.column): it for it in run(source="pypi").disagreements}
    item = found["torch 2.5.1, CUDA 12.4, linux x86_64, pytorch-index", "targets"]
    assert (item.known, item.measured) == ("sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", "sm_80")
    assert item.reference
    assert ("torch 2.5.1, CUDA 12.4, linux x86_64, pypi", "pythons") in found
    assert ("the arch list of torch 2.5.1", "entries") in found


def test_a_build_for_an_unknown_cuda_is_withheld_so_the_folder_still_loads(stocked, run, tmp_path):
    stocked.add_wheel(*fake.torch_wheel("3.0.0+cu190", cuda="19.0"))
    assert [it.message for it in run().skipped] == ["CUDA 19.0 is not in toolkits.csv"]
    assert len(harvested(tmp_path)) == 1


def test_a_companion_that_pins_no_torch_goes_only_with_its_own_cuda(site, run, tmp_path):
    site.add_wheel(*fake.torch_wheel("2.14.0+a", cuda="13.0"))
    site.add_wheel(*fake.torch_wheel("2.30.0+b", cuda="13.2"))
    site.add_wheel(*fake.torch_wheel("2.31.0+c", cuda="13.4"))
    any_python = "py3-none-manylinux_2_28_x86_64"
    site.add_wheel(*fake.companion_wheel("torchaudio", "2.11.0+a", [], cuda="cu130"))
    site.add_wheel(*fake.companion_wheel("torchaudio", "2.11.1+b", ["torch>=2.11"], any_python, cuda="cu132"))
    run()
    pairs = [(str(it.torch), str(it.version), cell(it.pythons)) for it in harvested(tmp_path, "companions")]
    assert pairs == [("2.14.0", "2.11.0+a", "3.12"), ("2.30.0", "2.11.1+b", "3.12")]


def test_an_index_with_a_folder_for_each_cuda_gives_a_row_for_each(site, run, tmp_path):
    site.add_wheel(*fake.torch_wheel("2.9.0+cu126", cuda="12.6"), folder="cu126")
    site.add_wheel(*fake.torch_wheel("2.9.0+cu128"), folder="cu128")
    site.add_wheel(*fake.torch_wheel("2.9.0+rocm6.4", cuda=None), folder="rocm6.4")
    run()
    assert [(build.folder, build.local) for build in harvested(tmp_path)] == [("cu126",) * 2, ("cu128",) * 2]
    assert len(site.packages_asked()) == 2


def test_releases_can_be_chosen(stocked, run):
    assert run(torch=SpecifierSet("==2.7.*")).rows == {}
    assert not stocked.packages_asked()


def test_harvesting_one_release_keeps_the_rows_of_the_others(run, tmp_path):
    for version in ("2.9.0", "2.10.0"):
        for name, content in (fake.torch_wheel(version), fake.torch_wheel(version, CP311)):
            (tmp_path / name).write_bytes(content)
        run(index=str(tmp_path), torch=SpecifierSet(f"=={version}"))
    assert [(row.version, cell(row.pythons)) for row in harvested(tmp_path)] == [
        ("2.9.0", "3.11 3.12"),
        ("2.10.0", "3.11 3.12"),
    ]


def test_a_login_is_used_and_never_written(stocked, run, tmp_path):
    stocked.login = b"ann:s3cr@t"
    with pytest.raises(OutsideError, match=r"HTTP 401.*login") as refusal:
        run(index=stocked.url.replace("//", "//ann:wrong@") + "/simple")
    assert "wrong" not in str(refusal.value)
    assert run(index=stocked.url.replace("//", "//ann:s3cr%40t@") + "/simple").rows
    assert not [path for path in tmp_path.rglob("*.*") if b"s3cr" in path.read_bytes()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": None}, "not known; for a new one"),
        ({"source": "../x"}, "name the source"),
        ({"source": "conda-forge"}, "is read with --channel"),
        ({"channels": ("x",)}, "not both"),
        ({"index": "no/such/folder"}, "neither an address nor a folder"),
    ],
)
def test_a_bad_order_is_refused_before_any_request(site, run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
    assert not site.asked


def test_an_index_without_torch_says_so(run):
    with pytest.raises(OutsideError, match="has no torch wheels"):
        run()


def test_a_torch_build_records_its_gpu_dependencies_its_abi_and_the_day(site, run, tmp_path):
    requires = ["nvidia-cudnn-cu12==9.1.0.70; platform_system == 'Linux'", "triton==3.4.0", "sympy"]
    c10 = {"torch/lib/libc10.so": fake.elf(imports=["_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcEE"])}
    site.add_wheel(*fake.torch_wheel(requires=requires, other=c10))
    assert "harvests.csv" not in run(os="linux").rows
    assert run().rows["harvests.csv"] == 1
    (build,) = (row for row in load_site(tmp_path / "site").builds if row.source == "lab")
    assert (build.requires, build.cudnn, build.cxx11) == (
        ("nvidia-cudnn-cu12==9.1.0.70", "triton==3.4.0"),
        9,
        True,
    )
