"""Worker processes, from the outside."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

from batchwork.forking.child import Child, Parent
from batchwork.kinds import Kind
from batchwork.settings import RunnerSettings
from batchwork.worker.loop import Worker
from batchwork.worker.progress import Progress

CANNOT_IMPORT = 78


class WorkerProcess(Child):
    def __init__(
        self,
        settings: RunnerSettings,
        kinds: Mapping[str, Kind],
        runner_id: int,
        number: int,
        wakeup_pipe: int,
        parent: Parent,
    ) -> None:
        self.number = number
        self.progress = Progress(wakeup_pipe)
        self._settings = settings
        self._kinds = kinds
        self._runner_id = runner_id
        super().__init__(parent)

    def main(self) -> None:
        settings = self._settings
        # Only here, so that nothing that a module opens is shared between processes.
        self._import_handlers()
        Worker(
            settings.conninfo,
            self._runner_id,
            self.number,
            settings.resources,
            self._kinds,
            self.progress,
        ).serve()

    def _import_handlers(self) -> None:
        if self._settings.modules:
            sys.path.append(str(Path.cwd()))
        for module in self._settings.modules:
            try:
                if module.endswith(".py"):
                    runpy.run_path(module, run_name=Path(module).stem)
                else:
                    importlib.import_module(module)
            except (Exception, SystemExit) as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                place = (
                    f" ({where.filename}, line {where.lineno})" if where.name == "<module>" else ""
                )
                self.die(
                    CANNOT_IMPORT, f"cannot import {module}: {type(error).__name__}: {error}{place}"
                )
