"""Private PostgreSQL and Redis servers on free loopback ports."""

import atexit
import fcntl
import os
import pwd
import random
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from psycopg.sql import SQL, Composed, Identifier

from tests.support.processes import Process
from tests.support.programs import find_pgbouncer, find_postgres, find_redis
from tests.support.waits import until

HOST = "127.0.0.1"
# Below the ephemeral ports of Linux and macOS: no outgoing connection takes one while its server restarts.
PORTS = range(20_000, 32_000)

_reserved: set[int] = set()
_reserving = threading.Lock()


@cache
def _reservations() -> int:
    # Not under TMPDIR, which may differ between suites that share the machine's ports.
    return os.open(f"/tmp/holdshort-test-ports-{os.getuid()}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def free_port() -> int:
    """A port that no other suite or xdist worker is given for as long as this process lives.

    A reservation is a lock on the port's byte of one shared file, so the kernel releases it at exit.
    """
    with _reserving:
        for port in random.SystemRandom().sample(PORTS, 500):
            if port in _reserved:
                continue
            try:
                fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError:
                continue
            _reserved.add(port)
            return port
    raise RuntimeError(f"Found no free port from {PORTS.start} to {PORTS.stop}.")


class Server(ABC):
    """Runs from the start of its `with` block, and leaves nothing behind. Restarts keep the port."""

    def __init__(self, directory: str) -> None:
        self.directory = Path(directory)
        self.port = free_port()
        self.process: Process | None = None
        atexit.register(self.close)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it is ready."""
        if not (self.process and self.process.alive):
            self.process = self._launch()
            self.process.wait_until(self._is_ready, what="accepting connections")

    def close(self) -> None:
        atexit.unregister(self.close)
        try:
            self._halt()
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _end(self, number: int) -> None:
        if self.process:
            self.process.terminate(using=number)

    @abstractmethod
    def _launch(self) -> Process: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    @abstractmethod
    def _halt(self) -> None: ...


class Postgres(Server):
    """As durable as in production: a commit waits for the disk."""

    def __init__(self, max_connections: int = 300) -> None:
        self._programs, self._max_connections = find_postgres(), max_connections
        as_root = os.geteuid() == 0
        parent = Path(tempfile.gettempdir()).resolve()
        if as_root and not all(folder.stat().st_mode & stat.S_IXOTH for folder in (parent, *parent.parents)):
            parent = Path("/tmp")  # root's own TMPDIR is closed to the user that runs the server
        super().__init__(tempfile.mkdtemp(prefix="holdshort-postgres-", dir=parent))
        self._data = self.directory / "data"
        self.max_file_bytes: int | None = None  # from its next start on: as good as a full disk
        locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        self._options: dict[str, Any] = {"cwd": self.directory, "env": environment | {"LC_ALL": locale}}
        if as_root:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{database}"

    def create_database(self, template: str | None = None) -> str:
        name = f"holdshort_{uuid.uuid4().hex[:12]}"
        statement = SQL("CREATE DATABASE {} TEMPLATE {}")
        self._execute(statement.format(Identifier(name), Identifier(template or "template0")))
        return name

    def drop_database(self, name: str) -> None:
        self._execute(SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(Identifier(name)))

    def stop(self) -> None:
        """Shut down cleanly, disconnecting any clients."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """Stop at once with no checkpoint, so that the next `start` recovers from the write-ahead log."""
        self._end(signal.SIGQUIT)

    @contextmanager
    def standby(self, port: int, *, synchronous: bool, wait: Callable[[float], None]) -> Iterator["Postgres"]:
        """Yields a copy that follows this server, which it reaches at `port`. If `synchronous`, commits wait."""
        standby = Postgres(self._max_connections)
        source = ["-h", HOST, "-p", str(self.port), "-U", "postgres", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        copying = subprocess.Popen([self._programs / "pg_basebackup", "-D", standby._data, *source], **standby._options)
        while copying.poll() is None:
            wait(0.05)
        assert copying.returncode == 0
        (standby._data / "standby.signal").touch()
        (standby._data / "postgresql.auto.conf").write_text(
            f"primary_conninfo = 'host={HOST} port={port} user=postgres'"
        )
        with standby:
            if synchronous:
                self._execute(SQL("ALTER SYSTEM SET synchronous_standby_names = '*'"))
                self._execute(SQL("SELECT pg_reload_conf()"))
            following = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = {}"
            until(lambda: self._execute(SQL(following).format("sync" if synchronous else "async")), timeout=60)
            yield standby

    def fail_over_to(self, standby: "Postgres") -> None:
        """Promotes the standby, and swaps the two: this object is then the new primary, at the standby's port."""
        standby._execute(SQL("SELECT pg_promote()"))
        self.__dict__, standby.__dict__ = standby.__dict__, self.__dict__

    def _halt(self) -> None:
        self.crash()

    def _execute(self, statement: Composed | SQL) -> int:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            return connection.execute(statement).rowcount

    def _initialise(self) -> None:
        arguments = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        command = [self._programs / "initdb", "-D", self._data, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, **self._options)
        if result.returncode:
            raise RuntimeError(f"initdb failed:\n{result.stdout}{result.stderr}")

    def _launch(self) -> Process:
        if not self._data.exists():
            self._initialise()
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on",
            "authentication_timeout": 15,  # even a crash waits that long for a client whose first packet was dropped
            "wal_keep_size": "128MB",  # for a standby, between its copy and its start
            "synchronous_commit": "on",
            "max_connections": self._max_connections,
        }
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        limited = (
            ["/bin/sh", "-c", f'ulimit -f {self.max_file_bytes // 512}; exec "$@"', "sh"] if self.max_file_bytes else []
        )
        return Process(
            [*limited, self._programs / "postgres", "-D", self._data, *arguments],
            name="postgres",
            log_file=self.directory / "log",
            orphan_signal="QUIT",  # KILL would leak its shared memory.
            **self._options,
        )

    def _is_ready(self) -> bool:
        return "ready to accept" in self.process.log  # a standby accepts "read-only connections"


class PgBouncer(Server):
    """Pools by transaction, with few sessions and in rotation, so that a client seldom gets the same one twice."""

    def __init__(self, postgres: Postgres) -> None:
        super().__init__(tempfile.mkdtemp(prefix="holdshort-pgbouncer-"))
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 5\nserver_round_robin = 1\n"
        )

    url = Postgres.url

    def _halt(self) -> None:
        self._end(signal.SIGKILL)

    def _launch(self) -> Process:
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        command = [find_pgbouncer(), *user, "pgbouncer.ini"]
        return Process(command, name="pgbouncer", log_file=self.directory / "log", cwd=self.directory)

    def _is_ready(self) -> bool:
        return "process up" in self.process.log


class Redis(Server):
    """Keeps nothing on disk: every restart loses every message."""

    def __init__(self) -> None:
        self._program = find_redis()
        super().__init__(tempfile.mkdtemp(prefix="holdshort-redis-"))
        self.url = f"redis://{HOST}:{self.port}/0"

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def freeze(self) -> None:
        """Keep connections open but answer nothing, until `thaw`."""
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def flush(self) -> None:
        with redis.Redis.from_url(self.url, socket_timeout=10) as client:
            client.flushall()

    def _halt(self) -> None:
        self.kill()

    def _launch(self) -> Process:
        arguments = ["--bind", HOST, "--port", str(self.port), "--save", "", "--appendonly", "no"]
        return Process([self._program, *arguments], name="redis", log_file=self.directory / "log", cwd=self.directory)

    def _is_ready(self) -> bool:
        return "Ready to accept connections" in self.process.log
