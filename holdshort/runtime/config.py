"""Reads the configuration from the environment: embedded or a cluster, and single sign-on."""

import importlib.util
import json
import os
import secrets
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from holdshort.runs.conf import environ, in_project, tuning
from holdshort.runs.errors import Invalid, RequestError


class SetupError(RequestError):
    """The process cannot start with this configuration."""


@dataclass(frozen=True, kw_only=True)
class Oidc:
    """The settings of single sign-on."""

    issuer: str
    client_id: str
    client_secret: str
    roles: dict[str, str]  # by the provider's group
    groups_claim: str
    scopes: str

    @classmethod
    def read(cls, read: Callable[[str], str]) -> Self | None:
        needed = {name: read(f"OIDC_{name}") for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "ROLES")}
        if not any(needed.values()):
            return None
        if missing := [name for name, value in needed.items() if not value]:
            raise Invalid("is needed too, for single sign-on.", field=f"HOLDSHORT_OIDC_{missing[0]}")
        if importlib.util.find_spec("authlib") is None:
            raise Invalid("needs the extra `oidc`. Install Holdshort with it.", field="HOLDSHORT_OIDC_ISSUER")
        pairs = (pair.lower().rpartition("=") for pair in needed["ROLES"].split(",") if pair.strip())
        roles = {group.strip("/ "): role.strip() for group, _, role in pairs}
        if "" in roles or not set(roles.values()) <= {"viewer", "operator", "admin"}:
            example = "staff=viewer,ops=operator,platform=admin"
            raise Invalid(f"must give groups their roles, as in {example}.", field="HOLDSHORT_OIDC_ROLES")
        return cls(
            issuer=needed["ISSUER"].rstrip("/"),
            client_id=needed["CLIENT_ID"],
            client_secret=needed["CLIENT_SECRET"],
            roles=roles,
            groups_claim=read("OIDC_GROUPS_CLAIM") or "groups",
            scopes=read("OIDC_SCOPES") or "openid profile email",
        )


@dataclass(frozen=True, kw_only=True)
class Config:
    home: Path
    database_url: str = ""
    redis_url: str = ""
    secret_key: str = ""
    seal_key: str = ""  # the path of its file
    storage: dict[str, Any] | None = None  # for attachments, as an item of Django's STORAGES
    oidc: Oidc | None = None
    url: str = ""  # the console's public address, with no trailing slash
    in_project: bool = False  # inside another Django project, which has the database and the secret key

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = environ) -> Self:
        def read(name: str) -> str:
            return environment.get(f"HOLDSHORT_{name}", "").strip()

        config = cls(
            home=_path(read("HOME") or ".holdshort", "HOME"),
            database_url=read("DATABASE_URL"),
            redis_url=read("REDIS_URL"),
            oidc=Oidc.read(read),
            secret_key=read("SECRET_KEY"),
            seal_key=str(_path(file, "SEAL_KEY_FILE")) if (file := read("SEAL_KEY_FILE")) else "",
            storage=_storage(read("STORAGE")),
            url=_public_url(read("URL"), may_have_path=in_project()),
            in_project=in_project(),
        )
        if config.database_url:
            from holdshort.runtime import database_url  # imported late, so that only a cluster loads the drivers

            database_url.parse(config.database_url)
        if config.redis_url:
            from holdshort.runs.workers.redis_address import RedisAddress

            RedisAddress.parse(config.redis_url)
        if not config.in_project and bool(config.database_url) != bool(config.redis_url):
            given, missing = ("DATABASE", "REDIS") if config.database_url else ("REDIS", "DATABASE")
            raise SetupError(
                f"HOLDSHORT_{given}_URL is set, but HOLDSHORT_{missing}_URL is not. "
                "Set both for a cluster, or neither to run embedded on SQLite."
            )
        if config.database_url and not config.secret_key:
            raise SetupError(
                "A cluster needs HOLDSHORT_SECRET_KEY, the same in every process. "
                "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(50))'"
            )
        tuning()  # refuses a bad limit now, rather than in the middle of a run
        return config

    @property
    def embedded(self) -> bool:
        """Whether there is no Redis. Stand-alone, the database is then the SQLite file in `home`."""
        return not (self.database_url or self.redis_url)

    @property
    def sqlite_file(self) -> Path:
        return self.home / "holdshort.sqlite3"

    @property
    def restore_marker(self) -> Path:
        """A file that exists from when a restore replaces the database until it has paused the runs."""
        return self.home / "restore-unfinished"

    @property
    def attachments_folder(self) -> Path | None:
        """The folder of attached files, or None if they are in another kind of storage."""
        if self.storage is None:
            return self.home / "attachments"
        is_folder = self.storage["BACKEND"].endswith(".FileSystemStorage")
        return Path(self.storage.get("OPTIONS", {}).get("location", "")) if is_folder else None

    @property
    def seal_key_file(self) -> Path:
        return Path(self.seal_key) if self.seal_key else self.home / "seal-key.pem"

    def make_home(self) -> None:
        """Creates the folder and files of an embedded installation, readable only by this user."""
        if self.embedded and not self.in_project:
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
                with suppress(FileExistsError):
                    os.link(draft.name, file)  # atomic, and the first of two processes wins
        return self.secret_key or file.read_text()


def _path(text: str, name: str) -> Path:
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError:
        user = text.partition("/")[0]
        raise SetupError(f"HOLDSHORT_{name} begins with {user}, whose home is not known. Give a full path.") from None


def _storage(text: str) -> dict[str, Any] | None:
    if not text:
        return None
    if not text.startswith("{") and "://" not in text:
        # Servers and workers may be different users of one group.
        options = {"location": str(_path(text, "STORAGE")), "file_permissions_mode": 0o640}
        return {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": options}
    with suppress(ValueError, KeyError, TypeError, AttributeError, ImportError):
        storage: dict[str, Any] = json.loads(text)
        is_installed = importlib.util.find_spec(storage["BACKEND"].partition(".")[0])
        if is_installed and isinstance(storage.get("OPTIONS", {}), dict):
            return storage
    raise SetupError(  # it must not quote the text, which may hold a key
        'HOLDSHORT_STORAGE must be a folder, or JSON such as {"BACKEND": "storages.backends.s3.S3Storage", '
        '"OPTIONS": {"bucket_name": "evidence"}} whose backend is installed.'
    )


def _public_url(text: str, *, may_have_path: bool) -> str:
    if not text:
        return ""
    try:
        parts = urlsplit(text)
        fits = parts.scheme in ("https", "http") and parts.port != 0 and parts.hostname and "@" not in parts.netloc
    except ValueError:
        fits = False
    if not fits:  # the error must not quote the text, which may hold a password
        raise SetupError("HOLDSHORT_URL must be a URL such as https://HOST:PORT, with no password in it. Check it.")
    origin = f"{parts.scheme}://{parts.netloc}"
    if may_have_path and not (parts.query or parts.fragment):
        return origin + parts.path.rstrip("/")
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise SetupError(
            f"HOLDSHORT_URL has {text[len(origin) :]!r} after its host, but the console cannot be served under a path. "
            "Give it a host name or a port of its own, such as https://holdshort.example.com."
        )
    return origin
