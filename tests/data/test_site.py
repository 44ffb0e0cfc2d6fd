from pathlib import Path

import pytest

from cudaplan.catalog import Catalog, shipped
from cudaplan.catalog.site import load_site
from cudaplan.errors import DataError
from cudaplan.model.answer import Request
from cudaplan.resolution import Resolver

GPUS = "name,capability,reference,evidence\nAcme Z9,8.6,the vendor's sheet,documented\n"
SOURCES = "name,kind,title,address,reference,evidence\nlab,wheel,Lab,{},us,documented\n"
BUILDS = "torch,cuda,source,os,machine,targets,local,pythons,reference,evidence\n"
BUILD = "2.5.1,11.8,lab,linux,x86_64,sm_35,k40,3.11,our build script,documented\n"


@pytest.fixture
def load(tmp_path):
    def load(**tables):
        for name, content in ({"sources": SOURCES.format("http://127.0.0.1/simple")} | tables).items():
            (tmp_path / f"{name}.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_site(tmp_path)

    return load


def test_a_new_gpu_is_resolved_and_the_answer_says_that_site_data_was_used(load):
    answer = Resolver(load(gpus=GPUS)).resolve(Request(gpus=("acme z9",)))
    assert (answer.status, answer.gpus[0].capability) == ("ok", "8.6")
    assert answer.rules.startswith(f"{shipped().version}+site.")
    assert load(gpus=GPUS.replace("8.6", "8.9")).version != answer.rules


def test_a_row_written_by_hand_gives_a_plan_for_an_in_house_wheel(load):
    plan = Resolver(load(builds=BUILDS + BUILD)).resolve(Request(gpus=("Tesla K40",), sources=("lab",))).plan
    assert (plan.requirements, plan.find_links) == (
        ("torch==2.5.1+k40",),
        ("http://127.0.0.1/simple/torch/",),
    )


def test_a_row_with_the_same_key_replaces_the_shipped_one(load):
    catalog = load(builds=BUILDS + "2.5.1,12.4,pypi,linux,x86_64,sm_90,,3.11,a test,inferred\n")
    assert len(catalog.builds) == len(shipped().builds)
    assert (
        Resolver(catalog).resolve(Request(query="T4 torch 2.5.1", sources=("pypi",))).status == "impossible"
    )


@pytest.mark.parametrize(
    "content",
    [
        GPUS.replace("\n", "\r\n").encode("utf-8-sig"),
        GPUS.replace(",", "\t").encode("utf-16"),
        "sep=;\n# exported today\n" + GPUS.replace(",", ";").replace("documented", "Documented"),
        GPUS.replace(" Z9", "\xa0Z9\0"),
        "\n\n" + GPUS.replace("name,capability", "Name, Capability ").replace("\n", ",,\n") + ",,,\n",
    ],
)
def test_a_table_saved_by_a_spreadsheet_reads_like_a_clean_one(load, content):
    gpu = load(gpus=content).gpus[-1]
    assert (gpu.name, str(gpu.capability), gpu.evidence) == ("Acme Z9", "8.6", "documented")


@pytest.mark.parametrize(("cell", "capability"), [("9", "9.0"), ("8,6", "8.6"), ("12,00", "12.0")])
def test_numbers_and_columns_that_a_spreadsheet_changed_are_read(load, cell, capability):
    content = (
        f";name;capability;Comments;reference;evidence;# owner\n1;Acme Z9;{cell};loud;us;documented;Ann\n"
    )
    assert str(load(gpus=content).gpus[-1].capability) == capability


def test_stray_files_are_left_alone(load, tmp_path):
    for name in ("README.md", "._gpus.csv", "~$gpus.csv"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    assert len(load().site_files) == 1


@pytest.mark.parametrize(
    ("table", "content", "message"),
    [
        ("gpus", GPUS.replace("8.6", "86"), "line 2: capability '86'"),
        ("gpus", GPUS.replace("8.6", "9.9"), "line 2: the capability 9.9 is not in capabilities.csv"),
        ("gpus", GPUS.replace("capability", "capabilty"), "line 1: unknown column 'capabilty'.*capability"),
        ("gpus", GPUS.replace("the vendor's sheet", ""), "line 2: no value for reference"),
        ("gpus", GPUS + "\nAcme Z9,8.9,x,inferred", "line 4: it repeats line 2"),
        ("gpus", "# one\n\n# two\n" + GPUS.replace("8.6", "08.Jun"), "line 5: capability '08.Jun'"),
        ("gpus", GPUS.replace("8.6", "8,6"), "line 2: 5 cells for 4 columns; write 8.6 with a point"),
        (
            "gpus",
            GPUS.replace("evidence", "evidence,owner"),
            "line 1: unknown column 'owner'.*put # in front",
        ),
        ("builds", BUILDS + BUILD.replace("11.8", "11"), "line 2: write CUDA 11 as 11.0"),
        ("builds", BUILDS + BUILD.replace("3.11", "3.1"), "line 2: pythons has 3.1; a spreadsheet"),
        ("builds", BUILDS + BUILD.replace("2.5.1", "2.1"), "line 2: write torch with three numbers"),
        ("gpu", GPUS, "no table has this name; the nearest are gpus.csv"),
        ("builds", BUILDS + BUILD.replace("lab", "lob"), "line 2: the source 'lob' is not in sources.csv"),
        ("builds", BUILDS + BUILD.replace("11.8", "11.9"), "line 2: CUDA 11.9 is not in toolkits.csv"),
        ("builds", BUILDS + BUILD.replace("11.8", "12.4"), "line 2: CUDA 12.4 cannot compile for sm_35"),
        ("builds", BUILDS + BUILD.replace("2.5.1", "2.5.1+a"), "line 2: write torch as 2.5.1"),
        ("builds", BUILDS + BUILD.replace("k40", "$(id)"), "line 2: local .* holds characters"),
        ("builds", BUILDS + BUILD.replace("lab", "conda-forge"), "line 2: a conda build needs a conda_build"),
        ("sources", SOURCES.format("https://ann:pw@127.0.0.1/"), "line 2: the address holds a login"),
        ("sources", SOURCES.format(""), "line 2: it has no address"),
        ("aliases", "alias,gpu,reference,evidence\nbig,Tesla T5,us,inferred", "line 2: the GPU .*Tesla T4"),
        (
            "companions",
            "package,torch,cuda,source,os,machine,version,host,reference,evidence\n"
            "torchvision,2.5.1,11.8,lab,linux,x86_64,0.20.1,lab,us,inferred",
            "line 2: no build of torch 2.5.1",
        ),
        (
            "faults",
            "id,torch,affects,problem,pin,reference,evidence\nx,>=2,eager,Bad.,numpy 1,us,inferred",
            "line 2: pin 'numpy 1' is not a requirement",
        ),
        ("triton", "torch\n2.0", "line 1: no column for"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_row_is_named_by_file_and_line(load, table, content, message):
    with pytest.raises(DataError, match=rf"{table}\.csv[,:] {message}") as refusal:
        load(**{table: content})
    assert "ann:pw" not in str(refusal.value)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DataError, match=r"cannot read the site data at .*nowhere"):
        load_site(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("targets", "status", "finding"),
    [
        ("sm_35", "ok", None),
        ("compute_35", "ok", ("ptx_fallback", "warning")),
        ("sm_50", "impossible", ("extension_missing_arch", "error")),
    ],
)
def test_a_companion_needs_code_for_the_gpu_too(load, targets, status, finding):
    companions = (
        "package,torch,cuda,source,os,machine,version,host,targets,reference,evidence\n"
        f"torchvision,2.5.1,11.8,lab,linux,x86_64,0.20.1+k40,lab,{targets},us,measured\n"
    )
    request = Request(gpus=("Tesla K40",), sources=("lab",), packages=("torchvision",))
    answer = Resolver(load(builds=BUILDS + BUILD, companions=companions)).resolve(request)
    about_it = [(it.code, it.severity) for it in answer.findings if "torchvision 0.20.1" in it.message]
    assert (answer.status, about_it) == (status, [finding] if finding else [])


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda it: it.name
)
def test_site_data_written_for_a_release_opens_whole(folder):
    """Each folder has a row of every table, with every column of that release. It is never edited."""
    catalog = load_site(folder)
    for file in folder.iterdir():
        rows = Catalog.tables()[file.stem].located(catalog, only=str(file).__eq__)
        assert len(list(rows)) == len(file.read_text().splitlines()) - 1 > 0


@pytest.mark.parametrize("column", ["variables", "build_requires", "repository", "arch_variable"])
def test_a_recipe_cannot_bring_a_command_into_a_plan(load, column):
    with pytest.raises(DataError, match=f"recipes.csv, line 2: {column}"):
        load(recipes=f"name,{column},reference,evidence\nours,A=$(id),us,documented\n")


def test_a_sites_recipe_is_judged_and_changes_the_version_of_the_facts(load):
    catalog = load(
        recipes="name,package,floor,variables,reference,evidence\nours,ours,8.0,OURS_CUDA=1,us,documented\n"
    )
    old, new = (Resolver(catalog).resolve(Request(query=f"{gpu} ours")) for gpu in ("T4", "A100"))
    assert (old.status, new.plan.extension_packages, new.plan.env["OURS_CUDA"]) == (
        "impossible",
        ("ours",),
        "1",
    )
    assert new.rules != load(recipes="name,reference,evidence\nours,us,documented\n").version
