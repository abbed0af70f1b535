import pytest

from batchwork.install import install
from support.database import Session
from support.docs import code_blocks
from support.server import DEBIAN_BIN, throwaway_server


@pytest.mark.skipif(
    not (DEBIAN_BIN.parent / "lib/pg_cron.so").exists(),
    reason="needs pg_cron: apt-get install postgresql-15-cron",
)
def test_the_documented_query_moves_a_real_pg_cron_over():
    (query,) = [text for _, text in code_blocks("docs/calendars.md", "sql") if "cron.job" in text]
    with throwaway_server(DEBIAN_BIN, shared_preload_libraries="pg_cron") as server:
        install(server.url)
        db = Session(server.url)
        db.execute("""
            create extension pg_cron; create role clerk login;
            select cron.schedule('nightly/vacuum', '0 3 * * *', 'vacuum'), cron.schedule('@weekly', 'select 1');
            select cron.schedule_in_database('off', '0 4 * * 0', 'select 2', 'postgres', 'clerk', false);
            select cron.schedule_in_database('elsewhere', '0 5 * * *', 'select 3', 'template1');
        """)
        db.execute(query)
        moved = db.rows("""
            select name, repeat, body, owner, next_at is not null as armed
            from batchwork.scheduled_jobs join batchwork.processes on path = job_name order by name
        """)
        assert moved == [
            ("cron_2", "@weekly", "select 1", "postgres", True),
            ("nightly-vacuum_1", "0 3 * * *", "vacuum", "postgres", True),
            ("off_3", "0 4 * * 0", "select 2", "clerk", False),
        ]
        assert db.column("select jobname from cron.job where active") == ["elsewhere"]
        db.connection.close()
