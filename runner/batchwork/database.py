"""Finding the database and connecting to it."""

import functools
import os
import re
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from batchwork import passwords
from batchwork.errors import BatchworkError, describe

Connection = psycopg.Connection[Any]
AnyConnection = TypeVar("AnyConnection", bound=Connection)

CONNECT_TIMEOUT_SECONDS = 5
# The variables by which libpq picks a server or a database. The user is the default database.
LIBPQ_CHOICES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")


def named(url: str | None) -> str | None:
    """The database that the user chose, if any. An empty string leaves the choice to libpq."""
    if url := url or os.environ.get("BATCHWORK_DB"):
        url = re.sub(r"^postgresql\+\w+://", "postgresql://", url.strip())  # SQLAlchemy's spelling
        _parse(url)
        return url
    return "" if any(map(os.environ.get, LIBPQ_CHOICES)) else None


def locate(url: str | None, *, create: bool = False) -> str:
    """The connection string: `url`, else BATCHWORK_DB, else PG*, else the embedded database's."""
    if (conninfo := named(url)) is not None:
        return conninfo
    from batchwork import embedded

    return embedded.start(create=create)


def connect(conninfo: str, *, autocommit: bool = True) -> Connection:
    """Prepares no statements, which a pooler in transaction mode would mix up."""
    db = connect_with(psycopg.Connection, conninfo, autocommit=autocommit)
    db.prepare_threshold = None
    return db


def connect_with(
    connection_class: type[AnyConnection], conninfo: str, *, autocommit: bool = True
) -> AnyConnection:
    settings: dict[str, Any] = {"client_encoding": "utf8"}
    given = _parse(conninfo)
    if "connect_timeout" not in given and "PGCONNECT_TIMEOUT" not in os.environ:
        settings["connect_timeout"] = CONNECT_TIMEOUT_SECONDS
    hosts = given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST", "")
    if "," in hosts and not given.get(
        "target_session_attrs", os.environ.get("PGTARGETSESSIONATTRS")
    ):
        settings["target_session_attrs"] = "primary"
    if not given.get("password") and (password := passwords.from_command(given.get("user"))):
        settings["password"] = password
    try:
        db = connection_class.connect(conninfo, autocommit=autocommit, **settings)
    except psycopg.errors.ConnectionTimeout as error:
        host = hosts or "the server"
        raise BatchworkError(
            f"cannot connect to the database: no answer from {host} ({describe(error)})"
        ) from error
    except psycopg.Error as error:
        raise BatchworkError(f"cannot connect to the database: {describe(error)}") from error
    if db.info.parameter_status("standard_conforming_strings") == "off":
        role = db.info.user
        db.close()
        raise BatchworkError(
            f'standard_conforming_strings is off for role "{role}", and Batchwork needs it on'
        )
    return db


def storable(db: Connection, text: str) -> str:
    """With `?` for each character that the database cannot hold."""
    encoding = _codec(db.pgconn.parameter_status(b"server_encoding") or b"UTF8")
    return text.replace("\0", "?").encode(encoding, "replace").decode(encoding)


@functools.cache
def _codec(server_encoding: bytes) -> str:
    name = server_encoding.decode().replace("WIN", "cp").replace("KOI8", "koi8_")
    return {"SQL_ASCII": "utf8", "EUC_TW": "ascii"}.get(name, name)


def _parse(conninfo: str) -> dict[str, str]:
    """libpq quotes what it cannot parse, so its words are kept only where no password can be."""
    try:
        settings = {key: str(value) for key, value in conninfo_to_dict(conninfo).items()}
    except (psycopg.Error, UnicodeError) as error:
        reason = describe(error)
    else:
        # An unescaped @ or / in a URL's password spills the rest of it into the host or the port.
        if re.match(r"[^/@][^/]*@|@.*@", settings.get("host", "")):
            reason = "its host has an @ in it"
        elif not re.fullmatch(r"[\d, ]*", settings.get("port", "")):
            reason = "its port is not a number"
        else:
            return settings
    if '"' in reason and re.search(r"@|pass|pwd|:.*:", conninfo, re.IGNORECASE):
        reason = "it cannot be parsed"
    raise BatchworkError(
        f"the database's address is not valid: {reason} (write "
        "postgresql://USER:PASSWORD@HOST:PORT/NAME, percent-encoding special characters, "
        "or libpq's key=value pairs)"
    )
