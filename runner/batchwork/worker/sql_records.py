"""Records whose body is SQL."""

import psycopg

from batchwork.errors import BatchworkError
from batchwork.protocol import Move, Notes
from batchwork.session.attempt import Attempt
from batchwork.session.connection import BEGIN_OWN
from batchwork.worker.batches import Records
from batchwork.worker.sql_steps import send_statements


class SqlRecords(Records):
    def advance(self, first: str, move: Move) -> Move:
        run = self.sql.run_spans(move["state"], self.settings)
        return self.ask(f"{first}; {run}")


class TestRecords(SqlRecords):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.begin = "savepoint batchwork_chunk"
        self.check = self.sql.CHECK_DEFERRED
        self.commit = "release batchwork_chunk"

    def roll_back(self) -> None:
        self.session.send("rollback to batchwork_chunk")


class OutsideRecords(Records):
    """A body that commits by itself runs between two transactions, one record at a time."""

    is_chunked = False
    is_repeatable = False

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.begin = BEGIN_OWN

    def advance(self, first: str, move: Move) -> Move:
        session, claim = self.session, self.attempt.work.claim.id
        move = self.ask(f"{first}; {self.sql.take_chunk(move['state'])}")
        if move["move"] != "run":
            return move
        position, failure = move["position"], Notes()
        record = session.value(self.sql.read_records(claim, position, 1, typed=False))
        session.send("commit")
        try:
            send_statements(session, self.batch["columns"], record)
        except psycopg.Error as error:
            failure = self.attempt.error_notes(error)
            session.rollback()
        reset = self.sql.end_record(self.settings)
        after = self.sql.after_span(move["state"], int(not failure), 0, position, failure)
        move = self.ask(f"{BEGIN_OWN}; {reset}; {after}")
        if move["move"] == "rollback":
            # Not even a conflict is tried again, since part of the record may have committed.
            raise BatchworkError(f"record {position}: {failure['message']}")
        return move
