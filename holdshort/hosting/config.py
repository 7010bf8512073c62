"""Which of the two set-ups this is, as the environment tells."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from holdshort.hosting.oidc import Oidc
from holdshort.runs.refusals import Refusal
from holdshort.runs.tuning import tuning


class SetupError(Refusal):
    """This process cannot start as it is set up."""


@dataclass(frozen=True, kw_only=True)
class Config:
    home: Path
    database_url: str = ""
    redis_url: str = ""
    secret_key: str = ""
    seal_key: str = ""  # the path of its file
    oidc: Oidc | None = None
    url: str = ""  # the console's public address, with no slash at its end

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        def read(name: str) -> str:
            return environment.get(f"HOLDSHORT_{name}", "").strip()

        config = cls(
            home=Path(read("HOME") or ".holdshort").expanduser().absolute(),
            database_url=_url("DATABASE_URL", read("DATABASE_URL"), "postgresql", "postgres"),
            redis_url=_url("REDIS_URL", read("REDIS_URL"), "redis", "rediss"),
            oidc=Oidc.read(read),
            secret_key=read("SECRET_KEY"),
            seal_key=read("SEAL_KEY_FILE"),
            url=_url("URL", read("URL"), "https", "http").rstrip("/"),
        )
        if bool(config.database_url) != bool(config.redis_url):
            given, missing = ("DATABASE", "REDIS") if config.database_url else ("REDIS", "DATABASE")
            raise SetupError(
                f"HOLDSHORT_{given}_URL is set, but HOLDSHORT_{missing}_URL is not. "
                "Set both for a cluster, or neither to run embedded on SQLite."
            )
        if not config.embedded and not config.secret_key:
            raise SetupError(
                "A cluster needs HOLDSHORT_SECRET_KEY, the same in every process. "
                "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(50))'"
            )
        tuning()  # refuses a bad limit now, rather than in the middle of a run
        return config

    @property
    def embedded(self) -> bool:
        return not self.database_url

    @property
    def sqlite_file(self) -> Path:
        return self.home / "holdshort.sqlite3"

    @property
    def seal_key_file(self) -> Path:
        return Path(self.seal_key).expanduser().absolute() if self.seal_key else self.home / "seal-key.pem"

    def make_home(self) -> None:
        """An embedded set-up's folder and files are private to the user."""
        if self.embedded:
            try:
                self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Closing any descriptor of a SQLite file drops the process's locks on it, so don't reopen it.
                if not self.sqlite_file.exists():
                    self.sqlite_file.touch(mode=0o600)
                self.key()
            except OSError as error:
                raise SetupError(f"HOLDSHORT_HOME is {self.home}, which cannot be used: {error.strerror}.") from None

    def key(self) -> str:
        file = self.home / "secret-key"
        if not self.secret_key and not file.exists():
            with tempfile.NamedTemporaryFile("w", dir=self.home) as draft:
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                try:
                    os.link(draft.name, file)  # whole or not at all, and the first of two processes wins
                except FileExistsError:
                    return file.read_text()
        return self.secret_key or file.read_text()


def _url(name: str, text: str, *schemes: str) -> str:
    try:
        parts = urlsplit(text)
        fits = parts.scheme in schemes and parts.port != 0 and (name != "URL" or bool(parts.hostname))
    except ValueError:
        fits = False
    if text and not fits:  # the text itself may hold a password
        raise SetupError(f"HOLDSHORT_{name} must be a URL such as {schemes[0]}://HOST:PORT. Check it.")
    return text
