"""The servers that other tests rely on."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.database import wait_for


def test_a_private_server_recovers_reconfigures_and_replicates(private_server, private_db):
    private_db.execute("create table kept as select 1 as id")
    private_server.crash()
    private_server.configure(work_mem="7MB")
    private_server.authenticate("scram-sha-256")
    private_server.start()

    assert private_db.session().value("show work_mem") == "7MB"
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(make_conninfo(private_db.url, password="wrong"))
    with private_server.standby() as standby:
        replica = private_db.session(make_conninfo(private_db.url, port=standby.port))
        assert replica.value("select pg_is_in_recovery()")
        private_db.session().execute("insert into kept values (2)")
        wait_for(lambda: replica.column("select id from kept order by id") == [1, 2])
