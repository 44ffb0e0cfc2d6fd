"""Names and queries as people and tools write them. A new one is a new line in `spellings/`."""

from pathlib import Path

import pytest

from cudaplan import InputError, Request
from cudaplan.catalog import shipped
from cudaplan.request.question import understand


def cases(name):
    lines = (Path(__file__).parent / "spellings" / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def read(**fields):
    """The capabilities, and the fields as the case files write them."""
    try:
        question = understand(Request(**fields), shipped())
    except InputError:
        return "refused", {}
    understood = vars(question.understood) | {"needs": question.understood.needs[2:]}
    capabilities = " ".join(dict.fromkeys(str(gpu.capability) for gpu in question.stack.gpus))
    return capabilities, {k: ",".join(v) if isinstance(v, tuple) else str(v) for k, v in understood.items()}


@pytest.mark.parametrize("case", cases("names.txt"))
def test_names(case):
    name, expected = case.split(" | ")
    capability, fields = read(gpus=(name,))
    assert capability == expected
    assert read(query=name)[0] == expected
    if fields:
        assert read(gpus=(fields["gpus"],))[0] == expected


@pytest.mark.parametrize("case", cases("queries.txt"))
def test_queries(case):
    query, expected, *rest = case.split(" | ")
    wanted = dict(pair.split("=", 1) for pair in "".join(rest).split())
    capabilities, fields = read(query=query)
    assert (capabilities, {name: fields.get(name) for name in wanted}) == (expected, wanted)
