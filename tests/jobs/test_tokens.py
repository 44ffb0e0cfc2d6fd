import json
import re
import stat

import pytest

from cudaplan.errors import InputError
from cudaplan_service.jobs import tokens
from cudaplan_service.jobs.credentials import read_token, token_for
from cudaplan_service.settings import load_settings
from tests.jobs.rig import ASKED


def protected_routes(document):
    return [
        (method.upper(), re.sub(r"\{.*?\}", "0" * 20, path))
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if operation.get("security")
    ]


def scope_of(path):
    return "launch" if path.endswith("/launches") else "work" if "/work/" in path else "submit"


def check_every_route(service, database):
    document = service.call("GET", "/openapi.json")[1]
    routes = protected_routes(document)
    changing = [
        path
        for path, methods in document["paths"].items()
        for method in methods
        if method != "get" and re.match("/v1/(verifications|locks|work)", path)
    ]
    assert len(routes) == len(changing) == 11
    with database.writing() as tx:
        revoked = tokens.create(tx, "gone", tokens.SCOPES)[1]
    assert service.call("POST", "/v1/locks", ASKED, revoked)[0] == 202
    with database.writing() as tx:
        tokens.revoke(tx, "gone")
    for method, path in routes:
        statuses = {name: service.call(method, path, {}, token)[0] for name, token in service.tokens.items()}
        assert statuses.pop(scope_of(path)) in (404, 422), path
        assert set(statuses.values()) == {403}, path
        assert [service.call(method, path, {}, token)[0] for token in (None, "made-up", revoked)] == [401] * 3


def test_each_protected_route_refuses_a_missing_wrong_or_revoked_token(service):
    check_every_route(service, service.database)
    assert service.client.post("/v1/locks").headers["WWW-Authenticate"].startswith("Bearer")


def test_the_command_makes_lists_and_revokes(run, make_service, monkeypatch, tmp_path):
    service = make_service()
    monkeypatch.setenv("CUDAPLAN_HOME", str(tmp_path))
    secret = run("token", "create", "josé", "--scope", "submit").stdout.strip()
    assert service.call("POST", "/v1/locks", ASKED, secret)[0] == 202
    assert not any(secret[9:].encode() in path.read_bytes() for path in tmp_path.glob("jobs.sqlite*"))
    assert secret not in run("token", "list").output
    (revoked,) = json.loads(run("token", "revoke", "josé", "--json").stdout)["tokens"]
    assert revoked["revoked_at"] and revoked["scopes"] == ["submit"]
    assert service.call("POST", "/v1/locks", ASKED, secret)[0] == 401
    assert (
        run("token", "revoke", "nobody").exit_code
        == run("token", "create", "a b", "--scope", "work").exit_code
        == 2
    )


def test_the_first_token_is_private_stays_here_and_stays_revoked(make_service, tmp_path):
    service = make_service()
    assert tokens.ensure_local(service.database, service.settings)
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600
    local = token_for("http://localhost:8000", service.settings)
    assert service.call("POST", "/v1/locks", ASKED, local)[0] == 202
    for elsewhere in (
        "https://example.invalid",
        "http://localhost@example.invalid",
        "http://127.0.0.1.invalid",
    ):
        assert token_for(elsewhere, service.settings) is None
    assert (
        token_for("http://localhost", load_settings(service.variables | {"CUDAPLAN_JOBS__TOKEN": "x"})) == "x"
    )

    with service.database.writing() as tx:
        tokens.revoke(tx, "local")
    assert not tokens.ensure_local(service.database, service.settings)
    (tmp_path / "token").unlink()
    assert tokens.ensure_local(service.database, service.settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_reads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "t").write_bytes(" cudaplan_abc \r\n\r\n".encode(encoding))
    assert read_token(str(tmp_path / "t")) == "cudaplan_abc"


def test_a_token_given_as_a_file_name_is_not_echoed():
    with pytest.raises(InputError, match="cannot be read") as caught:
        read_token("cudaplan_abc")
    assert "abc" not in str(caught.value)
