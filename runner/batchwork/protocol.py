"""All that a runner says to the engine. sql/90_worker_api is the other side."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypedDict, cast

from batchwork.admin import AdminConnection
from batchwork.database import storable
from batchwork.jsontext import loads, to_json

STALE = "BW007"
# INFO messages: whether the notices since the last one belong to records that were kept, and
# which step of a claim the server's loop has come to.
KEPT, ROLLED_BACK, NEXT_STEP = b"BW100", b"BW101", b"BW103"

Notes = dict[str, Any]  # by the names of attempt_log's columns


class Batch(TypedDict):
    columns: str
    is_atomic: bool
    state: str


class Move(TypedDict):
    """What to do next with a batch's records: see batch_state in sql/30_engine/78_record_policy.sql."""

    state: str
    move: Literal["run", "commit", "next", "rollback", "fail", "leave"]
    position: int
    count: int
    done: int
    is_guarded: bool
    savepoints: int  # how many more its transaction may have
    checks: bool
    may_collide: bool
    conflicts: int
    makes_way: bool
    failure: Notes | None  # the step's, or that of the first reject to commit


class Params(TypedDict):
    """A handler's declared parameters, and whether it also sees others."""

    types: dict[str, str]
    columns: str
    sees_all: bool


# run_id, step_no, what enter_step takes, and params as JSON
Input = tuple[int, int, str, str]


@dataclass(slots=True)
class Segment:
    """Steps `first` to `last` of a claim, counted from 1. The ids are those of the first."""

    first: int
    last: int
    run_id: int
    step_no: int
    executor: Literal["program", "handler", "outside", "kind", "test", "sql"]
    name: str
    settings: list[str]
    time_zone: str
    prelude: str  # statements to send first in each transaction
    program: str
    params: Params
    batch: Batch | None


@dataclass(slots=True)
class Claim:
    id: int
    owner: int
    size: int
    window: float  # the seconds in which its steps may begin
    segments: list[Segment]
    inputs: list[Input]  # for handlers


@dataclass(slots=True)
class Login:
    """The worker must open a session as this role before it can claim."""

    login: str
    owner: int


class Orphan(TypedDict):
    pid: int
    started: str
    role: str


class Heartbeat(TypedDict):
    lease: float
    digest: str


class Recovery(TypedDict):
    revoked: list[int]
    orphans: list[Orphan]
    recovering: bool


class _Calls:
    def __init__(self, admin: AdminConnection) -> None:
        self.admin = admin

    def _call(self, function: str, *args: Any, as_admin: bool = False) -> Any:
        placeholders = ", ".join(["current_user"] * as_admin + ["%s"] * len(args))
        query = f"select batchwork_private.{function}({placeholders})"
        values = [storable(self.admin.db, arg) if isinstance(arg, str) else arg for arg in args]
        return self.admin.db.execute(query, values).fetchall()[0][0]


class RunnerCalls(_Calls):
    """A supervisor's calls. They count only on the connection that registered."""

    id: int | None = None

    def register(
        self, name: str, queues: Sequence[str], interval: timedelta | None, known_id: int | None
    ) -> bool:
        """False if the runner that was known by this id has been given up."""
        self.id = self._call("register_runner", name, [*queues], interval, known_id, as_admin=True)
        return self.id is not None

    def heartbeat(self) -> Heartbeat:
        return cast(Heartbeat, self._own("heartbeat"))

    def recover(self) -> Recovery:
        return cast(Recovery, self._own("recover"))

    def tick(self) -> float:
        """Returns the seconds until the next."""
        return float(self._own("tick"))

    def split_claim(self, claim: int, current: int) -> None:
        self._own("split_slow_claim", claim, current)

    def report_exit(self, worker_no: int, reason: str, records: tuple[int, int]) -> bool:
        """False if it must be reported again. `records` are a first position and a count."""
        return bool(self._own("report_exit", worker_no, reason, *records))

    def prune(self) -> bool:
        """True if there is more."""
        return bool(self._own("prune"))

    def coming_owners(self) -> dict[str, int]:
        return dict(self._own("coming_owners"))

    def report_login(self, owner: int, failure: str | None) -> None:
        self._own("report_login", owner, failure)

    def offer_routes(self, routes: list[str]) -> None:
        self._own("offer_routes", routes)

    def is_drained(self, workers: int) -> bool:
        return bool(self._own("is_drained", workers) and not self._own("has_messages"))

    def left_waiting(self) -> list[str]:
        return list(self._own("left_waiting"))

    def report_trouble(self, reason: str) -> None:
        self._own("report_trouble", reason)

    def revoke(self) -> None:
        self._own("revoke_runner")

    def retire(self) -> bool:
        """False while some of its work has not been given back."""
        return bool(self._own("retire_runner"))

    def _own(self, function: str, *args: Any) -> Any:
        return self._call(function, self.id, *args, as_admin=True)


class SenderCalls(_Calls):
    def __init__(self, admin: AdminConnection, runner_id: int) -> None:
        super().__init__(admin)
        self._runner_id = runner_id

    def take_message(self, routes: list[str]) -> dict[str, Any]:
        """Empty if there is none."""
        return self._call("take_message", self._runner_id, routes, as_admin=True) or {}

    def attachments(self, message: int) -> list[tuple[str, bytes, str | None]]:
        """Each file's name and content, or why it is left out."""
        query = "select * from batchwork_private.attachments_of(current_user, %s)"
        return self.admin.db.execute(query, [message], binary=True).fetchall()

    def complete_message(
        self,
        message: int,
        had_files: bool,
        problem: str | None,
        stage: str | None,
        code: int | None,
        status: str | None,
    ) -> str | None:
        """If the message is to go again at once without its files, the reason to give in it."""
        args = self._runner_id, message, had_files, problem, stage, code, status
        return cast(str | None, self._call("complete_message", *args, as_admin=True))


class WorkerCalls(_Calls):
    """A worker's calls on its admin connection, where no rollback of a job takes them back."""

    def __init__(
        self,
        admin: AdminConnection,
        runner_id: int,
        number: int,
        kinds: list[str],
        handlers: list[str],
    ) -> None:
        super().__init__(admin)
        self.id: int = self._call(
            "register_worker", runner_id, number, kinds, handlers, as_admin=True
        )

    def claim(
        self, last: int | None, done: int, share: float, wanted: bool
    ) -> Claim | Login | float:
        """Completes the last claim. Returns the next, or how many seconds to wait for work."""
        query = "select batchwork_private.claim(%s::int, %s::bigint, %s::int, %s, %s)::text"
        cursor = self.admin.db.execute(query, [self.id, last, done, share, wanted], prepare=True)
        answer = loads(cursor.fetchall()[0][0])
        if "wait" in answer:
            return float(answer["wait"])
        if "login" in answer:
            return Login(**answer)
        answer["window"] = float(answer["window"])
        return Claim(**answer | {"segments": [Segment(**part) for part in answer["segments"]]})

    def report(self, claim: int, index: int, notes: Notes, *, failed: bool) -> None:
        self._call("report_step", self.id, claim, index, failed, to_json(notes))

    def report_progress(
        self, claim: int, done: int | None, total: int | None, uncommitted: int | None
    ) -> None:
        self._call("report_progress", self.id, claim, done, total, uncommitted)

    def keep_batch(self, claim: int, *, has_collided: bool) -> str:
        """One of leave, alone and shared."""
        return str(self._call("keep_batch", self.id, claim, has_collided))

    def is_colliding(self, claim: int) -> bool:
        return bool(self._call("is_colliding", self.id, claim))

    def advance_test(
        self, claim: int, outcome: str | None, notes: Notes, *, failed: bool
    ) -> Segment | None:
        answer = self._call("advance_test", self.id, claim, failed, outcome, to_json(notes))
        return Segment(**answer) if answer else None

    def step_key(self, run_id: int, step_no: int) -> str:
        return str(self._call("step_key", self.id, run_id, step_no))

    def open_session(self, owner: int, pid: int, started: str) -> None:
        self._call("open_session", self.id, owner, pid, started)

    def close_session(self, pid: int) -> None:
        self._call("close_session", self.id, pid)

    def report_login_failure(self, owner: int, reason: str) -> None:
        self._call("report_login_failure", self.id, owner, reason)


class OwnerStatements:
    """A worker's statements in an owner's session. They are text, so that one round trip can carry
    several: whole numbers are written out, and all else goes through psycopg's `quote`."""

    DESCRIBE_STEP = "select batchwork_private.describe_step()"
    READ_OUTCOME = "select pg_catalog.current_setting('batchwork.outcome')"
    # A cursor WITH HOLD is read to its end at COMMIT, so this one makes COMMIT fail.
    FORBID_COMMIT = (
        "declare batchwork_guard cursor with hold for select batchwork_private.refuse_commit()"
    )
    ALLOW_COMMIT = "close batchwork_guard"
    # Before the fence, after which no timeout or cancel could stop a deferred trigger.
    RUN_DEFERRED = "set constraints all immediate"
    CHECK_DEFERRED = "call batchwork_private.check_deferred()"

    def __init__(self, quote: Callable[[str | None], str]) -> None:
        self._quote = quote

    def text_array(self, values: Sequence[str]) -> str:
        return f"array[{', '.join(map(self._quote, values))}]::text[]"

    def enter_segment(self, claim: int, first: int, last: int, ms: int, settings: str) -> str:
        return f"select batchwork_private.enter_segment({claim}, {first}, {last}, {ms}, {settings})"

    def enter_next_step(self, entry: str, settings: str) -> str:
        return f"call batchwork_private.enter_next_step({self._quote(entry)}, {settings})"

    def cast_params(self, claim: int, first: int, last: int, columns: str) -> str:
        """A row for each step. `columns` is SQL that the engine has composed."""
        return (
            f"select param.* from pg_catalog.unnest(batchwork_private.claimed_steps({claim}, {first},"
            f" {last})) step, pg_catalog.jsonb_to_record(step.params) param ({columns})"
        )

    def reset_session(self) -> str:
        return "select batchwork_private.reset_session()"

    def run(self, program: str) -> str:
        return f"do {self._quote(program)}"

    def record_result(
        self, claim: int, index: int, rows: int | None, details: Notes, notes: Notes
    ) -> str:
        return (
            f"{self.RUN_DEFERRED}; select batchwork_private.record_result({claim}, {index},"
            f" {'null' if rows is None else rows}, {self._json(details)}, {self._json(notes)}, true)"
        )

    def record_outcome(self, claim: int, index: int, notes: Notes) -> str:
        return f"select batchwork_private.record_outcome({claim}, {index}, {self._json(notes)})"

    def hold_claim(self, claim: int) -> str:
        return f"{self.RUN_DEFERRED}; select batchwork_private.hold_claim({claim})"

    def store_rejects(self, rejects: Sequence[Notes]) -> str:
        return f"select batchwork_private.store_rejects({self._json(rejects)})"

    def statements_to_send(self, columns: str | None, record: str | None) -> str:
        """Its value is a JSON array."""
        arguments = f"{self._quote(columns)}, {self._quote(record)}"
        return f"select pg_catalog.to_json(batchwork_private.statements_to_send({arguments}))"

    def prepare_records(self, columns: str, settings: str, *, is_atomic: bool) -> str:
        """Its value has the `settings` of the calls below, and the statements that `end` a record."""
        arguments = f"{self._quote(columns)}, {settings}, {is_atomic}"
        return f"select batchwork_private.prepare_records({arguments})"

    def end_record(self, settings: str) -> str:
        return f"call batchwork_private.end_record({self._quote(settings)})"

    def read_records(self, claim: int, first: int, count: int, *, typed: bool) -> str:
        """A row for each record: its columns, or else its text."""
        return (
            f"select {'item.*' if typed else 'item'} from pg_catalog.unnest(batchwork_private"
            f".read_records({claim}, {first}, {count}){'::pg_temp.batchwork_item[]' * typed}) item"
        )

    def complete_records(self, state: str, warning: str | None) -> str:
        return f"select batchwork_private.complete_records({self._quote(state)}, {self._quote(warning)})"

    def test_batch_outcome(self, total: int) -> str:
        return f"select batchwork_private.test_batch_outcome({total})"

    # The value of each of these is a Move.

    def update_state(self, state: str, is_chunked: bool | None, is_shared: bool | None) -> str:
        return self._move("update_state", state, json.dumps(is_chunked), json.dumps(is_shared))

    def take_chunk(self, state: str) -> str:
        return self._move("take_for_worker", state)

    def run_spans(self, state: str, settings: str) -> str:
        return self._move("run_spans", state, self._quote(settings))

    def after_span(
        self, state: str, kept: int, savepoints: int, failed_at: int | None, failure: Notes
    ) -> str:
        position = json.dumps(failed_at)
        return self._move(
            "after_span", state, f"{kept}, {savepoints}", position, self._json(failure)
        )

    def after_rollback(self, state: str, failed_at: int | None, failure: Notes) -> str:
        """Without `failed_at`, it goes by how far a SQL body has come."""
        position = failed_at or f"batchwork_private.failed_position({self._quote(state)})"
        return self._move("after_rollback", state, str(position), self._json(failure))

    def _move(self, function: str, state: str, *arguments: str) -> str:
        call = f"batchwork_private.{function}({', '.join([self._quote(state), *arguments])})"
        return f"select batchwork_private.describe_move({call})"

    def _json(self, value: object) -> str:
        return self._quote(to_json(value)) if value else "null"
