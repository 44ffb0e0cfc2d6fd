"""`cudaplan harvest --package`, against an index, a page of links and a folder."""

import json
import random
from itertools import pairwise, product

import pytest
from packaging.markers import Marker
from packaging.requirements import Requirement

from cudaplan.catalog import shipped
from cudaplan.catalog.site import load_site
from cudaplan.catalog.tables import cell
from cudaplan.errors import OutsideError
from cudaplan_service.harvest import packages
from cudaplan_service.harvest.metadata import spelled_requirements
from cudaplan_service.harvest.one_wheel import measure_wheel
from cudaplan_service.harvest.transport import RetryPolicy, Transport
from tests.support import fake_binaries as fake

TORCH = ["libc10.so", "libtorch_cpu.so"]
OLD_ABI = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
NEW_ABI = "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
LIBRARIES = (
    "package,library,gpu_code,alternatives,loads,build_info,reference,evidence\nacme,{},us,documented\n"
)


def acme(version="1.0", targets="sm_80", **options):
    return fake.package_wheel("acme", version, {"acme/_C.so": fake.extension(targets)}, **options)


@pytest.fixture
def rows(tmp_path):
    def rows(*columns, package="acme"):
        found = load_site(tmp_path / "site").wheels_of(package)
        return [tuple(cell(getattr(row, name)) for name in columns) for row in found]

    return rows


@pytest.fixture
def harvest(cudaplan, site):
    """The loopback index stands in for PyPI."""

    def harvest(*arguments, package="acme", status=0):
        done = cudaplan(
            "harvest", "--package", package, "--index", f"{site.url}/simple", "--json", *arguments
        )
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)

    return harvest


def test_a_wheel_is_measured_from_its_main_library_alone(site, harvest, rows):
    general = fake.fatbin("sm_75 sm_80 sm_90 compute_90", ptx_isa=(8, 7))
    main = fake.elf(
        gpu_code=2 * general + 7 * fake.fatbin("sm_90a") + fake.fatbin("sm_52"),
        needed=[*TORCH, "libcudart.so.12", "libcudnn_ops.so.9", "libcuda.so.1", "libcufft-0a1b.so.11"],
        imports=[NEW_ABI],
    )
    unread = random.Random(0).randbytes(3 << 20)
    files = {"acme/_C.abi3.so": main, "acme/_fast.so": unread, "acme.libs/libcufft-0a1b.so.11": b""}
    requires = [
        "torch (==2.8.0)",
        "rich",
        "nvidia-cudnn-cu12>=9; extra == 'With_CUDA'",
        "triton; os_name == 'nt'",
    ]
    site.add_wheel(*fake.package_wheel("acme", "1.0", files, requires, "cp39-abi3-manylinux_2_31_x86_64"))
    harvest("--library", "acme/_C.*")
    assert rows("targets", "ptx_isa", "cuda", "cudnn", "links", "torch_abi", "cxx11") == [
        (
            "sm_75 sm_80 sm_90 compute_90",
            "8.7",
            "12.8",
            "9",
            "libcudart.so.12 libcudnn.so.9",
            "unstable",
            "yes",
        )
    ]
    assert rows("pythons", "requires_python", "glibc", "requires", "url") == [
        ("", ">=3.9", "2.31", "torch==2.8.0 with-cuda:nvidia-cudnn-cu12>=9", "")
    ]
    assert site.sent < len(unread) / 2


@pytest.mark.parametrize(
    ("needed", "imports", "expected"),
    [
        (TORCH, [OLD_ABI, "aoti_torch_get_dim"], ("unstable", "no")),
        (TORCH, ["aoti_torch_get_dim", "_ZNSt7__cxx1112basic_stringIcE6appendEPKc"], ("stable", "")),
        ([], ["_ZN2at5emptyEv"], ("none", "")),
    ],
)
def test_the_tie_to_torch_is_read_from_the_symbols(site, harvest, rows, needed, imports, expected):
    site.add_wheel(
        *fake.package_wheel("acme", "1.0", {"a.so": fake.elf("sm_80", needed=needed, imports=imports)})
    )
    harvest()
    assert rows("torch_abi", "cxx11") == [expected]


def test_a_library_for_each_cuda_gives_a_row_for_each(site, harvest, rows, tmp_path):
    (tmp_path / "site/libraries.csv").write_text(
        LIBRARIES.format("acme/lib{cuda}.* acme/lib{cuda}_old.*,,yes,,")
    )
    files = {"acme/lib118.so": "sm_75 sm_80", "acme/lib118_old.so": "sm_50 sm_60", "acme/lib130.so": "sm_90"}
    files = {name: fake.elf(targets) for name, targets in files.items()}
    site.add_wheel(*fake.package_wheel("acme", "1.0", files, tags="py3-none-any"))
    harvest()
    # It is tagged for every platform, and runs on one.
    assert rows("os", "variant", "cuda", "targets") == [
        ("linux", "11.8", "11.8", "sm_50 sm_60 sm_75 sm_80"),
        ("linux", "13.0", "13.0", "sm_90"),
    ]


def test_what_a_library_opens_at_run_time_comes_from_its_row_and_its_build_info(
    site, harvest, rows, tmp_path
):
    (tmp_path / "site/libraries.csv").write_text(
        LIBRARIES.format("acme/a.so,,,libcublas.so.{cuda},acme/info.py")
    )
    files = {
        "acme/a.so": fake.elf("sm_80 sm_90", constants=b"text" + 3 * fake.fatbin("sm_80 compute_90")),
        "acme/info.py": "info = [('cuda_version', '11.2'), ('cudnn_version', '8')]",
    }
    site.add_wheel(*fake.package_wheel("acme", "1.0", files))
    harvest()
    assert rows("targets", "embedded_targets", "cuda", "cudnn", "links") == [
        ("sm_80 sm_90", "sm_80 compute_90", "11.2", "8", "libcublas.so.11")
    ]
    (tmp_path / "site/libraries.csv").write_text(
        LIBRARIES.format("acme/a.so,,,libcudnn.so.{cudnn},acme/info.py")
    )
    assert (harvest()["fetched"], rows("links")) == (0, [("libcudnn.so.8",)])


@pytest.mark.parametrize("seed", range(3))
def test_every_change_is_measured_on_both_sides_and_the_rest_inferred(site, harvest, rows, monkeypatch, seed):
    monkeypatch.setattr(packages, "_SMALL", 0)
    versions = [f"1.{minor}.{patch}" for minor in range(2) for patch in range(10)]
    changes = random.Random(seed).sample(range(1, len(versions)), 2)
    truth = [f"sm_{70 + 10 * sum(place >= change for change in changes)}" for place in range(len(versions))]
    for version, targets in zip(versions, truth, strict=True):
        site.add_wheel(*acme(version, targets))
    harvest()
    found = rows("version", "targets", "code")
    assert [row[:2] for row in found] == list(zip(versions, truth, strict=True))
    assert all(a[2] == b[2] == "measured" for a, b in pairwise(found) if a[1] != b[1])
    assert found[9][2] == found[19][2] == "measured" and any(row[2] == "inferred" for row in found)


def test_other_platforms_are_measured_in_their_newest_release_and_never_assumed(site, harvest, rows):
    for version in ("1.0", "1.1", "1.2"):
        files = {"acme/_C.pyd": fake.dll("sm_80")}
        site.add_wheel(*fake.package_wheel("acme", version, files, tags="cp312-cp312-win_amd64"))
    harvest()
    assert rows("code", "targets") == [("unknown", ""), ("unknown", ""), ("measured", "sm_80")]
    assert harvest("--measure-all")["fetched"] == 2
    assert harvest()["fetched"] == 0 and set(rows("code")) == {("measured",)}


def test_a_missing_main_library_is_unknown_and_one_without_code_is_a_cpu_build(site, harvest, rows):
    site.add_wheel(*acme("1.0"))
    site.add_wheel(*fake.package_wheel("acme", "2.0", {"acme/_C.so": fake.elf()}))
    site.add_wheel(*fake.package_wheel("acme", "3.0", {"acme/_renamed.so": fake.elf("sm_80")}))
    report = harvest("--library", "acme/_C.*")
    assert rows("code") == [("measured",), ("cpu",), ("unknown",)]
    assert [remark["subject"][:8] for remark in report["skipped"]] == ["acme-3.0"]


def test_only_final_releases_that_are_not_yanked_stay_listed(site, harvest, rows):
    for version in ("1.0", "1.1", "2.0rc1"):
        site.add_wheel(*acme(version))
    sdist = fake.tarred({"acme-0.9/PKG-INFO": b"Name: acme\nRequires-Dist: torch>=2\n"}, "w:gz")
    site.add_wheel("acme-0.9.tar.gz", sdist)
    harvest()
    assert rows("version", "kind", "requires") == [
        ("0.9", "sdist", "torch>=2"),
        ("1.0", "wheel", ""),
        ("1.1", "wheel", ""),
    ]
    page = site.files["/simple/acme/"]
    site.files["/simple/acme/"] = page.replace(b">acme-1.1-", b"data-yanked>acme-1.1-")
    harvest()
    assert rows("version") == [("0.9",), ("1.0",)]


def test_a_file_that_fails_is_reported_and_only_it_is_read_next_time(site, harvest, rows, tmp_path):
    for version in ("1.0", "1.1", "1.2"):
        site.add_wheel(*acme(version))
    site.fault = lambda path, headers: 404 if "acme-1.1" in path else None
    assert [it["subject"][:8] for it in harvest(status=3)["failed"]] == ["acme-1.1"]
    assert rows("version") == [("1.0",), ("1.2",)] and not load_site(tmp_path / "site").harvested("acme")
    site.fault = lambda path, headers: None
    assert harvest()["fetched"] == 1 and len(rows("version")) == 3
    assert load_site(tmp_path / "site").harvested("acme")


def test_a_release_page_gives_a_row_for_each_file_with_its_own_address(site, cudaplan, rows):
    links = []
    for python, torch in product(("cp311", "cp312"), ("2.7", "2.10")):
        files = {"flash_attn_2_cuda.so": fake.elf("sm_80", needed=TORCH, imports=[NEW_ABI])}
        version, tags = f"2.8.3+cu12torch{torch}cxx11abiTRUE", f"{python}-{python}-linux_x86_64"
        name, site.files[f"/download/{name}"] = fake.package_wheel(
            "flash_attn", version, files, ["torch"], tags
        )
        links.append(f'<a href="/download/{name.replace("+", "%2B")}"><span>a wheel</span></a>')
    site.files["/releases/v2.8.3"] = "".join([*links, '<a href="/">home</a>']).encode()
    site.login = b"me:secret"
    page = f"{site.url}/releases/v2.8.3".replace("//", "//me:secret@")
    done = cudaplan("harvest", "--package", "Flash_Attn", "--find-links", page)
    found = [row for row in rows("source", "pythons", "built_against", "url", package="flash-attn") if row[3]]
    assert done.exit_code == 0 and "secret" not in done.output
    assert {row[:3] for row in found} == set(
        product(["flash-attn-wheels"], ["3.11", "3.12"], ["==2.7.*", "==2.10.*"])
    )
    assert {row[3] for row in found} == {site.url + link.split('"')[1] for link in links}


def test_a_folder_is_followed_as_its_wheels_come_and_go(cudaplan, rows, tmp_path):
    (tmp_path / "wheels").mkdir()
    paths = []
    for name, content in (acme("1.0"), acme("1.1", "sm_90"), fake.package_wheel("other", "1.0")):
        paths.append(tmp_path / "wheels" / name)
        paths[-1].write_bytes(content)
    cudaplan(
        "harvest", "lab", "--package", "acme", "--index", tmp_path / "wheels", "--built-against", "2.5.1"
    )
    assert rows("targets", "built_against", "url") == [
        ("sm_80", "==2.5.1", paths[0].as_uri()),
        ("sm_90", "==2.5.1", paths[1].as_uri()),
    ]
    cudaplan("harvest", "lab", "--package", "acme")
    assert set(rows("built_against")) == {("==2.5.1",)}
    paths[0].unlink()
    paths[1].write_bytes(acme("1.1", "sm_100")[1])
    assert "Disagreements" in cudaplan("harvest", "lab", "--all-packages").stdout
    assert rows("targets", "built_against") == [("sm_100", "")]


def test_a_wheel_for_an_unnamed_torch_is_offered_once_that_is_named(cudaplan, tmp_path):
    name, content = fake.package_wheel(
        "acme", "1.0", {"a.so": fake.elf("sm_80", needed=TORCH, imports=[NEW_ABI])}
    )
    (tmp_path / name).write_bytes(content)
    arguments = ["harvest", "--package", "acme", "--find-links", tmp_path]
    assert "--built-against" in cudaplan(*arguments).stdout
    assert json.loads(cudaplan("A100 acme", "--json").stdout)["status"] == "unknown"
    cudaplan(*arguments, "--built-against", "2.8")
    plan = json.loads(cudaplan("A100 acme", "--json").stdout)["plan"]
    assert plan["torch"] == "2.8.0" and f"acme @ {(tmp_path / name).as_uri()}" in plan["requirements"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--package", "torchvision"], 2, "leave out --package"),
        (["--package", "a b"], 2, "--package takes a name"),
        (["--package", "acme", "--torch", "2.5"], 2, "for torch's own builds"),
        (["--package", "a", "--package", "b", "--library", "x"], 2, "of one --package"),
        (["--measure-all"], 2, "need --package"),
        (["--package", "absent"], 3, "has no files of absent"),
    ],
)
def test_a_bad_request_names_its_cause(site, cudaplan, tables, arguments, status, message):
    done = cudaplan("harvest", "--index", f"{site.url}/simple", *arguments)
    assert (done.exit_code, tables()) == (status, {}) and message in done.stderr


def test_one_wheel_is_measured_from_its_address_within_a_limit(site, tmp_path):
    name, content = acme(requires=["torch==2.6.0"])
    site.add_wheel(name, content)

    def measure(name, **options):
        url = f"{site.url}/simple/files/{name}"
        return measure_wheel(Transport(RetryPolicy()), url, "", shipped(), cache=tmp_path, **options)

    (cheap,), (whole,) = measure(name, byte_limit=0), measure(name)
    assert (cheap.code, cheap.requires, cell(whole.targets)) == ("unknown", ("torch==2.6.0",), "sm_80")
    with pytest.raises(OutsideError, match="HTTP 404"):
        measure(name.replace("1.0", "2.0"))


PLATFORMS = {
    ("linux", "x86_64"): {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"},
    ("linux", "aarch64"): {
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "aarch64",
    },
    ("windows", "x86_64"): {
        "sys_platform": "win32",
        "platform_system": "Windows",
        "platform_machine": "AMD64",
    },
}


@pytest.mark.parametrize(
    "marker",
    [
        'python_version < "3.12" and platform_system == "Linux"',
        '"linux" in sys_platform and platform_machine != "aarch64" or python_version == "3.9"',
        'python_version != "3.10" and (extra == "gpu" or sys_platform == "win32")',
        'sys_platform == "darwin"',
    ],
)
@pytest.mark.parametrize("pure", [True, False])
def test_a_spelled_requirement_holds_wherever_the_declared_one_does(marker, pure):
    for platform, names in PLATFORMS.items():
        spelled = spelled_requirements([f"torch >= 2 ; {marker}"], None if pure else platform, bool, ["*"])
        assert not any(" " in text for text in spelled)
        for minor, extra in product(range(8, 14), ("", "gpu")):
            environment = names | {"python_version": f"3.{minor}", "extra": extra}
            active = [
                Requirement(text.removeprefix(f"{extra}:"))
                for text in spelled
                if text.startswith(("torch", extra or "torch"))
            ]
            holds = any(not it.marker or it.marker.evaluate(environment) for it in active)
            assert holds == Marker(marker).evaluate(environment)
