"""Starts runs."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from holdshort.runs.apps import joined, runs_app
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import MASK, SYSTEM
from holdshort.runs.errors import Conflict, Invalid, TooLarge
from holdshort.runs.journal import store
from holdshort.runs.models import JournalEntry, Pruned, Run
from holdshort.runs.operations import catalogue
from holdshort.runs.schemas.validation import fit
from holdshort.runs.sdk.definitions import Workflow
from holdshort.runs.sdk.starts import Start
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import chain, stamp, write
from holdshort.runs.state.lifecycle import Lifecycle
from holdshort.runs.state.memory import check_key
from holdshort.runs.values import Json, Unstorable, brief, dumps, encode, plain, printable, same
from holdshort.runs.values.attachments import require_unedited
from holdshort.runs.values.origins import Origins

_ID = re.compile(r"\w[\w.:@=+~-]{0,199}")


def start(
    workflow: str,
    input: Mapping[str, Json],
    *,
    actor: str,
    id: str | None = None,
    memory: Mapping[str, Json] | None = None,
    origins: Origins | None = None,
    start_at: datetime | None = None,
) -> tuple[Run, bool]:
    """Starts a run from plain input, and returns it and whether it is new. The same id and input give the same run.

    With `origins`, which a form gives, each argument is an edit of its default, whose other parts stay as they are.
    """
    started = first_entry(workflow, input, memory or {})
    started.over_defaults, started.origins = origins is not None, dict(origins or {})
    return start_as(started, actor=actor, id=id, start_at=start_at)


def start_from_code(asked: Start[...], input: dict[str, Any]) -> str:
    """Does `workflow.start()`, and returns the run's id.

    The run is inserted on the caller's connection. If the caller's transaction is on another database than Holdshort's,
    that waits for its commit, and for the commit of any that the caller has open on Holdshort's.
    """
    started = typed_entry(asked.workflow, input, asked.memory or {})
    _check_id(asked.id)
    if asked.start_at is not None:
        _check_time(asked.start_at)
    actor = SYSTEM if asked.by is None else asked.by
    if not (isinstance(actor, str) and actor.isprintable() and 0 < len(actor) <= 150):
        raise Invalid("must be a signed-in user, or a user's name.", field="by")
    id = asked.id or secrets.token_hex(8)

    def insert() -> None:
        with _on_callers_connection():
            start_as(started, actor=actor, id=id, start_at=asked.start_at)

    alias = runs_app().project_database
    if alias == DEFAULT_DB_ALIAS or not _will_commit(DEFAULT_DB_ALIAS):
        insert()
    else:
        with _on_callers_connection():
            _existing(id, started)  # a conflict raised after the commit would come too late to roll back
        _after_commits({DEFAULT_DB_ALIAS, alias}, insert)
    return id


@contextmanager
def _on_callers_connection() -> Iterator[None]:
    token = joined.set(True)
    try:
        yield
    finally:
        joined.reset(token)


def _will_commit(alias: str) -> bool:
    """Returns whether a transaction is open, other than the one around a test, which is always rolled back."""
    connection = connections[alias]
    in_test = any(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)
    return not (in_test or connection.get_autocommit())


def _after_commits(waiting: set[str], then: Callable[[], None]) -> None:
    """Calls `then` once each of these databases has committed, and never if one rolls back past this point."""

    def committed(alias: str) -> None:
        waiting.remove(alias)
        if not waiting:
            then()

    for alias in list(waiting):
        transaction.on_commit(partial(committed, alias), using=alias)


def typed_entry(workflow: Workflow[..., Any], input: Mapping[str, Any], memory: Mapping[str, Any]) -> payloads.Started:
    """Checks Python values against the workflow's own annotations, and returns the entry that would start a run."""
    for key in memory:
        check_key(key, field="memory")
    return payloads.Started(
        workflow=workflow.name,
        input=encode(workflow.signature.check(input), path="input"),
        checked=True,
        team=workflow.team,
        memory=[payloads.Write(key=key, value=encode(value)) for key, value in memory.items()],
    )


def first_entry(workflow: str, input: Mapping[str, Json], memory: Mapping[str, Json]) -> payloads.Started:
    """Checks plain input and starting memory, and returns the entry that would start a run with them."""
    published = catalogue.workflow(workflow)
    fitted, team = fit(input, published.schema, field="input"), published.options.get("team", "")
    require_unedited(fitted, "input")
    return payloads.Started(workflow=workflow, input=storable(fitted, "input"), memory=facts(memory), team=team)


def start_as(
    started: payloads.Started, *, actor: str, id: str | None, start_at: datetime | None = None
) -> tuple[Run, bool]:
    """Starts a run from its first entry. It waits until `start_at`, unless that is past.

    If the id has its run already, that keeps its own time: a request for "in 2h" must be safe to send twice.
    """
    if start_at is not None:
        started = replace(started, start_at=_if_future(start_at))
    _check_id(id)
    run_id = id or secrets.token_hex(8)
    with backend.atomic():
        if id is not None:
            backend.serialize(f"start {id}")
            if existing := _existing(id, started):
                return existing, False
        run = Run(id=run_id, root=run_id, route=started.workflow, started_by=actor)
        run.kind = "outside" if started.outside else run.kind
        create([(run, started)], actor=actor)
        return run, True


def create(new: Sequence[tuple[Run, payloads.Started]], *, actor: str) -> None:
    """Fills in these rows from their first entries, and inserts both."""
    now, entries = clock.now(), []
    for run, started in new:
        entry = chain("", run.id, 1, started.kind, None, actor, now, write(started))
        life = Lifecycle().after(entry, started)
        entries.append(JournalEntry(**entry._asdict()))
        run.workflow, run.created_at, run.head, run.hash = started.workflow, now, 1, entry.hash
        run.team = started.team
        run.summary, run.lifecycle = MASK if life.masked else _summary(started.input), asdict(life)
        for column, value in store.status_columns(life).items():
            setattr(run, column, value)
    statements.insert([run for run, _ in new])
    statements.insert(entries)

    def announce() -> None:
        for run, _ in new:
            runs_app().hooks.changed(run.id)
            if run.queued_at:
                runs_app().hooks.wake(run.id, run.route, False)

    backend.on_commit(announce)


def storable(value: Json, field: str) -> Json:
    """Returns the encoded form of plain JSON. Raises `TooLarge` if it exceeds a limit."""
    try:
        return encode(value, path=field)
    except Unstorable as error:
        raise TooLarge(str(error), field=field) from None


def facts(memory: Mapping[str, Json]) -> list[payloads.Write]:
    for key in memory:
        check_key(key, field="memory")
    return [payloads.Write(key=key, value=storable(value, f"memory.{key}")) for key, value in memory.items()]


def _check_id(id: str | None) -> None:
    if not isinstance(id, str | None):
        raise Invalid(f"must be a string, not {type(id).__name__}. Convert it with str().", field="id")
    if id is not None and (not _ID.fullmatch(id) or id == SYSTEM):
        raise Invalid(
            f"must be a letter or digit, then up to 199 more or _ . : @ = + ~ -, and not {SYSTEM!r}.",
            field="id",
        )


def _check_time(start_at: datetime) -> None:
    if not isinstance(start_at, datetime) or start_at.utcoffset() is None:
        raise Invalid("must be a datetime with a time zone, such as 2030-01-31T09:00:00Z.", field="start_at")
    if start_at.year > 9000:
        raise Invalid("is too far in the future.", field="start_at")


def _if_future(start_at: datetime) -> str | None:
    _check_time(start_at)
    return stamp(start_at.astimezone(UTC)) if start_at > clock.now() else None


def _existing(id: str, asked: payloads.Started) -> Run | None:
    """Returns the run that this start has made already, if any. Raises `Conflict` if another start took the id."""
    if run := statements.get(Run, id):
        _require_same(run, asked)
    elif statements.get(Pruned, id):
        raise Conflict(f"Run {id} has finished and was pruned. Choose another id.", state="pruned")
    return run


def _require_same(run: Run, asked: payloads.Started) -> None:
    first = store.history(run.id, through=1).started
    if first.workflow != asked.workflow:
        other = f"the workflow {first.workflow}"
    elif not same(first.input, asked.input) or first.outside != asked.outside:
        other = "other input"
    elif not same(*({fact["key"]: fact["value"] for fact in s.memory} for s in (first, asked))):
        other = "other memory"
    else:
        return
    raise Conflict(
        f"Run {run.id} exists already, with {other}. Choose another id.", state=run.status, by=run.started_by
    )


def _summary(input: Json) -> str:
    shown = (
        f"{name}={value if isinstance(value, str) else dumps(value)}" for name, value in brief(plain(input)).items()
    )
    return printable(", ".join(shown), 300)
