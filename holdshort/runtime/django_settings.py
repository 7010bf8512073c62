"""Builds Django's settings from a `Config`."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.conf import global_settings
from psycopg_pool import ConnectionPool

from holdshort.console.settings import APPS, WEB
from holdshort.runs.conf import tuning
from holdshort.runs.db import pool as pooling
from holdshort.runtime import database_url
from holdshort.runtime.config import Config

# A pool that keeps reconnecting backs off for minutes, so these give up after a second. A server's tries again at the
# next request, and a worker's at once.
_POOL = {"connection_class": pooling.Connection, "timeout": 5, "reconnect_timeout": 1}
_SERVER_POOL = _POOL | {"min_size": 2, "max_size": 24}
_WORKER_POOL = _POOL | {"min_size": pooling.MIN_SIZE, "max_size": 16, "reconnect_failed": ConnectionPool.check}
_NOT_COPIED = ("pool", "isolation_level", "server_side_binding")


def build(config: Config, *, serving: str | None = None, worker: bool = False) -> dict[str, Any]:
    """Returns the settings. `serving` is the address to listen on, if this process is a server."""
    public, secure = urlsplit(config.url), config.url.startswith("https:")
    hosts = ["localhost", "127.0.0.1", "[::1]", *filter(None, (public.hostname, serving))]
    return {
        **WEB,
        **own_settings(config),
        "SECRET_KEY": config.key(),
        "INSTALLED_APPS": [
            "django.contrib.auth",
            "django.contrib.contenttypes",
            "holdshort.runs",
            "holdshort.approvals",
            *APPS,
        ],
        "AUTH_USER_MODEL": "approvals.User",
        "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField",
        "DATABASES": {
            "default": sqlite(config.sqlite_file)
            if config.embedded
            else postgres(config.database_url, pool=_WORKER_POOL if worker else _SERVER_POOL if serving else None)
        },
        "CHANNEL_LAYERS": {"default": _channel_layer(config)},
        "STORAGES": global_settings.STORAGES | ({"holdshort": config.storage} if config.storage else {}),
        "TIME_ZONE": "UTC",
        "USE_I18N": False,
        "LOGGING_CONFIG": None,
        "ALLOWED_HOSTS": [f"[{host}]" if ":" in host and "[" not in host else host for host in hosts],
        "CSRF_TRUSTED_ORIGINS": [f"{public.scheme}://{public.netloc}"] if config.url else [],
        "SESSION_COOKIE_SECURE": secure,
        "CSRF_COOKIE_SECURE": secure,
        # The TLS proxy sets X-Forwarded-Proto, which uvicorn trusts from the hosts in FORWARDED_ALLOW_IPS.
        "SECURE_HSTS_SECONDS": 365 * 24 * 3600 if secure else 0,
        # The proxy redirects to HTTPS. HSTS for subdomains, and preloading, are for the domain's owner to choose.
        "SILENCED_SYSTEM_CHECKS": ["security.W005", "security.W008", "security.W021"],
        "DATA_UPLOAD_MAX_MEMORY_SIZE": tuning().max_request_bytes,
    }


def own_settings(config: Config) -> dict[str, Any]:
    """Returns the settings that only Holdshort reads, which it also adds to those of another project."""
    return {
        "HOLDSHORT_URL": config.url,
        "HOLDSHORT_REDIS_URL": config.redis_url,
        "HOLDSHORT_OIDC": config.oidc,
        "HOLDSHORT_HOME": config.home,
        "HOLDSHORT_SEAL_KEY_FILE": config.seal_key_file,
        "HOLDSHORT_CHANNEL_LAYER": _channel_layer(config),
    }


def for_engine(database: dict[str, Any], *, worker: bool) -> dict[str, Any]:
    """Returns a copy of one of a project's databases, with the engine's own pool and time-outs."""
    theirs = {name: value for name, value in database["OPTIONS"].items() if name not in _NOT_COPIED}
    copy = database | {"ATOMIC_REQUESTS": False, "OPTIONS": theirs}
    if "sqlite" in database["ENGINE"] or "spatialite" in database["ENGINE"]:
        return copy | {"OPTIONS": theirs | {"transaction_mode": "IMMEDIATE", "timeout": 20}}
    return _tuned(copy, _WORKER_POOL if worker else _SERVER_POOL)


def sqlite(file: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(file),
        "OPTIONS": {
            # A deferred transaction that reads and then writes fails at once if there is another writer.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
        },
    }


def postgres(url: str, *, pool: dict[str, Any] | None = None) -> dict[str, Any]:
    """Returns a database's settings. `runs/db/pool.py` reads the keys that Django does not know."""
    return _tuned(database_url.parse(url), pool)


def _tuned(database: dict[str, Any], pool: dict[str, Any] | None) -> dict[str, Any]:
    # A worker repeats a query that met a dead connection, so only a server pays for a check before each use.
    database.update(CONN_MAX_AGE=0 if pool else None, CONN_HEALTH_CHECKS=pool is _SERVER_POOL)
    given = database["OPTIONS"]
    session = {
        # A process that freezes inside a transaction must not keep its locks for longer than its lease.
        "idle_in_transaction_session_timeout": f"{max(tuning().lease_seconds, 5) * 1000:.0f}",
        # JIT compilation takes longer than any of our queries, and a search's estimated cost would trigger it.
        "jit": "off",
    }
    database["SESSION"] = {name: value for name, value in session.items() if f"{name}=" not in given.get("options", "")}
    database["POOLER_PREPARE_THRESHOLD"] = given.get("prepare_threshold")
    database["OPTIONS"] = {
        "application_name": "holdshort",
        "connect_timeout": 5,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "keepalives_count": 3,
        "tcp_user_timeout": 25_000,  # keepalives are not sent while a query is unacknowledged
        "prepare_threshold": 5,
        **given,
    }
    if pool:
        database["OPTIONS"]["pool"] = pool
    return database


def _channel_layer(config: Config) -> dict[str, Any]:
    if config.embedded:
        return {"BACKEND": "channels.layers.InMemoryChannelLayer"}
    from holdshort.runs.workers.redis_address import RedisAddress  # only a cluster imports the driver

    host = RedisAddress.parse(config.redis_url).channel_layer_host(socket_connect_timeout=2)
    return {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [host], "prefix": "holdshort"},
    }
