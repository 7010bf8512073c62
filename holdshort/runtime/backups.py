"""Backs up an embedded database and its attachments into one file while it is in use, and restores such a backup."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

from holdshort.runs.sdk.attachments import CHUNK
from holdshort.runtime.config import Config, SetupError

RESTORED = "Restored from a backup. Check what this run has done since, then resume it."


def back_up(config: Config, file: Path) -> list[str]:
    """Writes a consistent copy, which appears whole or not at all. Returns the ids of the attachments that it lacks."""
    if os.path.exists(file):  # unlike `Path.exists`, this does not raise for a name that is too long
        raise SetupError(f"{file} exists already. Choose another name.")
    with _copying(config.sqlite_file, file) as copy:
        return _pack_attachments(copy, config.attachments_folder)


def restore(config: Config, file: Path) -> Path | None:
    """Replaces the database, before Django opens it. Returns where the old one was moved to, if there was one.

    Other commands then refuse the database until `pause_restored_runs` has been called.
    """
    require_intact(file)
    config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    current, kept = config.sqlite_file, None
    incoming = config.home / "restoring.sqlite3"
    incoming.unlink(missing_ok=True)
    if current.exists():
        require_unused(current)
    with _copying(file, incoming) as copy:
        _unpack_attachments(copy, config.attachments_folder)
    config.restore_marker.touch(mode=0o600)
    if current.exists():
        kept = config.home / f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.sqlite3"
        for suffix in ("-wal", "-shm", ""):
            if (part := Path(f"{current}{suffix}")).exists():
                part.rename(f"{kept}{suffix}")
    incoming.rename(current)
    return kept


def pause_restored_runs(config: Config, file: Path) -> int:
    """Pauses every unfinished run and schedule of a restored database, since the backup lacks what they did later."""
    # Django is set up only once the database is in place.
    from holdshort.approvals.audit import seals
    from holdshort.approvals.schedules import operations as schedules
    from holdshort.runs.enums import ENDED, SYSTEM
    from holdshort.runs.models import Run
    from holdshort.runs.operations import pause

    paused = pause.pause_all(Run.objects.exclude(status__in=ENDED), reason=RESTORED)
    schedules.pause_all(reason="Restored from a backup, which lacks the runs that it started later.")
    config.restore_marker.unlink()
    seals.reseal(reason=f"Restored from the backup {file.name}.", actor=SYSTEM)
    return paused


def _pack_attachments(copy: sqlite3.Connection, folder: Path | None) -> list[str]:
    if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs_storedfile'").fetchone():
        return []  # the database has yet to be migrated
    copy.execute("CREATE TABLE backup_files (path TEXT, place INTEGER, piece BLOB, PRIMARY KEY (path, place))")
    lacking = []
    for id, path in copy.execute("SELECT id, path FROM runs_storedfile").fetchall():
        if not (folder and (folder / path).is_file()):
            lacking.append(id)
            continue
        with (folder / path).open("rb") as file:
            pieces = enumerate(chain([b""], iter(partial(file.read, CHUNK), b"")))  # an empty file has a row too
            copy.executemany("INSERT INTO backup_files VALUES (?, ?, ?)", ((path, *each) for each in pieces))
    return lacking


def _unpack_attachments(copy: sqlite3.Connection, folder: Path | None) -> None:
    if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'backup_files'").fetchone():
        return
    for (path,) in copy.execute("SELECT DISTINCT path FROM backup_files").fetchall():
        if folder is None:
            raise SetupError("The backup has attachments, which are restored into a folder. Unset HOLDSHORT_STORAGE.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            for (piece,) in copy.execute("SELECT piece FROM backup_files WHERE path = ? ORDER BY place", [path]):
                draft.write(piece)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(folder / Path(path).name)
    copy.executescript("DROP TABLE backup_files; VACUUM")


@contextmanager
def _copying(source: Path, target: Path) -> Iterator[sqlite3.Connection]:
    """Yields a copy of a database to change, which then becomes `target`."""
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder) / "draft"
            with closing(sqlite3.connect(source, timeout=20)) as database:
                database.execute("VACUUM INTO ?", [str(draft)])
            draft.chmod(0o600)
            with closing(sqlite3.connect(draft)) as copy, copy:
                yield copy
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"{target} cannot be written: {getattr(error, 'strerror', None) or error}.") from None


def require_intact(file: Path) -> None:
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("SELECT 1 FROM runs_entry LIMIT 1")
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise SetupError(f"{file} is not a sound backup of Holdshort ({verdict}). Nothing was changed.")


def require_unused(file: Path) -> None:
    """Raises `SetupError` if another process has this SQLite database open."""
    try:
        with closing(sqlite3.connect(file, timeout=1, isolation_level=None)) as database:
            database.execute("PRAGMA locking_mode=EXCLUSIVE")
            database.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):  # other errors mean damage, which the restore repairs
            raise SetupError(f"{file} is in use. Stop `holdshort serve` first. Nothing was changed.") from None
