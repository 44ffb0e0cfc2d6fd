"""An environment's name, further channels and conda packages; ordinary packages and mirrors that look odd."""

import pytest

from cudaplan import InputError, Request, resolve
from cudaplan.catalog import shipped
from cudaplan.resolution import Resolver
from cudaplan.resolution.mirrors import Mirrors
from cudaplan_service.settings import load_settings


def test_conda_packages_and_channels_imply_conda_and_change_the_id():
    plain = resolve("A100 torch 2.14", installer="conda").plan
    plan = resolve(
        "A100 torch 2.14", conda_packages=["ffmpeg=6.1", "bioconda::samtools"], channels=["lab"]
    ).plan
    assert plan.conda.specs == (*plain.conda.specs, "ffmpeg=6.1", "bioconda::samtools")
    assert plan.conda.channels == ("conda-forge", "lab", "bioconda")
    assert plan.requirements == plain.requirements
    assert plan.id != plain.id


def test_a_name_changes_the_commands_and_not_the_id():
    for installer, first in (("pip", "python3.12 -m venv lab"), ("conda", "conda create --name lab ")):
        fields = {"installer": installer, "python": "3.12"}
        plan = resolve("A100 torch 2.14", name="lab", **fields).plan
        assert plan.commands[0].startswith(first)
        assert plan.id == resolve("A100 torch 2.14", **fields).plan.id


def test_alternatives_keep_the_environment():
    answer = resolve("RTX 5090 torch 2.5", name="lab", conda_packages=["ffmpeg"])
    assert answer.alternatives
    assert all(one.plan.name == "lab" and "ffmpeg" in one.plan.conda.specs for one in answer.alternatives)


def test_further_channels_go_through_mirrors():
    resolver = Resolver(shipped(), Mirrors(conda_channels={"bioconda": "https://m.example/bio"}))
    plan = resolver.resolve(Request(query="A100", conda_packages=("bioconda::samtools",))).plan
    assert plan.conda.specs[-1] == "https://m.example/bio::samtools"
    assert plan.conda.channels[-1] == "https://m.example/bio"


def test_condas_syntax_among_packages_is_taken_with_conda():
    answer = resolve(
        "A100 torch 2.4", installer="conda", packages=["pillow=8.3.1", "torchvision=0.19", "timm==1.0"]
    )
    assert answer.request.conda_packages == ("pillow=8.3.1",)
    assert answer.request.packages == ("torchvision==0.19.*", "timm==1.0")
    assert resolve(**vars(answer.request)).plan == answer.plan


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"name": "my env"}, "not a name"),
        ({"name": "../up"}, "not a name"),
        ({"name": "-x"}, "not a name"),
        ({"name": "base"}, "reserved"),
        ({"channels": ["https://m.example/t/secret/lab"]}, "credentials"),
        ({"channels": ["https://me:secret@m.example/lab"]}, "credentials"),
        ({"channels": ["--offline"]}, "not a channel"),
        ({"channels": ["file:///etc"]}, "not a channel"),
        ({"channels": ["lab"], "installer": "pip"}, "needs `installer: conda`"),
        ({"conda_packages": ["https://me:secret@m.example/lab::x"]}, "credentials"),
        ({"conda_packages": ["ffmpeg; rm x"]}, "not a conda package"),
        ({"conda_packages": ["ffmpeg x264"]}, "not a conda package"),
        ({"conda_packages": ["ffmpeg>="]}, "not a conda package"),
        ({"conda_packages": ["python=3.8"]}, "in `python`"),
        ({"conda_packages": ["pytorch::pytorch"]}, "in `torch`"),
        ({"conda_packages": ["torchvision"]}, "in `packages`"),
        ({"packages": ["pillow=8.3.1"]}, "needs `installer: conda`"),
        ({"packages": ["stream.zip"]}, "read as a file"),
        ({"packages": ["x @ https://m.example/x-1-py3-none-any.whl?token=secret"]}, "credentials"),
        ({"packages": ["x @ git+ssh://git@m.example/x"]}, "SSH key"),
    ],
)
def test_what_could_not_work_is_refused_by_its_field(fields, said):
    with pytest.raises(InputError, match=said) as refusal:
        resolve("A100", **fields)
    assert refusal.value.field == next(iter(fields))
    assert "secret" not in str(refusal.value)


WHEEL = "https://m.example/x_y-1.0%2Bcu121-py3-none-any.whl"
SUBFOLDER = "git+https://m.example/r.git@v1#egg=x&subdirectory=y"


@pytest.mark.parametrize(
    ("text", "requirement"),
    [
        ("stream-zip", "stream-zip"),
        ("pytest-conda", "pytest-conda"),
        (f"x_y @ {WHEEL}?download=true", f"x_y @ {WHEEL}?download=true"),
        (WHEEL, f"x_y @ {WHEEL}"),
        (f"x @ {SUBFOLDER}", f"x @ {SUBFOLDER}"),
        (SUBFOLDER, f"x @ {SUBFOLDER}"),
    ],
)
def test_ordinary_packages_pass(text, requirement):
    assert requirement in resolve("A100", packages=[text]).plan.requirements


@pytest.mark.parametrize(
    "index",
    [
        "https://m.example.org/t/team/simple",
        "https://gitlab.example/api/v4/projects/grp%2Fproj/packages/pypi/simple",
        "https://pkgs.example/org/_packaging/feed@Release/pypi/simple/",
    ],
)
def test_a_mirror_keeps_its_whole_path(index, tmp_path):
    given = index.replace("://", "://me:secret@")
    resolver = load_settings({"CUDAPLAN_HOME": str(tmp_path), "CUDAPLAN_MIRRORS__PYPI": given}).resolver
    plan = resolver.resolve(Request(query="A100 windows")).plan
    assert plan.index_url == index
    assert all(index in commands[0] for commands in (plan.commands, plan.powershell_commands))


def test_windows_commands_come_for_both_shells():
    plan = resolve("GTX 1050 torch 2.4 windows").plan
    assert (plan.shell, plan.commands[-1]) == ("cmd", 'set "TORCH_CUDA_ARCH_LIST=6.1+PTX"')
    assert plan.powershell_commands[-1] == "$env:TORCH_CUDA_ARCH_LIST = '6.1+PTX'"
    linux = resolve("GTX 1050 torch 2.4").plan
    assert (linux.shell, linux.powershell_commands) == ("sh", ())
