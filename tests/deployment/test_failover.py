from psycopg.conninfo import make_conninfo

from support.billing import make_marks, marks, series


def test_a_run_goes_on_when_a_synchronous_standby_is_promoted(private_db, private_server):
    db, primary = private_db, private_server
    make_marks(db)
    owner = db.new_role("owner")
    db.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    db.execute("create table open (); grant select on open to public")
    hold = "perform pg_sleep(0.02)"
    body = f"""begin
        insert into marks values (item.id);
        while item.id > 500 and not exists (table open) loop {hold}; end loop;
    end"""
    db.define("p", body, items=series(1000), transaction_type="async", pool=50)

    with primary.standby() as standby:
        primary.wait_for_standby()
        # The standby comes first, so that every connection has to choose.
        hosts = {"host": "127.0.0.1,127.0.0.1", "port": f"{standby.port},{primary.port}"}
        runner = db.start_runner("--db", make_conninfo(db.url, **hosts), "--workers", 2)
        submitted = db.cli("submit", "p", "--db", make_conninfo(owner.url, **hosts))
        assert submitted.returncode == 0, submitted.stderr
        db.wait_until("select count(*) >= 400 from marks")
        primary.crash()
        standby.promote()

        after = db.session(make_conninfo(db.url, port=standby.port))
        after.execute("insert into open default values")
        run = after.wait_for_end(after.value("select run_id from batchwork.task_log"))
        assert (run.result, run.items_done, marks(after)) == ("success", 1000, list(range(1, 1001)))
        assert runner.poll() is None
