"""A bill run on distributed tables beside a bare loop, on the cluster that BATCHWORK_TEST_CITUS names."""

import tempfile
import time
from pathlib import Path

from batchwork.install import install
from deployment.test_citus import BILLED, BODIES, TABLES, define
from support.citus import citus_database

COUNT = 20_000
LOOP = f"""do $$ declare item record; begin
    for item in select id, amount from accounts order by id loop {BODIES["each"]["body"]}; end loop;
end $$"""


def report(db, name, work):
    db.execute("truncate bills")
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    assert db.row(BILLED) == (COUNT, COUNT)
    print(f"{name}: {COUNT / seconds:,.0f}/s", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder, citus_database(Path(folder)) as db:
        install(db.url)
        db.execute(TABLES)
        db.start_runner()
        for body in [*BODIES] * 3:
            define(db, body, COUNT, transaction_mode="continue", transaction_type="async")
            report(db, "bare loop", lambda: db.execute(LOOP))
            report(db, body, lambda: db.wait_for_end(db.submit("bill"), timeout=600))


if __name__ == "__main__":
    main()
