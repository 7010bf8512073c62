"""Decides which runs' values are masked for a reader. Only the `queries` modules and the operations use it."""

from collections.abc import Collection, Iterable, Sequence

from django.db.models import Q, QuerySet

from holdshort.approvals.access import masks, permissions
from holdshort.approvals.access.models import Reveal, User
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import scope_of
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, Run, Scope
from holdshort.runs.state.entries import Entry


class Masker:
    """Masks sensitive values for one user, except in the runs that the user has revealed.

    With no user, or with `mask_all`, it masks all of them, as output that users share must.
    """

    def __init__(self, user: User | None, *, mask_all: bool = False) -> None:
        self._user = None if mask_all else user

    def hides(self, run: Run) -> bool:
        return run.masked and bool(self.hidden([run.id]))

    def hidden(self, run_ids: Collection[str]) -> set[str]:
        """Returns the ids of those of these runs whose values are masked."""
        # Every list asks, and the answer is nearly always none, so the first query avoids the ORM's cost.
        among, ids = backend.among(set(run_ids))
        query = f"SELECT id FROM {RUNS}_run WHERE masked AND id {among}"
        masked = {id for (id,) in backend.execute(query, [ids]).fetchall()} if run_ids else set()
        if not (masked and (user := self._user)):
            return masked
        # An outside agent sent its values itself, and must learn how they were edited.
        runs = Run.objects.filter(id__in=masked).exclude(kind="outside", started_by=user.name)
        return set(runs.exclude(root__in=self._revealed()).values_list("id", flat=True))

    def hidden_scopes(self, journals: Collection[str]) -> set[str]:
        """Returns those of these journals that belong to a scope whose sensitive values are masked."""
        if not (ours := {journal for journal in journals if scope_of(journal)}):
            return set()
        scopes = Scope.objects.filter(journal__in=ours, masked=True).exclude(journal__in=self._revealed())
        return set(scopes.values_list("journal", flat=True))

    def has_revealed(self, runs: QuerySet[Run]) -> bool:
        """Says whether the user has revealed any of these runs."""
        return runs.filter(id__in=self._revealed()).exists()

    def hides_tree(self, run: Run) -> bool:
        """Says whether this run, or any child run in its tree, is masked. A plan may quote any of them."""
        family = Run.objects.filter(Q(id=run.id) | Q(root=run.root, parent__isnull=False), masked=True)
        return bool(self.hidden(list(family.values_list("id", flat=True)[:1])))

    def entries(self, rows: Sequence[JournalEntry]) -> list[Entry]:
        journals = {row.run for row in rows}
        hidden = self.hidden(journals) | self.hidden_scopes(journals)
        entries = (Entry._make(getattr(row, name) for name in Entry._fields) for row in rows)
        return [masks.entry(entry) if entry.run in hidden else entry for entry in entries]

    def _revealed(self) -> Iterable[str]:
        """Returns a subquery for the root runs and the scopes' journals that the user has revealed, and still may."""
        if (user := self._user) and permissions.has_permission(user, permissions.Permission.REVEAL):
            return Reveal.objects.filter(user=user, until__gt=clock.now()).values_list("root", flat=True)
        return ()
