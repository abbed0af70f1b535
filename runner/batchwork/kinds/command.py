"""Runs a program, with no shell."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Iterable, Iterator

import psutil

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside
from batchwork.forking.process_tree import descendants_of, send
from batchwork.placeholders import as_text, fill
from batchwork.resources import Resources
from batchwork.task import Task
from batchwork.transcript import Transcript

# Any other variable of the runner's could be a credential.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
SECONDS_TO_TIDY_UP = 0.4


def available(resources: Resources) -> bool:
    return resources.allow_commands


def offers(resources: Resources) -> Iterable[str]:
    return resources.secrets


def execute(task: Task) -> None:
    output = Transcript(task.resources)
    try:
        code = _run(task, output)
    finally:
        task.set_output(output.text())
    if code in task.options["success_codes"]:
        return
    how = f"exited with code {code}" if code >= 0 else f"was killed: {signal.strsignal(-code)}"
    message = ": ".join(filter(None, [f"{task.options['argv'][0]} {how}", output.last_line()]))
    if code not in task.options["warning_codes"]:
        raise BatchworkError(message)
    task.warn(message)


def _run(task: Task, output: Transcript) -> int:
    argv, folder = task.options["argv"], task.resources.files
    if directory := task.options["directory"]:
        folder = inside(folder, directory) if folder else directory
    with _ending_new_processes():
        try:
            # It stays in the worker's session, which is killed if the runner dies.
            program = subprocess.Popen(
                argv,
                cwd=folder,
                env=_environment(task),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except (OSError, ValueError) as error:
            raise BatchworkError(f"cannot start {argv[0]}: {error}") from None
        assert program.stdout
        pipe = program.stdout.fileno()
        # The pipe's end is not the program's: a child in the background may hold it open.
        while program.poll() is None:
            if select.select([pipe], [], [], 0.05)[0]:
                if not (data := os.read(pipe, 2**16)):
                    break
                output.add(data)
        code = program.wait()
    with program.stdout:
        if select.select([pipe], [], [], 0)[0]:
            output.add(os.read(pipe, 2**20))
    return code


def _environment(task: Task) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **_parameters(task),
        **{name: fill(task, value) for name, value in task.options["env"].items()},
        "BATCHWORK_RUN_ID": str(task.run_id),
        "BATCHWORK_KEY": task.key,
    }


def _parameters(task: Task) -> dict[str, str]:
    variables = {}
    for name, value in task.params.items():
        if (variable := f"BATCHWORK_PARAM_{name.upper()}") in variables:
            raise BatchworkError(f"two parameters, which differ only in case, would be {variable}")
        variables[variable] = value
    return {name: as_text(value) for name, value in variables.items() if value is not None}


@contextlib.contextmanager
def _ending_new_processes() -> Iterator[None]:
    """Ends what was started meanwhile, even if it has left the process group or lost its parent."""
    worker = os.getpid()
    before = descendants_of(worker)
    try:
        yield
    finally:
        if left := descendants_of(worker) - before:
            send(signal.SIGTERM, left)
            psutil.wait_procs(left, SECONDS_TO_TIDY_UP)
            send(signal.SIGKILL, (left | descendants_of(worker)) - before)
