"""Which schema this package carries, and whether a database has that one."""

import hashlib
from pathlib import Path

import psycopg

from batchwork import __version__
from batchwork.database import Connection
from batchwork.errors import BatchworkError

_PACKAGE = Path(__file__).parent
# A wheel carries sql/ and migrations/ inside the package; a checkout has them at its top.
ROOT = _PACKAGE if (_PACKAGE / "sql").is_dir() else _PACKAGE.parents[1]


class WrongSchema(BatchworkError):
    """The database does not hold the schema that this program was written for."""


def logic_files() -> list[Path]:
    return sorted(ROOT.glob("sql/*/*.sql"))


def digest() -> str:
    files = [*sorted(ROOT.glob("migrations/versions/*.py")), *logic_files()]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def refuse_newer(installed_version: str) -> None:
    def parts(version: str) -> list[int]:
        return [int(part) for part in version.split(".")]

    if parts(installed_version) > parts(__version__):
        raise WrongSchema(
            f"the database has the schema of Batchwork {installed_version}, which is newer than "
            f"this program ({__version__}): upgrade the program"
        )


def require_current(db: Connection) -> None:
    try:
        rows = db.execute("select version, digest from batchwork_private.installation").fetchall()
    except psycopg.errors.UndefinedTable:
        rows = []
    if not rows:
        raise WrongSchema(
            f'Batchwork is not installed in database "{db.info.dbname}": run `batchwork install`'
        )
    version, installed_digest = rows[0]
    refuse_newer(version)
    if installed_digest != digest():
        raise WrongSchema(
            f"the database's schema ({version}) is older than this program's ({__version__}) or "
            "from another build: run `batchwork install`"
        )
