import pytest

from cudaplan.catalog import shipped
from cudaplan.fleet import plan_fleet
from cudaplan.request.question import make_request
from cudaplan.resolution import Resolver
from cudaplan.text import decode


@pytest.fixture(scope="session")
def plan():
    resolver = Resolver(shipped())

    def planned(inventory, files=False, **fields):
        text = decode(inventory) if isinstance(inventory, bytes) else inventory
        return plan_fleet(text, make_request(fields), resolver, files)

    return planned
