"""Keeps attached files in Django's storage, checks them against their hashes, and deletes those of pruned runs."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import connections
from django.db.models import Exists, OuterRef
from django.utils.crypto import salted_hmac

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict, TooLarge
from holdshort.runs.models import JournalEntry, Run, StoredFile
from holdshort.runs.sdk.attachments import CHUNK, copy
from holdshort.runs.sdk.outcomes import UsageError
from holdshort.runs.values import loads
from holdshort.runs.values.attachments import Reference, ids_in, is_reference, reference
from holdshort.runs.values.text import quote

_SHARED = "Check that all servers and workers have the same storage, or restore the file from a backup."


class Damaged(Conflict):
    """An attachment's file is missing, or is not the one that was attached."""


class AttachmentStore:
    """Saves and opens attachments for steps, on any thread."""

    def save(self, run_id: str, file: IO[bytes], name: str, media_type: str, size: int, sha256: str) -> Reference:
        """Stores a file. Equal ones in a tree or chain get one id, so that a retry proposes equal arguments."""
        if connections[runs_app().project_database].in_atomic_block:
            raise UsageError("hs.attach was called inside transaction.atomic(), whose rollback would lose it.")
        run = backend.for_step(lambda: Run.objects.only("root", "chain", "team").get(id=run_id))
        salt = salted_hmac(__name__, run.chain or run.root, algorithm="sha256").hexdigest()[:12]
        made = reference(salt, name, media_type, size, sha256)
        with suppress(Damaged), self.open(made):
            return made
        path = _write(made["id"], file)
        row = StoredFile(**made, path=path, run=run.id, team=run.team, at=clock.now())
        backend.for_step(
            lambda: StoredFile.objects.bulk_create(
                [row], update_conflicts=True, unique_fields=["id"], update_fields=["path"]
            )
        )
        return made

    def open(self, attachment: Reference) -> IO[bytes]:
        row = backend.for_step(lambda: StoredFile.objects.filter(id=attachment["id"]).first())
        if row is None:
            raise Damaged(f"The attachment {quote(attachment['name'])} is not in this installation.")
        return checked_copy(attachment, row.path)


def checked_copy(attachment: Reference, path: str) -> IO[bytes]:
    """Returns a temporary copy of a file whose hash is right. The stored file could change while it is being read."""
    named = f"The attachment {quote(attachment['name'])}"
    with ExitStack() as on_error:
        file, found = on_error.enter_context(tempfile.SpooledTemporaryFile(CHUNK)), None
        try:
            with _storage().open(path) as stored, suppress(TooLarge):
                found = copy(iter(lambda: stored.read(CHUNK), b""), file, limit=attachment["size"])
        except FileNotFoundError:
            raise Damaged(f"{named} is missing from the storage. {_SHARED}") from None
        except OSError as error:
            raise Damaged(f"{named} cannot be read: {error.strerror or type(error).__name__}. {_SHARED}") from None
        if found != (attachment["size"], attachment["sha256"]) or not is_reference(attachment):
            raise Damaged(f"{named} has been changed since it was attached. Restore the file from a backup.")
        on_error.pop_all()
        return file


def find_damage() -> tuple[str, str] | None:
    """Reads every attachment. Returns the run of the first that is missing or changed, and what is wrong with it."""
    recorded = {each["id"]: run for run, payload in _mentions() for each in loads(payload).get("attachments", ())}
    for row in list(StoredFile.objects.order_by("id")):
        recorded.pop(row.id, None)
        try:
            checked_copy(row.reference(), row.path).close()
        except Damaged as error:
            if StoredFile.objects.filter(id=row.id, path=row.path).exists():  # or else it was pruned meanwhile
                return row.run, str(error).replace(quote(row.name), row.id, 1)  # the name may be sensitive
    for id, run in recorded.items():
        if Run.objects.filter(id=run).exists():
            return run, f"The attachment {id} is missing from the table of attachments."
    return None


def delete_unused() -> int:
    """Deletes the files of pruned runs, but for those that a remaining entry refers to. Returns how many."""
    orphans = StoredFile.objects.filter(~Exists(Run.objects.filter(id=OuterRef("run"))))
    unused = dict(orphans.values_list("id", "path"))
    for _, payload in _mentions() if unused else ():
        for id in ids_in(payload):
            unused.pop(id, None)
    for id, path in unused.items():
        StoredFile.objects.filter(id=id).delete()  # first, since a row without its file would fail verification
        _storage().delete(path)
    return len(unused)


def _mentions() -> Iterator[tuple[str, str]]:
    """Yields the journal and payload of each entry that may refer to an attachment."""
    return JournalEntry.objects.filter(payload__contains='"att_').values_list("run", "payload").iterator(100)


def _storage() -> Storage:
    """Returns the storage named `holdshort`, or else a private folder. The default one may be served to anybody."""
    if "holdshort" in settings.STORAGES:
        return storages["holdshort"]
    return FileSystemStorage(settings.HOLDSHORT_HOME / "attachments", None, 0o600, 0o700)


def _write(id: str, file: IO[bytes]) -> str:
    """Saves the file, and returns its name in the storage. It is on the disk before an entry refers to it."""
    path = (storage := _storage()).save(id, File(file))
    if isinstance(storage, FileSystemStorage):
        for written in (storage.path(path), storage.location):
            descriptor = os.open(written, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    return path
