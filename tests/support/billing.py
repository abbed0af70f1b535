"""Tables and bodies that many tests share."""

from support.database import wait_for

FAIL_ON_2_AND_3 = "insert into marks values (item.id); select 1 / (item.id not in (2, 3))::int"


def series(count):
    return f"select id from generate_series(1, {count}) id"


def make_marks(db):
    """A table with no key, so that work done twice shows as two rows."""
    db.execute("""
        create table marks (
            id bigint, note text, pid int default pg_backend_pid(),
            at timestamptz default clock_timestamp(), seq bigint generated always as identity);
        grant all on marks to public
    """)


def marks(db):
    return db.column("select id from marks order by id")


def notes(db):
    return db.column("select note from marks order by seq")


def note(text):
    return f"insert into marks (note) values ({text})"


def rejected(db, run_id):
    query = "select position from batchwork.rejected_records where run_id = %s order by 1"
    return db.column(query, run_id)


class Gate:
    """Holds up every body that contains `Gate.PASS` until it is opened."""

    PASS = "select pg_advisory_xact_lock_shared(7)"

    def __init__(self, db):
        self._db = db
        self._keeper = db.session()
        self._keeper.execute("select pg_advisory_lock(7)")

    def waiting(self):
        return self._db.column("""
            select pid from pg_locks where locktype = 'advisory' and objid = 7 and not granted
                and database = (select oid from pg_database where datname = current_database())
        """)

    def wait_for(self, count=1):
        """The pids of the backends at the gate, once there are this many."""
        return wait_for(lambda: len(pids := self.waiting()) == count and pids)

    def open(self):
        self._keeper.execute("select pg_advisory_unlock(7)")
