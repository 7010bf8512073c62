"""`hs.attach`, and the value that it returns. The file goes to the storage, and only its hash to the journal."""

import asyncio
import hashlib
import io
import mimetypes
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import IO, BinaryIO, Protocol, cast

from holdshort.runs.conf import tuning
from holdshort.runs.errors import Conflict, Invalid, TooLarge
from holdshort.runs.sdk import context
from holdshort.runs.sdk.outcomes import UsageError
from holdshort.runs.values.attachments import EDITED, Reference, is_reference, reference
from holdshort.runs.values.text import quote

Data = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes] | IO[str] | Iterable[bytes | str]

CHUNK = 2**20
_MAX_NAME, _MAX_PER_STEP = 255, 1000
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}", re.ASCII)
_BY_SUFFIX = {".diff": "text/x-diff", ".patch": "text/x-diff", ".log": "text/plain", ".md": "text/markdown"}


class Store(Protocol):
    def save(self, run_id: str, file: IO[bytes], name: str, media_type: str, size: int, sha256: str) -> Reference: ...
    def open(self, attachment: Reference) -> IO[bytes]: ...


store: Store | None = None
"""Is set when Django is ready. It is process-wide because an `Attachment` may be opened on any thread."""


@dataclass(frozen=True)
class Attachment:
    """A file that a step has attached. It is a value like any other: return it, pass it on, or keep it in memory."""

    id: str
    name: str
    media_type: str
    size: int
    sha256: str

    def __post_init__(self) -> None:
        self._reference()

    def open(self) -> BinaryIO:
        """Returns the file for reading. Raises an error if it is missing, or its bytes are not those of `sha256`."""
        if isinstance(here := context.place.get(), context.StepContext | None):
            attachment = self._reference()
            if not (here and here.recall) and (loose := Path(_outside_runs().name, self.id)).exists():
                return loose.open("rb")
            if store:
                return cast(BinaryIO, store.open(attachment))
            raise Conflict(f"The attachment {quote(self.name)} is in Holdshort's storage. Use Client.download.")
        raise UsageError("An attachment was opened in the workflow's body. Pass it to a step, and open it there.")

    def _reference(self) -> Reference:
        if is_reference(fields := asdict(self)):
            return fields
        raise Invalid(EDITED)


Attachment.__module__ = "holdshort"  # the name that journals store, which must not depend on where the class is defined


class _Attach:
    def __call__(self, name: str, data: Data, media_type: str | None = None) -> Attachment:
        """Stores bytes, text, the file at a `Path`, an open file, or an iterable's pieces, and returns the attachment.

        Without `media_type`, the name's extension decides how the console shows it.
        """
        if context.engine():
            raise UsageError("hs.attach was called in the workflow's body. Call it inside a step, and return it.")
        here, name = context.inside(), _checked_name(name)
        media_type = _media_type(name, media_type, is_text=isinstance(data, str))
        if here and len(here.attachments) >= _MAX_PER_STEP:
            raise TooLarge(f"A step may attach {_MAX_PER_STEP:,} files at most. Attach an archive, or use more steps.")
        with tempfile.SpooledTemporaryFile(CHUNK) as file:
            size, sha256 = copy(_pieces(data), file, limit=tuning().max_attachment_bytes)
            if here and here.recall and store:
                made = store.save(here.recall.history.run, file, name, media_type, size, sha256)
                here.attachments[made["id"]] = made
            else:  # a step that a unit test calls as a plain function
                made = reference("0" * 12, name, media_type, size, sha256)
                with Path(_outside_runs().name, made["id"]).open("wb") as kept:
                    shutil.copyfileobj(file, kept)
        return Attachment(**made)

    async def aio(self, name: str, data: Data, media_type: str | None = None) -> Attachment:
        """Does the same on a thread, so that a large file does not block the event loop of `async def` steps."""
        if context.engine():
            return self(name, data, media_type)  # which refuses
        return await asyncio.to_thread(self, name, data, media_type)


attach = _Attach()


def copy(pieces: Iterable[bytes], file: IO[bytes], *, limit: int) -> tuple[int, str]:
    """Writes the pieces to the file and rewinds it. Returns their size and SHA-256."""
    size, digest = 0, hashlib.sha256()
    for piece in pieces:
        if (size := size + len(piece)) > limit:
            raise TooLarge(f"An attachment may be {limit:,} bytes at most (HOLDSHORT_MAX_ATTACHMENT_BYTES).")
        digest.update(piece)
        file.write(piece)
    file.seek(0)
    return size, digest.hexdigest()


def _pieces(data: Data) -> Iterator[bytes]:
    with ExitStack() as opened:
        if isinstance(data, os.PathLike):
            data = opened.enter_context(open(data, "rb"))
        elif isinstance(data, io.BytesIO | io.StringIO):
            data = data.getvalue()  # its position is at the end if it was just written, as by `savefig`
        if isinstance(data, bytes | bytearray | memoryview | str):
            data = [cast(bytes | str, data)]
        elif read := getattr(data, "read", None):
            data = iter(lambda: read(CHUNK) or b"", b"")
        elif isinstance(data, dict) or not isinstance(data, Iterable):
            raise _not_a_file(data)
        for piece in data:
            if not isinstance(piece, bytes | bytearray | memoryview | str):
                raise _not_a_file(piece)
            yield piece.encode(errors="backslashreplace") if isinstance(piece, str) else bytes(piece)


def _not_a_file(data: object) -> Invalid:
    kinds = "bytes, text, a Path, an open file, or pieces of bytes or text"
    return Invalid(f"must be {kinds}, not {type(data).__name__}.", field="data")


def _checked_name(name: object) -> str:
    base = re.split(r"[/\\]", os.fspath(name))[-1].strip() if isinstance(name, str | os.PathLike) else ""
    if base in ("", ".", "..") or len(base) > _MAX_NAME or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", base):
        wanted = f"a file's name of up to {_MAX_NAME} characters on one line, such as invoice.pdf"
        raise Invalid(f"must be {wanted}, not {quote(name)}.", field="name")
    return base


def _media_type(name: str, given: object, *, is_text: bool) -> str:
    if given is None:
        suffix = Path(name).suffix.lower()
        found, compressed = mimetypes.guess_type(f"file{suffix}", strict=False)
        guessed = _BY_SUFFIX.get(suffix) or (found if not compressed else None)
        return guessed or ("text/plain" if is_text else "application/octet-stream")
    if isinstance(given, str) and _MEDIA_TYPE.fullmatch(bare := given.partition(";")[0].strip().lower()):
        return bare
    raise Invalid(f"must be a media type such as image/png, not {quote(given)}.", field="media_type")


@cache
def _outside_runs() -> tempfile.TemporaryDirectory[str]:
    """Returns the folder for files that are attached outside any run. It is deleted when the process ends."""
    return tempfile.TemporaryDirectory(prefix="holdshort-attachments-")
