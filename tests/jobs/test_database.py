import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cudaplan.errors import InputError, OutsideError
from cudaplan_service.api import create_app
from cudaplan_service.jobs import schema
from cudaplan_service.jobs.database import Database
from cudaplan_service.jobs.migrations.runner import configuration
from cudaplan_service.settings import load_settings
from tests.jobs.rig import ASKED, until
from tests.support.postgres import free_port
from tests.support.releases import holds

RELEASES = Path(__file__).parent / "releases"


def settings_for(url, home):
    return load_settings({"CUDAPLAN_HOME": str(home), "CUDAPLAN_JOBS__DATABASE": url or ""})


def test_hosts_that_start_together_migrate_to_the_declared_tables(database_url, tmp_path):
    def differences(_):
        with closing(Database(settings_for(database_url, tmp_path))) as database, database.reading() as tx:
            return compare_metadata(MigrationContext.configure(tx.connection), schema.metadata)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(differences, range(4))) == [[]] * 4
    assert ScriptDirectory.from_config(configuration()).get_current_head() == schema.REVISION


def test_a_newer_database_is_left_alone(make_service):
    service = make_service()
    with service.database.writing() as tx:
        tx.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with (
        closing(Database(service.settings)) as database,
        pytest.raises(OutsideError, match="Upgrade"),
        database.reading(),
    ):
        pass


@pytest.mark.parametrize("release", sorted(path.stem for path in RELEASES.glob("*.json")))
def test_a_database_of_each_release_opens_whole(release, make_service, tmp_path):
    shutil.copy(RELEASES / f"{release}.sqlite", tmp_path / "jobs.sqlite")
    then = json.loads((RELEASES / f"{release}.json").read_text())
    service = make_service()
    for path, body in then["responses"].items():
        assert holds(service.call("GET", path)[1], body), path
    for path, body in then.get("private", {}).items():
        assert service.call("GET", path)[0] == 401
        assert holds(service.call("GET", path, token=then["token"])[1], body), path
    assert service.call("POST", "/v1/locks", ASKED, then["revoked"])[0] == 401
    assert service.finish(then["running"], then["token"])[0] == 200
    assert service.finish(service.claim(token=then["token"]))[0] == 200


@pytest.mark.parametrize("fault", ["no server", "not a database", "no folder"])
def test_resolving_works_while_the_database_does_not(fault, tmp_path):
    (tmp_path / "junk").write_text("not a database, " * 100)
    url = {
        "no server": f"postgresql://user:hunter2@127.0.0.1:{free_port()}/jobs",
        "not a database": f"sqlite:///{tmp_path}/junk",
        "no folder": f"sqlite:///{tmp_path}/junk/jobs.sqlite",
    }[fault]
    client = create_app(settings_for(url, tmp_path)).test_client()
    assert client.get("/v1/resolve?q=T4").json["status"] == "ok"
    assert client.get("/readyz").status_code == 200
    refused = client.get("/v1/verifications")
    assert refused.status_code == 503
    assert "hunter2" not in refused.text and "127.0.0.1" not in refused.text
    assert (tmp_path / "junk").read_text() == "not a database, " * 100


@pytest.mark.parametrize(("kind", "warns"), [("nfs4", True), ("lustre", True), ("ext4", False)])
def test_sqlite_on_a_network_filesystem_is_warned_of(kind, warns, tmp_path, monkeypatch, run):
    mounts = [("/", "ext4"), (str(tmp_path), "autofs"), (str(tmp_path), kind), (f"{tmp_path}2", "nfs")]
    found = [SimpleNamespace(mountpoint=place, fstype=fstype) for place, fstype in mounts]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: found)
    monkeypatch.setenv("CUDAPLAN_HOME", str(tmp_path / "home"))
    assert (f"is on {kind}" in run("token", "list").stderr) == warns


def test_a_database_that_hangs_holds_only_a_few_threads(make_service, monkeypatch):
    service = make_service()
    monkeypatch.setattr("cudaplan_service.jobs.database._STALL_SECONDS", 0.05)
    with ExitStack() as hung:
        for _ in range(service.settings.server.threads // 4):
            hung.enter_context(service.database.reading())
        assert service.post()[0] == 503
        assert service.call("GET", "/v1/resolve?q=T4&include=verifications")[1]["verifications"] is None
    assert service.post()[0] == 202


def test_the_service_outlives_a_crash_of_postgres(make_service, postgres_server):
    service = make_service(postgres_server.new_database())
    id = service.submit()
    postgres_server.stop()
    try:
        assert service.post()[0] == 503
        assert service.call("GET", "/v1/resolve?q=T4")[0] == 200
    finally:
        postgres_server.start()
    until(lambda: service.call("GET", f"/v1/verifications/{id}")[0] == 200)
    assert service.claim()


@pytest.mark.parametrize(
    "url", ["mysql://user:hunter2@host/db", "hunter2", "sqlite://", "postgresql://h:hunter2/x"]
)
def test_a_bad_url_is_named_but_not_echoed(url, tmp_path):
    with pytest.raises(InputError, match=r"jobs\.database") as caught:
        Database(settings_for(url, tmp_path))
    assert "hunter2" not in str(caught.value)
