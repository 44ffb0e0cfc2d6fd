from collections import Counter
from itertools import count

import pytest

from cudaplan.catalog.site import load_site
from cudaplan.catalog.tables import cell
from cudaplan.errors import OutsideError
from cudaplan.model.answer import Request
from cudaplan.resolution import Resolver
from cudaplan_service.harvest.transport import RetryPolicy
from tests.support import fake_binaries as fake

LIBRARY = {"lib/libtorch_cuda.so": fake.torch_library("sm_70 sm_80 compute_80")}
CUDA = ["__cuda", "__glibc >=2.28,<3.0.a0", "cuda-nvrtc >=12.6,<13", "libtorch 2.5.1 cuda126_*"]


@pytest.fixture
def stocked(site):
    for version in ("12.6", "12.9"):
        site.add_conda(f"cuda-version-{version}-h_0.conda")
        site.add_conda(f"cuda-nvrtc-{version}.85-h_0.conda", depends=[f"cuda-version {version}.*"])
    for python in ("3.11", "3.12"):
        site.add_conda(f"python-{python}.1-h_0.conda")
    site.add_conda("libtorch-2.5.1-cuda126_h_3.conda", fake.conda(LIBRARY))
    for python in ("3.11", "3.12", "3.13"):
        site.add_conda(f"pytorch-2.5.1-cuda126_py{python}_3.conda", depends=[*CUDA, f"python {python}.*"])
    site.add_conda("pytorch-2.5.1-cpu_py312_9.conda", depends=["python 3.12.*"])
    site.add_conda("pytorch-2.8.0-cuda129_py312_0.conda", depends=["python 3.12.*", "libcudss >=0.6"])
    site.add_conda("cudatoolkit-11.1.1-h_0.conda")
    old = ["python 3.11.*", "cudatoolkit 11.1.*"]
    site.add_conda("pytorch-1.9.1-cuda111py311_3.tar.bz2", fake.tarred(LIBRARY), old)
    vision = fake.conda({"lib/python3.11/site-packages/torchvision/_C.so": fake.extension("sm_80")})
    site.add_conda(
        "torchvision-0.20.1-cuda126py311_0.conda", vision, ["python 3.11.*", "pytorch >=2.5.1,<2.6"]
    )
    site.add_conda("torchvision-0.5.0-py311cuda111_0.conda", vision, ["python 3.11.*", "pytorch <2"])
    return site


def test_only_builds_that_solve_are_offered_each_with_its_pins(stocked, run, tmp_path):
    report = run(channel=True)
    catalog = load_site(tmp_path / "site")
    columns = ("torch", "conda_build", "conda_specs", "pythons", "nvrtc", "glibc", "targets")
    rows = [[cell(getattr(row, name)) for name in columns] for row in catalog.builds if row.source == "lab"]
    assert rows == [
        ["1.9.1", "cuda111*", "cudatoolkit=11.1", "3.11", "11.1", "", "sm_70 sm_80 compute_80"],
        ["2.5.1", "cuda126*", "cuda-version=12.6", "3.11 3.12", "12.6", "2.28", "sm_70 sm_80 compute_80"],
    ]
    (skipped,) = report.skipped
    assert "2.8.0" in skipped.subject and "lacks libcudss" in skipped.message
    # 0.5.0 solves beside torch 1.9.1, but was compiled against another release.
    assert [str(row.version) for row in catalog.companions if row.source == "lab"] == ["0.20.1"]


def test_the_harvest_gives_a_plan_from_that_channel(stocked, run, tmp_path):
    run(channel=True)
    request = Request(gpus=("A100",), installer="conda", sources=("lab",), packages=("torchvision",))
    plan = Resolver(load_site(tmp_path / "site")).resolve(request).plan
    channel = f"{stocked.url}/channel"
    wanted = {
        f"{channel}::pytorch=2.5.1=cuda126*",
        f"{channel}::torchvision=0.20.1=cuda126*",
        "cuda-version=12.6",
    }
    assert (plan.python, wanted - set(plan.conda.specs)) == ("3.11", set())


@pytest.mark.parametrize(
    ("fault", "ranges"), [(500, True), ("cut", True), ("stall", True), (500, False), ("stall", False)]
)
def test_a_bad_server_gives_the_same_bytes(stocked, run, tables, fault, ranges):
    run("clean", channel=True)
    seen = Counter()

    def second_request(path, headers):
        seen[path] += 1
        return fault if seen[path] == 2 else None

    stocked.fault, stocked.ranges = second_request, ranges
    retries = RetryPolicy(tries=8, timeout=0.3 if fault == "stall" else 10, first_wait=0.001)
    assert not run(cache="other", channel=True, retries=retries).failed
    assert tables() == tables("clean")


def test_a_build_that_stops_solving_is_withdrawn_with_its_companion(stocked, run, tmp_path):
    run(channel=True)
    stocked.add_conda("libtorch-2.5.1-cuda126_h_3.conda", fake.conda(LIBRARY), ["libgone"])
    run(channel=True)
    catalog = load_site(tmp_path / "site")
    assert [str(row.torch) for row in (*catalog.builds, *catalog.companions) if row.source == "lab"] == [
        "1.9.1"
    ]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "has no repodata"), (b"<html>", "not a channel's repodata")]
)
def test_an_address_that_is_no_channel_says_so(site, run, content, message):
    if content:
        site.files["/channel/linux-64/repodata.json"] = content
    with pytest.raises(OutsideError, match=message):
        run(channel=True)


@pytest.mark.parametrize("refused", [".zst", "everything that is not there"])
def test_a_403_for_what_a_channel_lacks_is_no_failure(stocked, run, tables, refused):
    run("clean", channel=True)
    stocked.fault = lambda path, headers: (
        403 if (path.endswith(".zst") if refused == ".zst" else path not in stocked.files) else None
    )
    run(channel=True)
    assert tables() == tables("clean")


@pytest.mark.parametrize("closed", ["/channel/", "/extra/"])
def test_a_channel_that_refuses_everything_asks_for_a_login(stocked, run, closed):
    stocked.fault = lambda path, headers: 403 if path.startswith(closed) else None
    with pytest.raises(OutsideError, match=f"{closed}.*HTTP 403; it may need a login"):
        run(channel=True, channels=(f"{stocked.url}/channel", f"{stocked.url}/extra"))


def test_a_listing_that_changes_between_requests_is_read_in_one_piece(stocked, run, tables):
    run("clean", channel=True)
    changes = count()

    def republish(path, headers):
        if path.endswith("linux-64/repodata.json"):
            number = next(changes)
            stocked.add_conda(f"other-{number}-h_0.conda")
            return "cut" if number == 0 else None
        return None

    stocked.fault = republish
    run(channel=True)
    assert tables() == tables("clean")
