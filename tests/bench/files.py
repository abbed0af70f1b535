"""Imports and open batches beside psql's \\copy. Every result is verified.

PYTHONPATH=tests python -m bench.files [import] [open_batch] [mapped] [xlsx] [small] [pile] [memory]
"""

import contextlib
import os
import subprocess
import sys
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

from bench.workloads import bench
from support.files import Site, workbook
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
MAPPED_BY_HAND = """
    begin;
    create temp table journal (account text, amount numeric, line serial) on commit drop;
    \\copy journal (account, amount) from '{path}' csv
    create temp table codes on commit drop as
    with ranges as materialized (
        select split_part(source, '..', 1)::int as low, split_part(source, '..', 2)::int as high, target
        from batchwork.member_mappings where source like '%..%'
    )
    select account, coalesce(target, (select target from ranges where account::int between low and high)) as target
    from (select distinct account from journal) used left join batchwork.member_mappings on source = account;
    insert into staged
    select 'Texas', 'Actual', '2004-01-01', target, amount, account, line from journal join codes using (account);
    insert into ledger select location, category, period, account, sum(amount) from staged group by 1, 2, 3, 4;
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


def people(site, count, bad=0, amount="-1", *, is_german=False):
    def lines():
        yield "id,name,city,joined,amount".replace(",", ";" if is_german else ",")
        for n in range(count):
            value = amount if bad and n % (count // bad) == 777 else f"{n % 9973}.25"
            month, day = f"{n % 12 + 1:02}", f"{n % 28 + 1:02}"
            if is_german:
                yield f"{n};Customer {n};Austin, TX;{day}.{month}.2024;{value.replace('.', ',')}"
            else:
                yield f'{n},Customer {n},"Austin, TX",2024-{month}-{day},{value}'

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


def import_german(site, count):
    people(site, count, is_german=True)
    seconds = timed_run(site, site.importer())
    assert site.db.value("select sum(amount) from t") == sum(n % 9973 + 0.25 for n in range(count))
    return seconds


def import_workbook(site, content, count):
    site.put("people.xlsx", content, "in")
    seconds = timed_run(site, site.importer())
    assert site.db.value("select sum(amount) from t") == sum(n % 9973 + 0.25 for n in range(count))
    return seconds


def journal(site, count):
    """5,000 accounts, which 900 values and 100 ranges map. Returns the file and its total."""
    site.db.execute("""
        insert into batchwork.member_mappings (target_application, dimension, source, target)
        select 'fin', 'account', n::text, 'G' || n % 300 from generate_series(10000, 10899) n
        union all
        select 'fin', 'account', n || '..' || n + 49, 'R' || n from generate_series(10000, 14999, 50) n
    """)
    lines = (f"{10000 + n * 7 % 5000},{n % 9973}.25" for n in range(count))
    path = write(site, "a_Texas_Actual_Jan-2004_Jan-2004_RR.txt", site.inbox, lines)
    return path, sum(n % 9973 + 0.25 for n in range(count))


def map_by_hand(site, count):
    path, total = journal(site, count)
    site.db.execute("create table staged (like ledger, source text, line int)")
    seconds = timed_psql(site, MAPPED_BY_HAND.format(path=path))
    assert site.db.value("select sum(amount) from ledger") == total
    return seconds


def load_journal(site, count):
    _, total = journal(site, count)
    seconds = timed_run(site, site.open_batch())
    assert site.db.value("select sum(amount) from ledger") == total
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
    seconds = timed_run(site, site.open_batch(execution_mode=mode, allow_repeats=True))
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
    compare(
        "import, decimal commas and German dates", best(import_german, server, count), yardstick
    )
    compare("import, 10 unreadable rows", best(import_people, server, count, 10, "x"), yardstick)
    compare("import, 10 rows that break a CHECK", best(import_people, server, count, 10), yardstick)


def bench_open_batch(server, count=100_000):
    yardstick = best(year_by_hand, server, count)
    compare(f"\\copy and SQL, {count:,} rows by 12 periods", yardstick, yardstick)
    compare("open batch", best(load_year, server, count), yardstick)


def bench_mapped(server, count=1_000_000):
    yardstick = best(map_by_hand, server, count)
    compare(f"\\copy and SQL, {count:,} rows, 1,000 mappings", yardstick, yardstick)
    compare("open batch", best(load_journal, server, count), yardstick)


def bench_xlsx(server, count=100_000):
    rows = (
        [n, f"Customer {n}", "Austin, TX", date(2024, n % 12 + 1, n % 28 + 1), n % 9973 + 0.25]
        for n in range(count)
    )
    content = workbook(["id", "name", "city", "joined", "amount"], *rows)
    print(
        f"xlsx: {count / best(import_workbook, server, content, count):,.0f} rows a second",
        flush=True,
    )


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
    for load, count in ((import_people, 500_000), (import_german, 500_000), (load_year, 50_000)):
        for size in (count, 10 * count):
            print(
                f"{load.__name__}, {size:,} rows: {peak_memory(server, load, size):.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    with bench() as server:
        for name in sys.argv[1:] or [
            "import",
            "open_batch",
            "mapped",
            "xlsx",
            "small",
            "pile",
            "memory",
        ]:
            globals()[f"bench_{name}"](server)
