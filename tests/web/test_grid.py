import pytest

import cudaplan


@pytest.mark.parametrize(
    "fields", [{"gpu": "RTX 3090"}, {"gpu": "V100", "driver": "470", "python": "3.9", "need": "compile"}]
)
def test_each_cell_is_what_resolve_says_of_that_pair(api, fields):
    grid = api.get("/v1/grid", query_string=fields).json
    asked = {{"gpu": "gpus", "need": "needs"}.get(name, name): value for name, value in fields.items()}
    assert {cell["status"] for cell in grid["cells"]} >= {"limited", "impossible"}
    for cell in grid["cells"]:
        assert cell["status"] == cudaplan.resolve(torch=cell["torch"], cuda=cell["cuda"], **asked).status, (
            cell
        )
        assert cell["status"] == "ok" or cell["findings"], cell


def test_the_querys_own_torch_is_set_aside(api):
    grid = api.get("/v1/grid?q=RTX 3090 torch 2.4").json
    cells = {(cell["torch"], cell["cuda"]): cell for cell in grid["cells"]}
    assert [cells[pair]["status"] for pair in (("1.7.1", "10.2"), ("1.7.0", "11.0"), ("1.7.1", "11.0"))] == [
        "impossible",
        "limited",
        "ok",
    ]
    assert grid["torch"].index("1.9.0") < grid["torch"].index("1.10.0")
    assert api.get("/v1/grid").status_code == 422


def test_with_several_gpus_and_packages_a_cell_works_where_resolve_does(api):
    query = "V100, A100, driver 535, xformers"
    cells = api.get("/v1/grid", query_string={"q": query}).json["cells"]
    working = [cell for cell in cells if cell["status"] == "ok"]
    for cell in (*working[::4], *cells[::12]):
        answer = cudaplan.resolve(query, torch=cell["torch"], cuda=cell["cuda"])
        assert cell["status"] == answer.status, cell
        assert set(cell["packages"]) <= set(answer.plan.requirements if answer.plan else ())
    assert working and all(cell["packages"] and not cell["obstacles"] for cell in working)


def test_a_cell_names_the_parts_of_the_request_that_are_at_fault(api):
    grid = api.get("/v1/grid?q=V100, RTX 3090, driver 535, python 3.12").json
    faults = {
        (cell["torch"], cell["cuda"]): ({*cell["obstacles"]}, cell["capabilities"]) for cell in grid["cells"]
    }
    assert faults["1.13.1", "11.7"] == ({"python"}, [])
    assert faults["1.12.1", "10.2"] == ({"python", "gpu"}, ["8.6"])
    assert faults["2.9.0", "13.0"] == ({"driver", "gpu"}, ["7.0"])
