"""The operations of `runs.operations` as a user makes them: checked for permission, and recorded under their name."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Value

from holdshort.approvals import lookups, versions
from holdshort.approvals.access import masks, permissions
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import Reveal, User
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.bulk import MAX_ITEMS, for_each
from holdshort.approvals.gates import attachment_queries, decisions, status
from holdshort.approvals.gates import filters as gate_filters
from holdshort.approvals.gates.models import Gate, Via
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import Verdict
from holdshort.runs.errors import Conflict, Forbidden, NotFound, RequestError
from holdshort.runs.journal import store as journal
from holdshort.runs.journal.transitions import transition
from holdshort.runs.models import MaintenanceWindow, Run
from holdshort.runs.operations import abort as run_abort
from holdshort.runs.operations import catalogue, continuation, events, maintenance, reasons
from holdshort.runs.operations import pause as run_pause
from holdshort.runs.operations import rewind as run_rewind
from holdshort.runs.operations import start as run_start
from holdshort.runs.operations.plan import Plan
from holdshort.runs.values import Json, printable
from holdshort.runs.values.origins import Origins

REVEALED_FOR = timedelta(minutes=30)
WINDOW_VERSION = 1  # a maintenance window can be deleted but not changed, so its version never rises


def start(
    user: User,
    workflow: str,
    input: Mapping[str, Json],
    *,
    id: str | None = None,
    memory: Mapping[str, Json] | None = None,
    origins: Origins | None = None,
    start_at: datetime | None = None,
) -> tuple[Run, bool]:
    """Starts a run, or finds the one with this id and input. Returns the run, and whether it is new."""
    permissions.require(user, Permission.START)
    permissions.require_may_start(user, catalogue.workflow(workflow).options.get("team", ""))
    attachment_queries.require_may_give(user, input, "input")
    attachment_queries.require_may_give(user, memory, "memory")
    try:
        run, new = run_start.start(
            workflow, input, actor=user.name, id=id, memory=memory, origins=origins, start_at=start_at
        )
    except Conflict as conflict:
        if conflict.state == "pruned" or permissions.runs(user).filter(id=id).exists():
            raise
    else:
        if new or permissions.runs(user).filter(id=run.id).exists():
            return run, new
    raise Conflict(f"The id {id} is taken. Choose another.")


def send_event(user: User, run_id: str, name: str, value: Json, *, id: str | None = None) -> None:
    permissions.require(user, Permission.START)
    attachment_queries.require_may_give(user, value, "value")
    events.send(_current(user, run_id), name, value, actor=user.name, id=id)


def pause(user: User, run_id: str, *, reason: str | None, until: datetime | None = None) -> None:
    permissions.require(user, Permission.INTERVENE)
    run_pause.pause(_current(user, run_id), reason=reason, actor=user.name, until=until)


def resume(user: User, run_id: str, *, reason: str | None) -> None:
    permissions.require(user, Permission.INTERVENE)
    run_pause.resume(_current(user, run_id), reason=reason, actor=user.name)


def abort(user: User, run_id: str, *, reason: str | None) -> None:
    permissions.require(user, Permission.INTERVENE)
    run_abort.abort(_current(user, run_id), reason=reason, actor=user.name)


def reveal(user: User, run_id: str, *, reason: str | None = None) -> None:
    """Lets this user see the values of the run's whole tree for `REVEALED_FOR`, and records that."""
    permissions.require(user, Permission.REVEAL)
    # A guest at one of the run's gates may reveal it too, and still sees only that gate.
    gate = gate_filters.visible_to(user).filter(run=printable(run_id), guests__gt="").select_related("run").first()
    run = gate.run if gate else permissions.run(user, run_id)
    if not Masker(None).hides_tree(run):
        raise Conflict(f"Run {run.id} has no sensitive data, so nothing in it is masked.", state=run.status)
    with backend.atomic():
        Reveal.objects.filter(until__lt=clock.now()).delete()
        Reveal.objects.create(user=user, root=run.root, until=clock.now() + REVEALED_FOR)
        # This goes in the system journal: an entry in the run's own would make every plan for it stale.
        said = journal.for_team(run.team, {"run": run.id, "reason": reasons.checked(reason)})
        journal.append_system_entry("revealed", said, actor=user.name)


def require_revealed(user: User, run: Run) -> None:
    if Masker(user).hides_tree(run):
        raise Forbidden("This run has sensitive values, which are masked. Reveal them first.")


def plan_rewind(user: User, run_id: str, asked: run_rewind.Rewind) -> dict[str, Json]:
    """Returns the plan of a retry or rollback as the API gives it, masked for the user."""
    plan = rewind(user, run_id, replace(asked, dry_run=True), via=Via.API).shown()
    return masks.fields(plan) if Masker(user).hides_tree(permissions.run(user, run_id)) else plan


def rewind(user: User, run_id: str, asked: run_rewind.Rewind, *, via: Via) -> Plan:
    """Retries or rolls back the run, and returns the plan, which is not masked. A dry run only makes the plan."""
    permissions.require(user, Permission.INTERVENE)
    # Both need a reveal: a page shows the plan's values, and a plan with corrections could confirm a guess unrecorded.
    corrects = any(vars(replace(asked.corrections, origins={})).values())
    run = permissions.run(user, run_id)
    if via == Via.PAGE or (corrects and (asked.dry_run or asked.plan)):
        require_revealed(user, run)
    for field in ("memory", "arguments", "output"):
        attachment_queries.require_may_give(user, getattr(asked.corrections, field), field)
    with transition(run_id) as tx, tx.read_only() if asked.dry_run else nullcontext():
        plan = run_rewind.rewind_locked(tx, asked, actor=user.name, via=via)
        gate = Gate.objects.get(id=plan.gate) if plan.gate else None
        # Asking for the rewind counts as approving it.
        if gate and not status.check_eligible(user, gate, Verdict.APPROVE):
            decisions.decide_locked(
                tx, user, gate, decisions.Choice(verdict=Verdict.APPROVE, reason=asked.reason, via=via)
            )
    plan.affected = [reader for reader in plan.affected if permissions.is_in(user, reader.read.team)]
    return plan


def retry_many(user: User, run_ids: Sequence[str], *, reason: str | None) -> dict[str, RequestError | None]:
    """Retries each run from its failed step. Parents go first, since retrying one also retries its failed children."""
    paths = dict(permissions.runs(user).filter(id__in=map(printable, run_ids[:MAX_ITEMS])).values_list("id", "path"))
    taken_up: set[str] = set()

    def retry(run_id: str) -> None:
        if run_id not in taken_up:
            plan = rewind(user, run_id, run_rewind.Rewind(reason=reason), via=Via.BATCH)
            taken_up.update(child.id for child in plan.revived)

    return for_each(sorted(run_ids, key=lambda id: paths.get(id, "").count("/")), retry)


def schedule_maintenance(
    user: User, *, workflow: str | None, starts_at: datetime, ends_at: datetime, reason: str | None
) -> MaintenanceWindow:
    permissions.require(user, Permission.INTERVENE)
    permissions.require_all_teams_of(user, workflow or "", "window")
    return maintenance.schedule(workflow=workflow, starts_at=starts_at, ends_at=ends_at, reason=reason, actor=user.name)


def cancel_maintenance(user: User, window_id: int, *, version: int | None = None) -> None:
    """Deletes the window. With `version`, one that is already deleted raises a `Conflict` naming who did it."""
    permissions.require(user, Permission.INTERVENE)
    with backend.atomic():
        backend.serialize("windows")
        window = versions.current(versions.WINDOW, _find_window, str(window_id), version)
        permissions.require_all_teams_of(user, window.workflow, "window")
        maintenance.cancel(window_id, actor=user.name)


def _current(user: User, run_id: str) -> str:
    """Returns the id of the run, or of the one that it has since continued as, if the user may see that."""
    if found := permissions.runs(user).filter(id=printable(continuation.current_id(run_id))).only("id").first():
        return found.id
    raise journal.no_such_run(run_id)


def _find_window(key: str) -> MaintenanceWindow:
    windows = maintenance.windows().filter(cancelled=False).annotate(version=Value(WINDOW_VERSION))
    if window := lookups.by_id(windows, key):
        return window
    raise NotFound(f"There is no maintenance window {key}, or it is over.")
