"""Seeded properties of the query and version readers."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudaplan
from cudaplan.catalog import shipped
from cudaplan.model.versions import Driver, Python, parse_cuda

GPUS = {"RTX 3090": "8.6", "T4": "7.5", "A100-SXM4-80GB": "8.0", "GTX 1080 Ti": "6.1", "sm_90": "9.0"}
VERSIONS = {
    "torch": st.tuples(st.integers(1, 2), st.integers(0, 16), st.integers(0, 2)),
    "cuda": st.tuples(st.integers(9, 13), st.integers(0, 9)),
    "python": st.tuples(st.just(3), st.integers(6, 15)),
    "driver": st.tuples(st.integers(340, 620), st.integers(0, 199)),
}
WORDS = [
    *GPUS,
    *VERSIONS,
    "1.7",
    "cu118",
    "+",
    ",",
    "==",
    ">=",
    "535",
    "x",
    "8",
    "and",
    "(",
    "windows",
    "３",
    "\n",
]


def dotted(numbers):
    return ".".join(map(str, numbers))


@given(
    gpus=st.lists(st.sampled_from(sorted(GPUS)), min_size=1, unique=True),
    versions=st.fixed_dictionaries(
        {}, optional={name: numbers.map(dotted) for name, numbers in VERSIONS.items()}
    ),
    separator=st.sampled_from([", ", " + ", " and ", "; ", "   "]),
    case=st.sampled_from([str, str.upper, str.lower]),
    chance=st.randoms(use_true_random=False),
)
def test_free_text_in_any_order_means_what_the_fields_do(gpus, versions, separator, case, chance):
    parts = [*gpus, *(f"{name} {value}" for name, value in versions.items())]
    chance.shuffle(parts)
    answer = cudaplan.resolve(case(separator.join(parts)))
    assert answer == cudaplan.resolve(gpus=[part for part in parts if part in GPUS], **versions)
    assert {gpu.capability for gpu in answer.gpus} == {GPUS[name] for name in gpus}


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=5), max_size=8))
def test_any_query_is_refused_or_understood_as_a_request_that_gives_the_same_answer(words):
    try:
        answer = cudaplan.resolve(" ".join(["T4,", *words]))
    except cudaplan.InputError as error:
        assert str(error).isprintable()
    else:
        assert cudaplan.resolve(**vars(answer.request)) == answer


@pytest.mark.parametrize("parse", [Driver.parse, Python.parse, parse_cuda])
@given(
    text=st.text("0123456789.rxtcu*３", max_size=10)
    | st.from_regex(r"[1-9][0-9]{0,2}\.[0-9]", fullmatch=True)
)
def test_a_version_is_refused_or_reads_back_as_itself(parse, text):
    version = None
    with suppress(ValueError):
        version = parse(text)
    assert version is None or parse(str(version)) == version


@given(VERSIONS["driver"], VERSIONS["driver"])
def test_drivers_compare_as_numbers_and_branches_keep_their_order(first, second):
    one, other = Driver.parse(dotted(first)), Driver.parse(dotted(second))
    assert one.is_below(other) == (first < second)
    assert first > second or shipped().branch(one) <= shipped().branch(other)


@given(VERSIONS["python"], VERSIONS["python"])
def test_pythons_compare_as_numbers(first, second):
    assert (Python.parse(dotted(first)) < Python.parse(dotted(second))) == (first < second)
