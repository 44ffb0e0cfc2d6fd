import pytest

from cudaplan.catalog import shipped
from cudaplan.fleet import plan_fleet
from cudaplan.request.question import make_request
from cudaplan.resolution import Resolver


@pytest.fixture(scope="session")
def plan():
    resolver = Resolver(shipped())

    def planned(inventory, files=False, **fields):
        return plan_fleet(inventory, make_request(fields), resolver, files)

    return planned
