"""Files after real projects', and what holds for any file on any GPU."""

import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

import cudaplan
from cudaplan.projects import read_project

MACHINES = [
    ("RTX 5090", "580"),
    ("RTX 4090", "550"),
    ("V100", "535"),
    ("GTX 1080", "580"),
    ("T4", "470"),
    ("H100", None),
]


def versions(text):
    project = read_project([("", text)])
    return [(entry.name, str(entry.allowed)) for entry in (*project.entries, *project.python)]


def test_case(case):
    result = check_properties(case["text"], gpus=[case["gpu"]], driver=case["driver"])
    expect, before, after = case["expect"], versions(case["text"]), versions(result.text)
    assert result.status == "ok" or expect["solves_on_pypi"] is False
    if expect["torch"]:
        assert result.plan.torch in SpecifierSet(expect["torch"])
    else:
        assert result.plan.torch is None and "torch" not in result.text
    if expect["changed"] is not None:
        assert bool(set(before) - set(after)) == expect["changed"] == result.changed
    assert {pin for pin in before if pin[0] in expect["keeps"]} <= set(after)
    assert all(change.why for change in result.changes)


def check_properties(text, **machine):
    result = cudaplan.port(text, **machine)
    assert not cudaplan.port(result.text, **machine).changed
    assert result.changed == bool(result.changes)
    gone = [line[2:] for line in difflib.ndiff(text.split("\n"), result.text.split("\n")) if line[0] == "-"]
    named = [change.before.partition(";")[0].strip() for change in result.changes if change.before]
    named += [f"{change.package} = " for change in result.changes]
    assert all("dependencies = [" in line or any(name in line for name in named) for line in gone)
    if result.status == "ok" and result.plan and result.plan.torch:
        assert cudaplan.diagnose(result.text, **machine).verdict != "fault"
    return result


@pytest.mark.soak
@pytest.mark.parametrize(("gpu", "driver"), MACHINES)
def test_each_case_on_other_machines(case, gpu, driver):
    check_properties(case["text"], gpus=[gpu], driver=driver)


LINES = [
    ["torch", "torch==1.9.0", "torch>=1.10,<2", "torch==2.1.2+cu118", "torch~=2.4.0", "torch==2.8.0", "peft"],
    ["", "torchvision", "torchaudio", "torchvision==0.16.2", "timm"],
    ["", "numpy", "numpy==1.19.5", "numpy>=2", "triton==2.1.0", "functorch"],
    ["", "xformers", "xformers==0.0.23.post1", "bitsandbytes==0.41.1", "transformers"],
    [
        "",
        "",
        "-f https://example.org/whl/torch_stable.html",
        "--extra-index-url https://example.org/whl/cu121",
    ],
]
FORMS = [
    lambda lines: "\n".join(lines),
    lambda lines: "dependencies:\n- python=3.8\n- pip:\n" + "".join(f"  - {line}\n" for line in lines),
    lambda lines: f"[project]\ndependencies = {[line for line in lines if line[0] != '-']}\n[tool.uv]\n",
]


@pytest.mark.soak
@settings(max_examples=200)
@given(st.tuples(*map(st.sampled_from, LINES)), st.sampled_from(FORMS), st.sampled_from(MACHINES))
def test_any_file(lines, form, machine):
    text = form([*filter(None, lines), "tqdm==4.66.0"])
    result = check_properties(text, gpus=[machine[0]], driver=machine[1])
    assert result.status == "ok" and "tqdm==4.66.0" in result.text


@pytest.mark.parametrize("query", ["RTX 3090, torch 1.7", "T4, A100, driver 535", "GH200"])
@pytest.mark.parametrize("format", ["requirements.txt", "environment.yml", "pyproject.toml"])
def test_a_file_that_already_runs_keeps_every_line(query, format):
    answer = cudaplan.resolve(query, packages=["torchvision"])
    text = cudaplan.to_file(answer, format)
    result = cudaplan.port(text, gpus=answer.request.gpus, driver=answer.request.driver)
    assert (result.status, result.text, result.plan.torch) == ("ok", text, answer.plan.torch)


@pytest.mark.parametrize("name", ["req-local-tag-no-index", "env-channel-prefix", "toml-uv-index-triton"])
def test_the_way_a_file_is_saved_is_kept(cases, name):
    def port(text):
        return cudaplan.port(text, gpus=[cases[name]["gpu"]], driver=cases[name]["driver"]).text

    def save(text):
        return f"\ufeff# über 😀\n{text}".replace("\n", "\r\n")

    assert port(save(cases[name]["text"])) == save(port(cases[name]["text"]))
