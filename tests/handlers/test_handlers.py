import pytest

import batchwork
from support.billing import marks, note, notes, series

IMPORT = ("--import", "support.handlers")


@pytest.fixture
def actor(marked):
    marked.define("act", "act", kind="python")
    return marked


def test_a_handler_gets_typed_parameters_and_items(marked):
    marked.define(
        "p", "show", kind="python", items="select 1.50 as amount, date '2027-01-01' as day"
    )
    marked.define("q", "show", kind="python")
    for path in "pq":
        marked.insert(
            "process_parameters", path=path, name="rate", type="numeric", default_value="0.1"
        )
    marked.complete("p", *IMPORT)
    marked.complete("q", *IMPORT)
    assert notes(marked) == [
        "({'rate': Decimal('0.1')}, {'amount': Decimal('1.50'), 'day': datetime.date(2027, 1, 1)})",
        "({'rate': Decimal('0.1')}, None)",
    ]


def test_a_handler_is_called_once_per_record_whatever_fails(marked, tmp_path):
    calls = tmp_path / "calls"
    marked.define("p", "mark", kind="python", items=series(200), transaction_mode="continue")
    marked.complete("p", *IMPORT, calls=str(calls), bad=[5, 150])
    assert calls.read_text().split() == [str(n) for n in range(1, 201)]


@pytest.mark.parametrize(
    ("deed", "result", "message"),
    [
        ("warn", "warning", "careful"),
        ("fail", "error", "ValueError: no?good"),
        ("exit", "error", "SystemExit: 3"),
        ("commit", "error", "Batchwork ends this transaction"),
        ("swallow", "error", "transaction aborted"),
    ],
)
def test_how_a_handler_ends_is_its_result(actor, deed, result, message):
    run = actor.complete("act", *IMPORT, do=deed)
    assert (run.result, marks(actor)) == (result, [])
    assert message in run.message


def test_the_key_is_the_same_on_every_attempt_and_the_traceback_is_kept(actor, tmp_path):
    calls = tmp_path / "calls"
    actor.execute("update batchwork.processes set retries = 1, retry_wait = '0'")
    actor.submit("act", do="fail", calls=str(calls))
    actor.complete("act", *IMPORT, do="fail", calls=str(calls))
    lines = calls.read_text().splitlines()
    assert (len(lines), len({line.split()[1] for line in lines})) == (4, 2)
    assert all(
        "handlers.py" in text
        for text in actor.column("select traceback from batchwork.attempt_log")
    )


@pytest.mark.parametrize("deed", ["crash", "vanish"])
def test_a_crash_takes_down_nothing_else(actor, tmp_path, deed):
    calls = tmp_path / "calls"
    runs = [actor.submit("act", calls=str(calls), do=deed if n == 30 else None) for n in range(60)]
    actor.drain("--workers", 1, *IMPORT)
    crashed = actor.run(runs.pop(30))
    assert (crashed.result, "lost 4 times" in crashed.message) == ("error", True)
    assert {actor.run(run).result for run in runs} == {"success"}
    called = [int(line.split()[0]) for line in calls.read_text().splitlines()]
    assert sorted(called) == sorted(runs + [crashed.run_id] * 4)


@pytest.mark.parametrize("deed", ["hang", "hold the interpreter"])
def test_a_stuck_handler_is_timed_out(actor, deed):
    actor.execute("update batchwork.processes set timeout = '300 ms'")
    run = actor.complete("act", *IMPORT, do=deed)
    assert (run.result, "timed out" in run.message) == ("error", True)


def test_a_slow_job_in_a_shared_claim_holds_up_no_others_and_can_be_canceled(actor):
    runs = [
        actor.submit("act", do="hold the interpreter" if n == 150 else None) for n in range(300)
    ]
    actor.start_runner("--workers", 2, *IMPORT)
    actor.wait_until("select count(*) = 299 from batchwork.task_log where result = 'success'")
    actor.execute("select batchwork.cancel(%s)", runs[150])
    actor.wait_until("select (workers, busy) = (2, 0) from batchwork.runners")
    assert actor.value("select max(attempts) from batchwork.step_log") == 1


def test_a_handler_leaves_nothing_for_the_next(actor):
    actor.define(
        "look", note("concat(current_setting('work_mem') = '77MB', to_regclass('pg_temp.litter'))")
    )
    runs = [
        actor.submit("act", do="litter"),
        actor.submit("look"),
        actor.submit("act", do="litter"),
    ]
    actor.drain("--workers", 1, *IMPORT)
    assert (notes(actor), {actor.run(run).result for run in runs}) == (["f"], {"success"})


def test_only_a_runner_with_the_handler_claims_its_work(actor):
    run_id = actor.submit("act")
    actor.start_runner("--workers", 1)
    actor.wait_until("""select message like '%handler "act"%' from batchwork.task_log""")
    actor.start_runner("--workers", 1, *IMPORT)
    assert actor.wait_for_end(run_id).result == "success"


def test_a_module_that_cannot_be_imported_stops_the_runner(db):
    result = db.cli("run", "--import", "no_such_module")
    assert result.returncode == 1
    assert "cannot import no_such_module" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_coroutine_is_refused_as_a_handler():
    async def never_awaited(ctx):
        pass

    with pytest.raises(TypeError, match="plain function"):
        batchwork.handler("async")(never_awaited)


def test_a_value_that_python_cannot_hold_rejects_only_its_record(marked):
    items = "select n as id, case n when 2 then date 'infinity' end from generate_series(1, 3) n"
    runs = [
        marked.submit(
            marked.define(mode, "mark", kind="python", items=items, transaction_mode=mode).path
        )
        for mode in ("continue", "rollback")
    ]
    marked.drain(*IMPORT, "--workers", 1)
    assert [marked.run(run).result for run in runs] == ["warning", "error"]
    assert marked.column("select position from batchwork.rejected_records") == [2, 2]
    assert marks(marked) == [1, 3]
