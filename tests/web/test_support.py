"""What the server does for the page and for /docs."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cudaplan
import cudaplan_data
from cudaplan.model.answer import Request
from cudaplan.request.spelling import Speller
from tests.jobs.rig import bearing

VALUES = {
    "gpus": [("T4",), ("g5.xlarge", "sm_90"), ("GH200",), ("RTX 3050 A Laptop GPU", "TITAN V")],
    "torch": ["1.7", "2.1.0+cu118", ">=2.1,<2.5", "==2.4", "2.1+cpu"],
    "cuda": ["11.8"],
    "driver": ["535", "550.54.15"],
    "python": ["3.10", "3.13t"],
    "nvcc": ["12.4"],
    "os": ["windows"],
    "installer": ["conda"],
    "sources": [("pypi",), ("pypi", "pytorch-index")],
    "needs": [("compile",), ("compile", "extensions")],
    "packages": [
        ("jax",),
        ("timm>=1,<2", "vllm==0.10.*", "torchvision"),
        ("xformers @ git+https://example.org/xformers", "vllm"),
    ],
    "extension_packages": [("apex",)],
    "prefer": ["oldest"],
    "as_of": ["2025-01-31"],
    "name": ["lab"],
}
HINTS = ["", "T4 on Linux", "ec2 g5.xlarge + torch 1.7, torch.compile", "nonsense, A100"]


@settings(max_examples=40)
@given(
    fields=st.fixed_dictionaries({}, optional={name: st.sampled_from(some) for name, some in VALUES.items()}),
    like=st.sampled_from(HINTS),
)
def test_each_spelling_of_a_request_means_the_same_and_is_stable(service, fields, like):
    resolver = service.settings.resolver
    speller = Speller(resolver.catalog)

    def meaning(**given):
        understood = resolver.understand(Request(**given)).understood
        return replace(understood, packages=frozenset(understood.packages))

    spelling = speller.spell(Request(**fields), like)
    assert meaning(query=spelling.query, **spelling.rest) == meaning(**spelling.fields) == meaning(**fields)
    again = speller.spell(Request(query=spelling.query, **spelling.rest))
    assert (again.query, again.rest) == (spelling.query, spelling.rest)
    assert spelling.rest.keys() <= {"packages", "extension_packages", "sources", "as_of", "name"}


@pytest.mark.parametrize(
    ("parameters", "query"),
    [
        ("q=rtx3090 %2B torch 1.7&os=windows", "rtx3090 + torch 1.7, Windows"),
        ("q=g5.xlarge, torch 2.4&torch=2.7.1", "g5.xlarge, torch 2.7.1"),
        ("gpu=A100&package=jax&torch=none", "A100, jax"),
    ],
)
def test_the_users_own_words_are_kept(api, parameters, query):
    assert api.get(f"/page/request?{parameters}").json["query"] == query


def test_completion_offers_only_what_free_text_reads(api):
    words = [word["text"] for word in api.get("/page/words").json["words"]]
    assert {"A100", "T4", "RTX 5090", "vllm", "flash-attn", "Windows"} <= set(words)
    understand = api.application.extensions["settings"].resolver.understand
    plain = understand(Request(query="driver 535")).understood
    for word in words:
        assert understand(Request(query=f"driver 535, {word}")).understood != plain, word


def test_every_sample_of_the_api_docs_succeeds(service):
    """The workers' routes have none: they act on a job's lease."""
    for path, methods in service.client.get("/openapi.json").json["paths"].items():
        if "post" in methods and not path.startswith("/v1/work/"):
            for media_type, content in methods["post"]["requestBody"]["content"].items():
                body = {"json" if media_type == "application/json" else "data": content["example"]}
                token = bearing(service.tokens["submit"])
                response = service.client.post(path, content_type=media_type, headers=token, **body)
                assert response.status_code in (200, 202), (path, response.json)
                if response.status_code == 202:
                    service.cancel(response.json["id"], path.removeprefix("/v1/"))
        if "get" in methods and "{id}" not in path:
            samples = {
                one["name"]: one["example"]
                for one in methods["get"].get("parameters", ())
                if "example" in one
            }
            address = path.format(name=samples.pop("name", ""))
            assert service.client.get(address, query_string=samples).status_code == 200, path


def test_no_source_names_one_of_the_projects_own_tables():
    tables = list(Path(cudaplan_data.__file__).parent.rglob("*.csv"))
    rows = (row for table in tables for row in csv.DictReader(table.read_text("utf-8").splitlines()))
    sources = {row.get("reference") or "" for row in rows}
    sources |= {finding.source or "" for finding in cudaplan.resolve("RTX 3090 torch 1.7.0").findings}
    assert [source for source in sources if any(f" {table.name}" in f" {source}" for table in tables)] == []
