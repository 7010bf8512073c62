"""Runs `holdshort serve`: the console and the API, and in embedded mode also the workflows."""

import asyncio
import errno
import resource
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import uvicorn
from django.conf import settings

from holdshort.console.asgi import application
from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.journal.store import last_entry
from holdshort.runs.models import JournalEntry
from holdshort.runs.workers import sweeper
from holdshort.runs.workers.rescuer import start_sweeping
from holdshort.runtime import broker, loader, server_jobs, setup
from holdshort.runtime.config import Config, SetupError
from holdshort.runtime.publisher import Publisher
from holdshort.runtime.shutdown import Signals
from holdshort.runtime.worker_service import DEFAULT_CONCURRENCY, WorkerService


class JournalPoller:
    """A job that finds what other processes have appended, since an embedded server has no Redis to tell it."""

    def __init__(self) -> None:
        self._seen = last_entry()

    def __call__(self) -> bool:
        new = list(JournalEntry.objects.filter(id__gt=self._seen).order_by("id").values_list("id", "run")[:5000])
        for journal in {run for _, run in new}:
            runs_app().hooks.changed(journal)
        self._seen = new[-1][0] if new else self._seen
        return len(new) == 5000


class QuickSwitching:
    """Wraps the ASGI application, so that Python switches threads sooner while a request is being answered.

    A request gives up the interpreter lock at each query, and then waits a switch interval for every thread that
    computes. A short interval slows those threads, so it does not stay.
    """

    _SECONDS = 0.0002

    def __init__(self, app: Any) -> None:
        self._app, self._requests, self._usual = app, 0, sys.getswitchinterval()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        self._requests += 1
        sys.setswitchinterval(self._SECONDS)
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests -= 1
            if not self._requests:
                sys.setswitchinterval(self._usual)


def listen(host: str, port: int) -> socket.socket:
    """Binds the port, before anything else starts. Port 0 takes any free port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"Port {port} is in use. Stop what is using it, or choose another with --port.") from None
        raise SetupError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    # Connections inherit it. Without it, a reply's second packet waits 40 ms for the first one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_many_sockets() -> None:
    """Raises the limit on open files, often 1,024 or fewer. Each tab and each waiting agent needs a socket."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):  # macOS refuses more than the second
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))
            return


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return (f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}") + setup.console_path()


def serve(
    config: Config,
    listener: socket.socket,
    apps: Sequence[str] = (),
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    max_async_runs: int | None = None,
    reload: bool = False,
    ready: Callable[[], None] = lambda: None,
) -> bool:
    """Serves until a signal, or until the process must restart, and returns whether it must.

    `ready` is called once runs can be started, just before requests are answered.
    """
    if apps and not config.embedded:
        raise SetupError("In a cluster the server runs no workflows. Give --app to `holdshort worker` instead.")
    # Links in notifications need an address, even if HOLDSHORT_URL is not set.
    settings.HOLDSHORT_URL = config.url or address(listener)
    _allow_many_sockets()
    workflows, signals = loader.load(() if reload else apps), Signals()
    service = reloader = None
    if reload:
        from holdshort.runtime.reloader import Reloader  # only then is watchfiles loaded

        reloader = Reloader(apps, concurrency=concurrency, max_async_runs=max_async_runs).start()
    elif workflows and (apps or not config.in_project):  # a project's views import workflows, only to start them
        service = WorkerService(config, apps, workflows, concurrency=concurrency, max_async_runs=max_async_runs).start()
    sender = None if config.embedded else broker.Sender(config.redis_url).start()
    if config.embedded:
        sweeper.Loop("tail", [JournalPoller()], interval=0.5).start()
    start_sweeping()
    server_jobs.start()
    ready()
    backend.disconnect()

    app = QuickSwitching(application) if service else application
    options = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, server_header=False)
    options.timeout_graceful_shutdown, options.ws_max_size = 2, 2**16
    options.ws_per_message_deflate = False  # updates are small, and each tab would compress its own copy
    server = uvicorn.Server(options)

    async def run() -> None:
        publishing = asyncio.create_task(Publisher().run())
        try:
            await server.serve([listener])
        finally:
            publishing.cancel()
            if not server.should_exit:
                signals.stop.set()

    web = threading.Thread(target=lambda: asyncio.run(run()), name="holdshort-web", daemon=True)
    web.start()
    signals.wait(service.worker.needs_restart if service else None)
    server.should_exit = signals.stop.is_set()  # before a restart, the console answers until the runs are handed back
    if running := service or reloader:
        running.stop(signals.force)
    server.should_exit = True
    web.join(timeout=3)
    if sender:
        sender.drain()
    return not signals.stop.is_set()
