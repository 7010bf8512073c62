"""The objects that the decorators return, and the register of those that are loaded."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, cast

from holdshort.runs.schemas.signatures import Signature
from holdshort.runs.sdk import context, identity
from holdshort.runs.sdk.identity import REQUIRED, Address
from holdshort.runs.sdk.outcomes import Skipped
from holdshort.runs.sdk.starts import Start, StartedRun
from holdshort.runs.values.rates import Rate

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(kw_only=True, eq=False, repr=False)
class Definition:
    kind: ClassVar[str]
    registered: ClassVar[bool] = True  # False for those that are made for one call: see `sdk.tools`
    function: Callable[..., Any]
    name: str

    def __post_init__(self) -> None:
        functools.update_wrapper(cast(Callable[..., Any], self), self.function, updated=())
        self.module: str = getattr(self.function, "__module__", "")
        self.signature = Signature(self.function)
        self.address, self.code = Address(self.module), identity.code_of(self.function)
        self.made_in_run = context.place.get() is not None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


@dataclass(kw_only=True, eq=False, repr=False)
class Workflow(Definition, Generic[P, T]):
    kind = "workflow"
    expected: timedelta | None
    queue: str
    concurrency: int | None
    team: str = ""
    budget: float | None = None

    @functools.cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(inspect.unwrap(self.function, stop=inspect.iscoroutinefunction))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(T, self.function(*args, **kwargs))

    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> StartedRun:
        """Starts a run from a Django project's own code. In a transaction, the run starts only if that commits."""
        return self.using().start(*args, **kwargs)

    def using(
        self,
        *,
        id: str | None = None,
        start_at: datetime | None = None,
        memory: Mapping[str, Any] | None = None,
        by: object = None,
    ) -> Start[P]:
        """Returns the workflow with options for `start`. The same `id` never starts a second run.

        `by` is the starter, such as `request.user`, for the audit trail and for policies about the starter.
        """
        return Start(workflow=self, id=id, start_at=start_at, memory=memory, by=by)


@dataclass(kw_only=True, eq=False, repr=False)
class Attemptable(Definition):
    retries: int = 0
    backoff: timedelta = timedelta(seconds=1)
    timeout: timedelta | None = None
    labels: tuple[str, ...] = ()
    rate: Rate | None = None
    named: bool = False  # it was given name=, so another function of the module may replace it under that name

    def __post_init__(self) -> None:
        super().__post_init__()
        scope = identity.scope_of(self.function)
        # A run that gives one name to two functions has not redefined the first.
        own_name = getattr(self.function, "__qualname__", None) if self.made_in_run and self.named else None
        binding = identity.binding_of(self.function, getattr(self, "undo", None), own_name)
        self.address = Address(self.module, scope if identity.is_class(scope) or not self.named else "", binding)


@dataclass(kw_only=True, eq=False, repr=False)
class Step(Attemptable, Generic[P, T]):
    kind = "step"
    fallback: Callable[..., Any] | None = None
    verify: Callable[[Any], Any] | None = None
    speculate: bool = False
    fresh_for: timedelta | None = None
    still_holds: Callable[[Any, Any], Any] | None = None
    keep_arguments: bool = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        engine = context.engine()
        return cast(T, engine.step(self, (args, kwargs)) if engine else self.function(*args, **kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundStep(self, instance)

    async def aio(self, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the step from an async workflow. Anywhere else it is a plain call, awaited if it is `async def`."""
        if engine := context.engine():
            return await engine.aio(lambda: self(*args, **kwargs))
        result = self.function(*args, **kwargs)
        return cast(T, await result if inspect.isawaitable(result) else result)


class BoundStep:
    """A step that is a method, together with its instance. It acts as a bound method, with `aio` bound too."""

    def __init__(self, step: Step[..., Any], instance: object) -> None:
        self.__func__, self.__self__, self.__doc__ = step, instance, step.__doc__
        self.__wrapped__ = types.MethodType(step, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    async def aio(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self.__func__.aio(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__func__"), name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundStep) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


@dataclass(kw_only=True, eq=False, repr=False)
class Action(Attemptable, Generic[P, T]):
    kind = "action"
    title: str
    category: str
    undo: Callable[..., Any] | None
    idempotent: bool
    reconcile: Callable[..., Any] | None
    relies_on: tuple[str, ...]
    parameters: tuple[str, ...]  # all but **kwargs
    permitted: bool = False  # it makes `calls` that each have a `Permit`, so policies do not judge it again
    # For the tools of agents: see `sdk.tools`.
    gate_context: dict[str, Any] = field(default_factory=dict)
    always_held: str = ""  # why it gets a gate whatever the policies say
    given: str = ""  # what a replay compares in place of the arguments' fingerprint

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_method = False
        if without_receiver(self.function) is not self.function:
            self.take_receiver()

    def __set_name__(self, owner: type, name: str) -> None:
        # Python calls this for a member of a class, but not for one under @staticmethod.
        if looks_like_method(self.function) and identity.scope_of(self.function) == owner.__qualname__:
            self.take_receiver()

    def take_receiver(self) -> None:
        """Makes this action a method, whose first argument is passed on and not shown."""
        if not self.is_method:
            first = next(iter(inspect.signature(self.function).parameters), None)
            self.is_method, self.signature = True, Signature(types.MethodType(self.function, object()))
            self.parameters = tuple(name for name in self.parameters if name != first)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return BoundAction(self, instance) if self.is_method and instance is not None else self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T | Skipped:
        outside = (
            ", where nobody can approve it. "
            f"Call it from a workflow, or call {self.name}.unguarded(...) to run it with no gate."
        )
        engine = context.body(f"The action {self.name!r}", outside=outside)
        receiver = args[:1] if self.is_method else ()
        return cast(T, engine.action(self, (args[len(receiver) :], kwargs), receiver))

    async def aio(self, *args: P.args, **kwargs: P.kwargs) -> T | Skipped:
        """Calls the action from an async workflow."""
        return await context.body(f"The action {self.name!r}").aio(lambda: self(*args, **kwargs))

    def unguarded(self, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the function directly, with no gate, no record and no protection against a repeat."""
        return cast(T, self.function(*args, **kwargs))


@dataclass(frozen=True)
class BoundAction:
    """An action that is a method, together with its instance."""

    action: Action[..., Any]
    instance: object

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.action(self.instance, *args, **kwargs)

    async def aio(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self.action.aio(self.instance, *args, **kwargs)

    def unguarded(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.action.unguarded(self.instance, *args, **kwargs)


def without_receiver(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a stand-in with no `self` or `cls` if `fn` is defined in a class and takes one, or else `fn`."""
    owner = getattr(fn, "__qualname__", "").rpartition(".")[0]
    first = next(iter(inspect.signature(fn).parameters), None)
    in_class = owner and not owner.endswith("<locals>")
    return types.MethodType(fn, object()) if in_class and first in ("self", "cls") else fn


def looks_like_method(fn: Callable[..., Any]) -> bool:
    """Returns whether `fn` is defined in a class, and has an annotation on everything but its first parameter."""
    if not inspect.isfunction(fn) or not identity.is_class(identity.scope_of(fn)):
        return False
    signature, empty = inspect.signature(fn), inspect.Parameter.empty
    if not signature.parameters:
        return False
    first, *rest = signature.parameters.values()
    if first.kind > first.POSITIONAL_OR_KEYWORD or first.default is not empty:
        return False
    others = [parameter.annotation for parameter in rest] or [signature.return_annotation]
    return first.annotation is empty and all(annotation is not empty for annotation in others)


@dataclass(frozen=True, kw_only=True)
class Permit:
    """An integration's request for approval of a call that another framework will make. Values are plain."""

    name: str
    arguments: dict[str, Any]
    schema: dict[str, Any]
    verdicts: tuple[str, ...]  # those that the framework can act on, besides abort
    carried_out_by: str  # the name of the `permitted` action
    category: str = ""
    context: dict[str, Any] = field(default_factory=dict)


D = TypeVar("D", bound=Definition)


MAX_BINDINGS = 100  # the most that are kept of one function that runs decorate again with other values


class Register:
    """The definitions that are loaded. Those that share a name are told apart by module, scope and binding.

    A definition replaces an earlier one that agrees in all three, and all those of its scope that have other code. The
    register is process-wide because decorators fill it at import, before there is an app or a worker.
    """

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], dict[Address, Definition]] = {}
        self._replaced: set[tuple[str, Address]] = set()  # definitions that other code has replaced in this process
        self._lock = threading.Lock()

    def add(self, definition: D) -> D:
        new = definition.address
        with self._lock:
            namesakes = self._by_name.setdefault((definition.kind, definition.name), {})
            siblings = [other for address, other in namesakes.items() if address[:2] == new[:2]]
            if siblings and siblings[0].code != definition.code:
                self._replaced.update((other.name, other.address) for other in siblings if not other.made_in_run)
            else:
                siblings = [other for other in siblings if other.made_in_run][:-MAX_BINDINGS]
            for other in siblings:
                del namesakes[other.address]
            namesakes[new] = definition
        return definition

    def address_of(self, definition: Definition, receiver: tuple[Any, ...] = ()) -> str:
        """Returns the text to record, by which `find` gives this definition in any process."""
        module, scope, binding, _ = definition.address
        others = [each.address for each in self._namesakes(definition.kind, definition.name)]
        others = [other for other in others if other.module == module and other != definition.address]
        if (definition.made_in_run and binding) or any(other.scope == scope for other in others):
            binding += REQUIRED
        if any(other.scope != scope for other in others):
            scope += REQUIRED
        return str(Address(module, scope, binding, identity.binding_of(*receiver)))

    def find(self, kind: str, name: str, address: str) -> Definition | None:
        """Returns the definition at that address; or, if it has moved or changed, the only one that it can be."""
        wanted, found = Address.parse(address), self._namesakes(kind, name)
        exact = Address(*(part.removesuffix(REQUIRED) for part in wanted[:3]))
        for part in range(3):
            matching = [each for each in found if each.address[part] == exact[part]]
            required = wanted[part].endswith(REQUIRED) and (name, exact) not in self._replaced
            found = matching if matching or required else found
        return found[0] if len(found) == 1 else None

    def made(self, address: str, action: Definition, receiver: tuple[Any, ...]) -> bool:
        """Returns whether the call that was recorded with this address was certainly one of this action."""
        found = self.find(action.kind, action.name, address)
        same_receiver = Address.parse(address).receiver in ("", identity.binding_of(*receiver))
        if found is None or not same_receiver:
            return False
        redefined = found.address[:2] == action.address[:2] and found.code != action.code and not action.made_in_run
        return found.address == action.address or redefined

    def clash(self, kind: str, name: str) -> str:
        """Returns a sentence to add when `find` gave nothing although that name is loaded, or else ""."""
        if not self._namesakes(kind, name):
            return ""
        return (
            f" Another {kind} has the same name, but is not the one that was recorded. Give each its own, with name=."
        )

    def all(self) -> list[Definition]:
        with self._lock:
            return [definition for namesakes in self._by_name.values() for definition in namesakes.values()]

    def _namesakes(self, kind: str, name: str) -> list[Definition]:
        with self._lock:
            return list(self._by_name.get((kind, name), {}).values())


register = Register()
