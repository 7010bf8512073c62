"""Reads attachments for a user: those of the runs that the user may see, and those on the gates that they may see."""

from typing import IO

from django.db.models import Q, TextField
from django.db.models.functions import Cast

from holdshort.approvals.access import permissions
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import filters
from holdshort.runs.errors import Forbidden, Invalid, NotFound
from holdshort.runs.models import Run, StoredFile
from holdshort.runs.operations import attachments
from holdshort.runs.values import Json, printable
from holdshort.runs.values.attachments import Reference, held_in

_SHOWN_ON_A_GATE = ("arguments", "proposed", "value", "context", "memory")


def open_file(user: User, attachment_id: str) -> tuple[Reference, IO[bytes]]:
    """Returns an attachment and its checked bytes, which the caller must close."""
    row = _readable(user, attachment_id)
    return row.reference(), attachments.checked_copy(row.reference(), row.path)


def require_may_give(user: User, value: Json, field: str, *, replaces: Json = None) -> None:
    """Refuses a user's value that brings in an attachment which the user may not read, since a run would open it."""
    given = held_in(value)
    for id in sorted(given and given - held_in(replaces)):
        try:
            _readable(user, id)
        except (Forbidden, NotFound) as refusal:
            raise Invalid(f"may hold only attachments that you can read. {refusal}", field=field) from None


def _readable(user: User, attachment_id: str) -> StoredFile:
    reads_all = permissions.may_read(user)
    unknown = NotFound(f"There is no attachment {printable(attachment_id, 200)!r}.")
    if (row := StoredFile.objects.filter(id=printable(attachment_id)).first()) is None:
        raise unknown
    if Run.objects.filter(id=row.run).exists():
        sees = permissions.runs(user).filter(id=row.run).exists()
        hidden = bool(Masker(user).hidden([row.run]))
    else:  # its run is pruned, and another run or a scope still refers to it
        sees, hidden = reads_all and permissions.is_in(user, row.team), row.masked
    if (sees and not hidden) or _is_on_a_gate(user, row):
        return row
    raise Forbidden("This attachment is sensitive. An operator can reveal its run's values.") if sees else unknown


def _is_on_a_gate(user: User, row: StoredFile) -> bool:
    """Returns whether a gate of the attachment's team shows it to the user, as to a group that a policy asks."""
    gates = filters.visible_to(user).filter(team=row.team, opened_at__gte=row.at)
    gates = gates.alias(**{f"{name}_text": Cast(name, TextField()) for name in _SHOWN_ON_A_GATE})
    showing = Q(*((f"{name}_text__contains", row.id) for name in _SHOWN_ON_A_GATE), _connector=Q.OR)
    shown = gates.filter(showing).values_list("run", *_SHOWN_ON_A_GATE)
    runs = {run for run, *values in shown if row.id in held_in(values)}
    return bool(runs - Masker(user).hidden(runs))
