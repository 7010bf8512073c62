"""The event loop of one async workflow's body. It does no I/O and reads no clock, so a replay repeats it exactly.

The loop runs only when the scheduler tells it to, until no callback is left. Its timers are durable sleeps.
"""

import asyncio
import contextvars
import sys
import threading
import weakref
from collections import Counter, OrderedDict, deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, NoReturn, Protocol

from holdshort.runs.engine.guards import BranchGuards
from holdshort.runs.sdk.finalizers import in_finalizer

_MAX_ROUNDS = 100_000  # of callbacks that schedule more callbacks, with no durable call's result in between
_UNWINDING_ROUNDS = 1000
_MAX_HELPER_SECONDS = 30
_NEVER_SECONDS = 100 * 365 * 86400  # a longer timer, such as `sleep(math.inf)`, is not recorded and never fires
_IO_METHODS = """
    add_reader add_signal_handler add_writer connect_read_pipe connect_write_pipe create_connection
    create_datagram_endpoint create_server create_unix_connection create_unix_server getaddrinfo getnameinfo sendfile
    sock_accept sock_connect sock_recv sock_recv_into sock_sendall start_tls subprocess_exec subprocess_shell
""".split()  # noqa: SIM905
_IO_EVENTS = frozenset(
    ("socket.connect", "socket.getaddrinfo", "http.client.send", "subprocess.Popen", "os.system", "holdshort.request")
)
# A RuntimeError, since that is what a finalizer gets on a thread with no loop.
_NOT_FOR_FINALIZERS = "A finalizer cannot use a workflow's event loop, since a replay would not repeat it."
_thread = threading.local()


class Owner(Protocol):
    def start_timer(self, delay: timedelta) -> asyncio.Future[None]: ...

    def refuse(self, what: str, remedy: str) -> NoReturn: ...


class Branch:
    """One task of the body. A durable call is known by its branch's path and its position in that branch."""

    def __init__(self, parent: "Branch | None" = None, path: str = "") -> None:
        self.path, self.calls, self.tasks = path, 0, 0
        self.named: str = path or (parent.named if parent else "")  # the path of the nearest branch with a name
        self.last_step = 0  # the number of the last call whose result it got
        self.is_cleanup: bool = bool(parent and parent.is_cleanup)  # it is part of closing a generator
        self.guards: BranchGuards = BranchGuards(parent.guards if parent else None)
        if parent and not path:
            parent.tasks += 1
            self.path = f"{parent.path}.{parent.tasks}".removeprefix(".")

    def next_key(self) -> str:
        self.calls += 1
        return f"{self.path}#{self.calls}"


class _Future(asyncio.Future[Any]):
    """Hashes by order of creation, so that sets of futures, as `asyncio.wait` returns, keep their order on replay."""

    serial: int

    def __hash__(self) -> int:
        return self.serial


class _Task(asyncio.Task[Any]):
    def __init__(self, coroutine: Any, serial: int, branch: Branch, **options: Any) -> None:
        self.serial, self.branch = serial, branch
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self.serial


class _Timer(asyncio.TimerHandle):
    sleep: asyncio.Future[None] | None = None


@dataclass(slots=True)
class _Generator:
    """An async generator that the body has begun to read."""

    get: Callable[[], AsyncGenerator[Any, Any] | None]  # a weak reference, until its last one has gone
    reader: Branch
    path: str  # of the branch that closes it, which does not depend on when that is


_AbstractLoop: Any = asyncio.AbstractEventLoop  # its stubs demand every method, though only those below are needed


class WorkflowLoop(_AbstractLoop):  # type: ignore[misc]
    def __init__(self, owner: Owner, now: float) -> None:
        _install_hooks()
        self.now = now  # the time of the last result that the body got
        self.root = Branch()
        self.tasks: dict[_Task, None] = {}  # those that are not done, oldest first
        self.helpers: list[threading.Thread] = []  # the threads that the body has started
        self.anyio_calls: set[object] = set()  # its calls of anyio's `to_thread` that are under way
        self._owner, self._serial = owner, 0
        self._names: Counter[str] = Counter()
        self._generators: OrderedDict[int, _Generator] = OrderedDict()  # by id, oldest first
        self._ready: deque[asyncio.Handle] = deque()
        self._called_from_thread = threading.Event()

    @property
    def branch(self) -> Branch:
        """The branch that is running. A plain callback counts as the root's."""
        return getattr(asyncio.current_task(self), "branch", self.root)

    @contextmanager
    def named_branch(self, name: str) -> Iterator[str]:
        """Moves the running task to a branch whose path depends on no task, since a library's tasks may change."""
        task: Any = asyncio.current_task(self)
        outer = task.branch
        task.branch = inner = Branch(outer, self._numbered(f"{outer.named}/{name.replace('#', '')}"))
        try:
            yield inner.path
        finally:
            inner.guards.hand_to_parent()
            task.branch, outer.last_step = outer, inner.last_step or outer.last_step

    def _numbered(self, path: str) -> str:
        self._names[path] += 1
        return f"{path}~{self._names[path]}"

    def run_until_idle(self, *, stop: Callable[[], bool] = bool, rounds: int = _MAX_ROUNDS) -> bool:
        """Runs callbacks until there are none, or `stop()` is true. Returns False if it gave up before then."""
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(self._generator_begun, self._generator_dropped)
        try:
            with running(self):
                for _ in range(rounds):
                    if stop() or not (self._ready or self._wait_for_helper()):
                        return True
                    for _ in range(len(self._ready)):
                        if not (handle := self._ready.popleft()).cancelled():
                            handle._run()
            return False
        finally:
            sys.set_asyncgen_hooks(*hooks)

    def unwind(self) -> None:
        """Cancels all tasks and closes all generators, so that none of the body's code is left to run elsewhere."""
        for _ in range(3):  # a `finally` may wait again
            for task in [*self.tasks]:
                task.cancel()
            self.run_until_idle(rounds=_UNWINDING_ROUNDS)
            while self.close_oldest_generator():
                self.run_until_idle(rounds=_UNWINDING_ROUNDS)
            if not self.tasks:
                return

    def _wait_for_helper(self) -> bool:
        """Waits for a thread to which a library such as anyio has passed work, so that its timing decides nothing."""
        for _ in range(_MAX_HELPER_SECONDS * 100):
            self.helpers = [thread for thread in self.helpers if thread.is_alive()]
            if self._ready or not (self.helpers or self.anyio_calls):
                break
            self._called_from_thread.wait(0.01)
            self._called_from_thread.clear()
        else:
            self.helpers, self.anyio_calls = [], set()  # they are not working for the body, but run in the background
        return bool(self._ready)

    # Async generators

    def close_oldest_generator(self) -> bool:
        """Starts closing the oldest generator that is unfinished, and returns whether there was one."""
        while self._generators:
            key, begun = next(iter(self._generators.items()))
            generator: Any = begun.get()
            if generator and generator.ag_frame:
                self._close_generator(generator)
                return True
            del self._generators[key]
        return False

    def _generator_begun(self, generator: Any) -> None:
        path = self._numbered(f"{self.branch.path}/closing {generator.__name__}")
        self._generators.pop(id(generator), None)  # one that has finished and had the same address
        self._generators[id(generator)] = _Generator(weakref.ref(generator), self.branch, path)

    def _generator_dropped(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Closes a generator that the body has let go. If a replay would not let it go here, keeps it for the end."""
        if begun := self._generators.get(id(generator)):
            if asyncio._get_running_loop() is self and not in_finalizer():
                self._close_generator(generator)
            else:
                begun.get = lambda: generator

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        async def close() -> None:
            await generator.aclose()

        begun = self._generators.pop(id(generator))
        branch = Branch(begun.reader, begun.path)
        branch.is_cleanup = True
        self._start_task(close(), branch)

    # What asyncio calls

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = self.call_soon(callback, *args, context=context)
        self._called_from_thread.set()
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:
        if in_finalizer():
            raise RuntimeError(_NOT_FOR_FINALIZERS)
        timer = _Timer(self.now + delay, callback, args, self, context)
        if delay <= 0:
            self._ready.append(timer)
        elif delay < _NEVER_SECONDS:
            timer.sleep = self._owner.start_timer(timedelta(seconds=round(delay, 3)))
            timer.sleep.add_done_callback(lambda _: self._fire(timer))
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:
        return self.call_later(when - self.now, callback, *args, context=context)

    def _fire(self, timer: _Timer) -> None:
        if not timer.cancelled():
            self.now = max(self.now, timer.when())
            self._ready.append(timer)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if isinstance(handle, _Timer) and handle.sleep:
            handle.sleep.cancel()

    def time(self) -> float:
        return self.now

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        self._serial = future.serial = self._serial + 1
        return future

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        if in_finalizer():
            coro.close()
            raise RuntimeError(_NOT_FOR_FINALIZERS)
        return self._start_task(coro, Branch(self.branch) if self._serial else self.root, name=name, context=context)

    def _start_task(self, coro: Any, branch: Branch, **options: Any) -> asyncio.Task[Any]:
        self._serial += 1
        task = _Task(coro, self._serial, branch, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self._task_done)
        return task

    def _task_done(self, task: Any) -> None:
        del self.tasks[task]
        task.branch.guards.hand_to_parent()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        """Calls the function at once, as part of the body: another thread's timing would differ on replay."""
        future = self.create_future()
        try:
            with running(None, refusing_io=self):
                future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Ignores errors that no task awaits. A failed step is on record, and each replay would log it again."""

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def refuse_io(self, *_: Any, **__: Any) -> NoReturn:
        remedy = "A body runs again on every replay. Move the I/O into a step, and await that step's .aio()."
        self._owner.refuse("The workflow's body does I/O", remedy)


for _name in _IO_METHODS:
    setattr(WorkflowLoop, _name, WorkflowLoop.refuse_io)


@contextmanager
def running(loop: WorkflowLoop | None, *, refusing_io: WorkflowLoop | None = None) -> Iterator[None]:
    """Makes this the thread's running loop. Pass None to use the database, which Django refuses on a loop."""
    before = asyncio._get_running_loop(), getattr(_thread, "refusing_io", None)
    asyncio._set_running_loop(loop)
    _thread.refusing_io = loop or refusing_io
    try:
        yield
    finally:
        asyncio._set_running_loop(before[0])
        _thread.refusing_io = before[1]


@cache
def _install_hooks() -> None:
    """Adds three process-wide hooks, which act only while a `WorkflowLoop` is running on the calling thread."""
    from anyio._backends._asyncio import AsyncIOBackend  # slow to import, and only async workflows need it

    def refuse_blocking_io(event: str, _: object) -> None:
        loop = event in _IO_EVENTS and getattr(_thread, "refusing_io", None)
        if loop and not (_in_logging() or in_finalizer()):
            loop.refuse_io()

    def set_of_tasks(items: Iterable[Any] = ()) -> set[Any]:
        # `as_completed` makes its tasks from a set of coroutines, whose order depends on their addresses in memory.
        if isinstance(asyncio._get_running_loop(), WorkflowLoop):
            items = [
                asyncio.ensure_future(item) if asyncio.iscoroutine(item) else item for item in dict.fromkeys(items)
            ]
        return set(items)

    run_in_thread = AsyncIOBackend.run_sync_in_worker_thread

    async def noting_call(*args: Any, **kwargs: Any) -> Any:
        # anyio's threads outlive a call and may serve other loops, so a body waits for its calls and not for them.
        loop = asyncio._get_running_loop()
        calls = loop.anyio_calls if isinstance(loop, WorkflowLoop) else set()
        calls.add(call := object())
        try:
            return await run_in_thread(*args, **kwargs)
        finally:
            calls.discard(call)

    sys.addaudithook(refuse_blocking_io)
    AsyncIOBackend.run_sync_in_worker_thread = staticmethod(noting_call)  # type: ignore[method-assign]
    vars(asyncio.tasks)["set"] = set_of_tasks


def _in_logging() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "logging":
        frame = frame.f_back
    return frame is not None
