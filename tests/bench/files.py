"""Imports and open batches beside psql's \\copy. Every result is verified.

PYTHONPATH=tests python -m bench.files [import] [open_batch] [small] [pile] [memory]
"""

import contextlib
import os
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

from bench.workloads import bench
from support.files import Site
from support.server import DEBIAN_BIN

REPEATS = 3
TABLE = "create table t (id bigint, name text, city text, joined date, amount numeric check (amount >= 0))"
MONTHS = [f"2004-{number:02}" for number in range(1, 13)]
BY_HAND = """
    begin;
    create temp table wide (account text, {columns}) on commit drop;
    \\copy wide from '{path}' csv header
    delete from staged where location = 'Texas' and category = 'Actual';
    insert into staged
    select 'Texas', 'Actual', period, account, amount
    from wide, lateral (values {cells}) cell (period, amount) where amount is not null;
    delete from ledger where location = 'Texas' and category = 'Actual';
    insert into ledger
    select location, category, period, account, sum(amount) from staged
    where location = 'Texas' and category = 'Actual' group by 1, 2, 3, 4;
    commit;
"""


@contextlib.contextmanager
def served(server):
    with server.database() as db:
        site = Site(db)
        db.execute(TABLE)
        site.runner = site.start_runner()
        site.run(site.importer(if_missing="success"))
        yield site


def write(site, name, folder, lines):
    path = site.put(name, "", folder)
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    os.utime(path, (0, 0))
    return path


def people(site, count, bad=0, amount="-1"):
    def lines():
        yield "id,name,city,joined,amount"
        for n in range(count):
            value = amount if bad and n % (count // bad) == 777 else f"{n % 9973}.25"
            yield f'{n},Customer {n},"Austin, TX",2024-{n % 12 + 1:02}-{n % 28 + 1:02},{value}'

    return write(site, "people.csv", "in", lines())


def year(site, count, location="Texas"):
    """Writes a wide file, and returns it with its total."""

    def lines():
        yield ",".join(["account", *MONTHS])
        for n in range(count):
            yield f"{n:07}," + ",".join(f"{n % 9973 + m}.25" for m in range(12))

    path = write(site, f"a_{location}_Actual_Jan-2004_Dec-2004_RR.txt", site.inbox, lines())
    return path, Decimal(sum(12 * (n % 9973) + 69 for n in range(count)))


def timed_run(site, path):
    site.db.superuser().execute("checkpoint")
    run = site.db.wait_for_end(site.db.submit(path), timeout=900)
    assert run.result != "error", run.message
    return site.db.value(
        "select extract(epoch from finished_at - due_at)::float8 from batchwork.task_log where run_id = %s",
        run.run_id,
    )


def timed_psql(site, script):
    site.db.superuser().execute("checkpoint")
    began = time.perf_counter()
    command = [DEBIAN_BIN / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", site.db.url]
    subprocess.run(command, input=script, text=True, check=True)
    return time.perf_counter() - began


def best(measure, server, *args):
    def once():
        with served(server) as site:
            return measure(site, *args)

    return min(once() for _ in range(REPEATS))


def copy_people(site, count):
    seconds = timed_psql(site, f"\\copy t from '{people(site, count)}' csv header")
    assert site.db.value("select count(*) from t") == count
    return seconds


def import_people(site, count, bad=0, amount="-1"):
    people(site, count, bad, amount)
    seconds = timed_run(site, site.importer("continue"))
    assert site.db.value("select count(*) from t") == count - bad
    assert site.db.value("select count(*) from batchwork.rejected_records") == bad
    return seconds


def year_by_hand(site, count):
    path, total = year(site, count)
    site.db.execute("create table staged (like ledger)")
    columns = ", ".join(f"m{n} numeric" for n in range(12))
    cells = ", ".join(f"(date '{month}-01', m{n})" for n, month in enumerate(MONTHS))
    seconds = timed_psql(site, BY_HAND.format(path=path, columns=columns, cells=cells))
    assert site.db.value("select sum(amount) from ledger") == total
    return seconds


def load_year(site, count, location="Texas"):
    _, total = year(site, count, location)
    seconds = timed_run(site, site.open_batch())
    for table in ("ledger", "batchwork.staged_data"):
        query = f"select sum(amount) from {table} where location = %s"
        assert site.db.value(query, location) == total
    return seconds


def small_files(site, count, mode):
    content = "account,Jan-2004,Feb-2004,Mar-2004\n" + "".join(f"{n},1,2,3\n" for n in range(20))
    for n in range(count):
        site.put(f"{n}_L{n % 250}_Actual_Jan-2004_Mar-2004_AA.txt", content)
    seconds = timed_run(site, site.open_batch(execution_mode=mode))
    assert site.db.value("select sum(amount) from ledger") == 120 * count
    return seconds


def peak_memory(server, load, count):
    """The most megabytes that the worker ever held."""
    with served(server) as site:
        load(site, count)
        status = Path(f"/proc/{site.runner.family()[-1].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def compare(label, seconds, yardstick):
    print(f"{label:<46}{seconds:6.2f} s {seconds / yardstick:6.2f} x", flush=True)


def bench_import(server, count=1_000_000):
    yardstick = best(copy_people, server, count)
    compare(f"\\copy of {count:,} rows", yardstick, yardstick)
    compare("import", best(import_people, server, count), yardstick)
    compare("import, 10 unreadable rows", best(import_people, server, count, 10, "x"), yardstick)
    compare("import, 10 rows that break a CHECK", best(import_people, server, count, 10), yardstick)


def bench_open_batch(server, count=100_000):
    yardstick = best(year_by_hand, server, count)
    compare(f"\\copy and SQL, {count:,} rows by 12 periods", yardstick, yardstick)
    compare("open batch", best(load_year, server, count), yardstick)


def bench_small(server, count=1000):
    for mode in ("serial", "parallel"):
        rate = count / best(small_files, server, count, mode)
        print(f"{count:,} small files, {mode}: {rate:.0f} a second", flush=True)


def bench_pile(server, count=2000):
    with served(server) as site:
        times = [load_year(site, count, f"L{n}") for n in range(100)]
    compare(f"{count:,} rows by 12, among the first locations", min(times[:5]), min(times[:5]))
    compare("the same beside 95 other locations", min(times[-5:]), min(times[:5]))


def bench_memory(server):
    for load, count in ((import_people, 1_000_000), (load_year, 100_000)):
        for size in (count, 10 * count):
            print(
                f"{load.__name__}, {size:,} rows: {peak_memory(server, load, size):.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    with bench() as server:
        for name in sys.argv[1:] or ["import", "open_batch", "small", "pile", "memory"]:
            globals()[f"bench_{name}"](server)
