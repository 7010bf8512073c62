"""The journal, and the tables that index it. A row changes only with the entry that explains the change."""

from datetime import datetime
from enum import StrEnum

from django.db import models
from django.db.models import Q

from holdshort.runs.db.fields import JsonText
from holdshort.runs.enums import SYSTEM
from holdshort.runs.labels import RUNS
from holdshort.runs.state.lifecycle import Lifecycle
from holdshort.runs.values import Json, plain
from holdshort.runs.values.attachments import Reference
from holdshort.runs.values.rates import Rate

# The kinds of entry that `journal.reader` fetches when it reads only some steps of a run.
_ABOUT_THE_RUN = (
    *("started", "input_checked", "rewound", "completed", "failed", "aborted"),
    *("undo_requested", "undone", "undo_ended", "decided", "paused", "resumed", "abort_requested"),
)

_SCHEDULED = Q(schedule__isnull=False)

BY_A_PERSON = ~Q(actor=SYSTEM) & ~Q(actor__contains=":")
"""The filter for entries whose actor is a user, as `is_person` decides."""


class JournalEntry(models.Model):
    """One entry of a journal. Triggers refuse to change or delete these rows."""

    run = models.TextField()  # a run's id, a scope's `journal`, or `system`
    seq = models.IntegerField()
    kind = models.TextField()
    step = models.IntegerField(null=True)
    actor = models.TextField()
    at = models.DateTimeField()
    payload = models.TextField()
    hash = models.TextField()
    format = models.SmallIntegerField()

    class Meta:
        db_table = f"{RUNS}_entry"
        constraints = [models.UniqueConstraint(fields=["run", "seq"], name="entry_place")]
        indexes = [
            # People's entries are a tiny part of the journal, and a step's append does not update this index.
            models.Index(fields=["id"], condition=~Q(actor__startswith="worker:"), name="entry_not_by_workers"),
            models.Index(fields=["run", "seq"], condition=Q(kind__in=_ABOUT_THE_RUN), name="entry_about_the_run"),
        ]


class SystemJournal(models.Model):
    """The head of the journal that belongs to no run. There is one row."""

    head = models.IntegerField(default=0)
    hash = models.TextField(default="")


class Run(models.Model):
    id = models.TextField(primary_key=True)
    workflow = models.TextField()  # for a child, it may name a step or an action
    kind = models.TextField(default="workflow")
    route = models.TextField()  # the workflow that a worker must have to take it
    summary = models.TextField()  # the input, cut short
    started_by = models.TextField()
    created_at = models.DateTimeField()
    team = models.TextField(default="", db_default="")  # empty if the run is everyone's
    schedule = models.BigIntegerField(null=True)  # the id of the schedule that started it, or its chain
    starters = models.TextField(default="", db_default="")  # for a schedule's run and its family: see `Started`

    # Its place in a tree of runs
    root = models.TextField()
    path = models.TextField(default="")  # the ids from below the root down to its own
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children", db_index=False)
    parent_step = models.IntegerField(null=True)
    place = models.IntegerField(default=0)  # among the children of one `map`
    holds_turn = models.BooleanField(default=False)  # when it ends, the next of those children starts
    awaited = models.BooleanField(default=False)
    set_aside = models.BooleanField(default=False)

    # Its place in a chain of runs, each of which continued as the next
    chain = models.TextField(default="", db_default="")  # the first run's id, or empty if there is only one run
    generation = models.IntegerField(default=1, db_default=1)
    continued_from = models.TextField(default="", db_default="")
    continued_as = models.TextField(default="", db_default="")

    # Its journal's head, and its state there
    head = models.IntegerField()
    hash = models.TextField()
    lifecycle = JsonText()
    status = models.TextField()
    since = models.DateTimeField()
    worker = models.TextField(default="")
    waits_on = models.TextField(default="")
    paused_by = models.TextField(default="")  # the origin of its pause
    queued_at = models.DateTimeField(null=True)  # set while a worker could take it
    urgent = models.BooleanField(default=False)
    masked = models.BooleanField(default=False)
    wake_at = models.DateTimeField(null=True)
    step = models.IntegerField(default=0)  # the latest recorded step
    step_name = models.TextField(default="")
    error = models.TextField(default="")
    cost = models.FloatField(default=0, db_default=0)  # what its own steps have reported

    class Meta:
        indexes = [
            models.Index(fields=["created_at", "id"], name="run_newest"),
            models.Index(fields=["status", "created_at", "id"], name="run_by_status"),
            models.Index(fields=["workflow", "created_at", "id"], name="run_by_workflow"),
            models.Index(fields=["status", "team", "workflow"], name="run_counts"),
            models.Index(fields=["id"], condition=Q(masked=True), name="run_masked"),
            models.Index(fields=["root"], condition=Q(parent__isnull=False), name="run_tree"),
            models.Index(
                fields=["parent", "waits_on", "parent_step", "place"],
                condition=Q(parent__isnull=False),
                name="run_children",
            ),
            models.Index(fields=["parent"], condition=Q(awaited=True), name="run_awaited"),
            models.Index(fields=["-urgent", "queued_at"], condition=Q(queued_at__isnull=False), name="run_queue"),
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="run_timers"),
            models.Index(fields=["worker"], condition=Q(worker__gt=""), name="run_held"),
            models.Index(fields=["chain", "generation"], condition=Q(chain__gt=""), name="run_chain"),
            models.Index(fields=["team", "created_at", "id"], condition=Q(team__gt=""), name="run_by_team"),
            models.Index(fields=["schedule", "created_at"], condition=_SCHEDULED, name="run_by_schedule"),
            models.Index(fields=["schedule", "status"], condition=_SCHEDULED, name="run_of_schedule"),
            models.Index(fields=["schedule"], condition=_SCHEDULED & Q(masked=True), name="run_masked_of_schedule"),
        ]

    @property
    def life(self) -> Lifecycle:
        return Lifecycle(**self.lifecycle)


class Pruned(models.Model):
    """The id of a deleted run, which is never used again. Only such a run's entries can be deleted."""

    id = models.TextField(primary_key=True)
    # So that the id still leads to its chain's current run. With a default, SQLite would rebuild a table that a trigger
    # reads.
    chain = models.TextField(null=True)  # noqa: DJ001


class SentEvent(models.Model):
    """An event with an id that an earlier run of a chain got, so that sending it again does nothing."""

    id = models.TextField(primary_key=True)  # a digest of the chain, and the event's id and name
    chain = models.TextField(db_index=True)
    value = models.TextField()  # its fingerprint
    by = models.TextField()


class Scope(models.Model):
    """A part of shared memory, and the head of its journal. Change it only with `operations.scopes`."""

    name = models.TextField(primary_key=True)
    journal = models.TextField(unique=True)  # a word, a space and the name. No run's id has a space
    head = models.IntegerField(default=0)
    hash = models.TextField(default="")
    size = models.IntegerField(default=0)  # how many keys have a value
    masked = models.BooleanField(default=False)  # some version has labels, so the audit trail masks the journal
    changed_at = models.DateTimeField()


class MemoryVersion(models.Model):
    """One version of a shared entry. Its value is in the scope's journal only, where seals protect it."""

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="versions", db_index=False)
    key = models.TextField()
    version = models.IntegerField()
    seq = models.IntegerField()  # of the entry that wrote it
    labels = JsonText(default=list)
    team = models.TextField(default="", db_default="")  # its writer's, or else that of the version that it replaced
    author = models.TextField()
    at = models.DateTimeField()

    # The step that wrote it, unless an operator did. See `queries.exposure.Position`
    run = models.TextField(default="")
    step = models.IntegerField(null=True)
    family = models.TextField(default="")
    position = JsonText(default=list)

    current = models.BooleanField(default=True)  # it is the key's newest version that is not retracted
    changed_in = models.IntegerField()  # the seq of the entry that last changed `current`
    retracted_in = models.IntegerField(null=True)  # a seq
    doubt = models.BigIntegerField(null=True)  # the id of a retracted version: this one, or one that its writer read

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["scope", "key", "version"], name="version_once"),
            models.UniqueConstraint(fields=["scope", "key"], condition=Q(current=True), name="version_current"),
        ]
        indexes = [
            models.Index(fields=["scope", "changed_in"], name="version_changes"),
            models.Index(fields=["family", "run"], name="version_by_writer"),
            models.Index(fields=["team", "scope"], condition=Q(team__gt=""), name="version_by_team"),
        ]


class MemoryRead(models.Model):
    """A step's read of one version. It outlives a pruned run, so that a retraction still finds what that run wrote."""

    version = models.ForeignKey(MemoryVersion, models.PROTECT, related_name="reads", db_index=False)
    run = models.TextField()
    step = models.IntegerField()
    family = models.TextField()
    position = JsonText()
    at = models.DateTimeField()
    team = models.TextField(default="", db_default="")  # the run's
    set_aside = models.BooleanField(default=False)
    doubt = models.BigIntegerField(null=True)  # a copy of the version's, so that an action's start needs no join

    class Meta:
        indexes = [
            models.Index(fields=["version", "id"], name="read_by_version"),
            models.Index(fields=["run", "step"], name="read_by_step"),
            models.Index(fields=["family"], condition=Q(doubt__isnull=False), name="read_in_doubt"),
        ]


class EmbeddingModel(models.Model):
    """An embedding function that steps have searched with. It is recognised by its vector for one fixed text."""

    probe = models.BinaryField()


class MemoryVector(models.Model):
    """The vector of one version, as 32-bit floats of length 1. A search by meaning adds those that are missing."""

    model = models.ForeignKey(EmbeddingModel, models.PROTECT, db_index=False)
    version = models.ForeignKey(MemoryVersion, models.PROTECT, db_index=False)
    vector = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["version", "model"], name="vector_once")]


class SearchSegment(models.Model):
    """The search index of the entries whose ids are from `first` to `last`. Segments follow each other with no gap.

    Each text is the distinct words of some payloads, in capitals. If one is null, a search reads the entries.
    """

    last = models.BigIntegerField(primary_key=True)
    first = models.BigIntegerField()
    earliest = models.DateTimeField(null=True)  # null if it has no entries
    latest = models.DateTimeField(null=True)
    marks = models.TextField(null=True)  # noqa: DJ001  # each actor, kind and verdict that occur together
    everything = models.TextField(null=True)  # noqa: DJ001
    people = models.TextField(null=True)  # noqa: DJ001  # the words of users' decisions and changes
    facts = models.TextField(null=True)  # noqa: DJ001
    stale = models.BooleanField(default=False)  # a run was pruned from it, and it is to be indexed again

    class Meta:
        db_table = f"{RUNS}_stretch"
        indexes = [
            models.Index(fields=["last"], condition=Q(**{f"{name}__isnull": True}), name=f"stretch_without_{name}")
            for name in ("marks", "everything", "people", "facts")
        ] + [models.Index(fields=["last"], condition=Q(stale=True), name="stretch_stale")]


class SearchDocument(models.Model):
    """The searched text of one row of another table, in capitals, as of the latest segment or later."""

    source = models.TextField()  # that table
    key = models.TextField()  # the row's id
    text = models.TextField()

    class Meta:
        db_table = f"{RUNS}_wording"
        constraints = [models.UniqueConstraint(fields=["key", "source"], name="wording_once")]


class EffectState(StrEnum):
    POSSIBLY_DONE = "possibly_done"
    NOT_DONE = "not_done"
    DONE = "done"
    UNDONE = "undone"


class EffectPlace(StrEnum):
    ATTACHED = "attached"  # it belongs to the step that is making it, or whose result it is
    DETACHED = "loose"  # detached: no step accounts for it, and the next equal proposal in its tree reuses it
    UNDOING = "undoing"
    KEPT = "kept"  # an operator asked for a repeat, so no proposal reuses it


class Effect(models.Model):
    """One side effect, recorded just before its call is made. It is changed only under its root's lock."""

    id = models.TextField(primary_key=True)
    key = models.TextField()  # its idempotency key
    root = models.TextField()
    run = models.ForeignKey(Run, models.PROTECT, related_name="effects", db_index=False)
    step = models.IntegerField()
    action = models.TextField()
    module = models.TextField()
    title = models.TextField()
    category = models.TextField()
    proposed = models.TextField()  # the fingerprint of the arguments that the workflow proposed
    ran = models.TextField()  # the fingerprint of the arguments that ran
    arguments = JsonText()
    edit = JsonText(default=dict)  # who edited the arguments and why, if those two differ
    demands = JsonText(default=list)  # the approvals that it needed, which undoing it needs too
    result = JsonText(default=list)  # empty until it is known; then the one result
    error = JsonText(default=dict)
    idempotent = models.BooleanField()
    undoable = models.BooleanField()
    calls = models.IntegerField(default=0)
    undo_started = models.BooleanField(default=False)
    state = models.TextField()
    place = models.TextField()
    at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(fields=["root", "place", "action"], name="effect_by_tree"),
            models.Index(fields=["run", "step"], name="effect_by_step"),
        ]

    @property
    def can_be_undone(self) -> bool:
        return self.undoable and self.state == EffectState.DONE and bool(self.result)

    def shown(self) -> dict[str, Json]:
        return {
            "id": self.id,
            "run": self.run_id,
            "step": self.step,
            "action": self.action,
            "title": self.title,
            "arguments": plain(self.arguments),
            "result": plain(self.result[0]) if self.result else None,
            "state": str(self.state),
            "undoable": self.can_be_undone,
        }


class RateSlot(models.Model):
    """A call that has begun under a rate limit. Change this table and the next only with `operations.rates`."""

    key = models.TextField()
    at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        indexes = [models.Index(fields=["key", "at"], name="slot_by_key")]


class RateWait(models.Model):
    """A call's place in the queue of a rate limit. Calls are served in the order of these ids."""

    key = models.TextField()
    run = models.ForeignKey(Run, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    call = models.TextField()  # its step's number, or its key in an async workflow
    slots = models.IntegerField(default=1)  # more, if an action must first check facts under the same limit
    until = models.DateTimeField(db_index=True)  # when it is to ask again
    missed_at = models.DateTimeField(null=True)  # when a later call first found it overdue
    calls = models.IntegerField()
    period = models.DurationField()
    text = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "call", "key"], name="wait_once")]
        indexes = [models.Index(fields=["key", "id"], name="wait_in_order")]

    @property
    def rate(self) -> Rate:
        return Rate(self.key, self.calls, self.period, self.text)


class WorkerProcess(models.Model):
    id = models.TextField(primary_key=True)
    host = models.TextField()
    pid = models.IntegerField()
    workflows = JsonText()
    concurrency = models.IntegerField()
    started_at = models.DateTimeField()
    beat_at = models.DateTimeField()  # by the database's clock
    doing = JsonText()  # run id -> {"step", "name", "since", "all": [the same three, for each step in flight]}
    state = JsonText(default=dict, db_default={})  # see `Worker._state`. A worker of an earlier release leaves it empty

    class Meta:
        db_table = f"{RUNS}_worker"


class LiveOutput(models.Model):
    """The end of what a run's steps in flight have printed. Its worker replaces the row, and deletes it afterwards."""

    worker = models.TextField()
    run = models.TextField(db_index=True)
    steps = JsonText()  # each with "name", "text" and "sensitive"


class StoredFile(models.Model):
    """Where the file of an attachment is. The journal has the same fields, and the id is a digest of them."""

    id = models.TextField(primary_key=True)
    name = models.TextField()
    media_type = models.TextField()
    size = models.BigIntegerField()
    sha256 = models.TextField()
    path = models.TextField()  # its name in the storage
    run = models.TextField(db_index=True)  # the first to attach it. The row outlives it while an entry refers to it
    team = models.TextField()
    masked = models.BooleanField(default=False)  # set when a sensitive run is pruned
    at = models.DateTimeField()

    def reference(self) -> Reference:
        return Reference(id=self.id, name=self.name, media_type=self.media_type, size=self.size, sha256=self.sha256)


class CatalogueEntry(models.Model):
    """One workflow, step or action in the catalogue, as a worker published it."""

    kind = models.TextField()
    name = models.TextField()
    module = models.TextField()
    description = models.TextField()
    schema = JsonText()
    result_schema = JsonText()
    options = JsonText()
    published_at = models.DateTimeField()

    class Meta:
        db_table = f"{RUNS}_published"
        constraints = [models.UniqueConstraint(fields=["kind", "name", "module"], name="published_once")]


class MaintenanceWindow(models.Model):
    workflow = models.TextField(default="")  # empty: all of them
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(db_index=True)
    reason = models.TextField()
    created_by = models.TextField()
    cancelled = models.BooleanField(default=False)

    ORIGIN = "window "  # no run's id has a space

    @property
    def origin(self) -> str:
        """The `origin` of the pauses that this window makes."""
        return f"{self.ORIGIN}{self.pk}"

    def is_open(self, now: datetime) -> bool:
        return self.starts_at <= now < self.ends_at
