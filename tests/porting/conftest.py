import json
from pathlib import Path

import pytest

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "cases" / "projects.jsonl").read_text().splitlines()
]


@pytest.fixture(params=CASES, ids=lambda case: case["id"])
def case(request):
    return request.param


@pytest.fixture(scope="session")
def cases():
    return {case["id"]: case for case in CASES}
