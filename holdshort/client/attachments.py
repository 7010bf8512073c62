"""The client's call that downloads an attachment."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from holdshort.client.connection import Connection, path


class AttachmentCalls(Connection):
    def download(self, id: str, to: str | os.PathLike[str] | IO[bytes]) -> None:
        """Writes an attachment to an open file, or to a path. Nothing is written unless all of it arrives."""
        with tempfile.TemporaryFile() as whole:
            with self._streaming("GET", path("attachments", id)) as response:
                whole.writelines(response.iter_bytes())
            whole.seek(0)
            if isinstance(to, str | os.PathLike):
                with Path(to).open("wb") as file:
                    shutil.copyfileobj(whole, file)
            else:
                shutil.copyfileobj(whole, to)
