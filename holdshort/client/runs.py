"""The client's calls that start, read and repair runs."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from holdshort.client.connection import Connection, Record, path
from holdshort.client.serializers import UNSET, Moment, given, maybe
from holdshort.runs.enums import ENDED, Status
from holdshort.runs.errors import Invalid, NotFound
from holdshort.runs.sdk.outcomes import Duration

Values = Mapping[str, Any]


class RunCalls(Connection):
    def workflows(self, *, limit: int | None = None) -> list[Record]:
        return self._list("/workflows", limit)

    def start(
        self,
        workflow: str,
        input: Values | None = None,
        id: str | None = None,
        memory: Values | None = None,
        start_at: Moment | None = None,
    ) -> Record:
        """Starts a run. `input` holds the workflow's arguments by name. With an `id`, it is safe to call twice.

        With `start_at`, the run waits until then.
        """
        asked = given(workflow=workflow, input=input, id=id, memory=memory, start_at=start_at)
        return self.request("POST", "/runs", asked)

    def run(self, id: str) -> Record:
        return self.request("GET", path("runs", id))

    def runs(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        parent: str | None = None,
        chain: str | None = None,
        team: str | None = None,
        q: str | None = None,
        limit: int | None = None,
    ) -> list[Record]:
        """Returns runs, newest first."""
        return self._list("/runs", limit, status=status, workflow=workflow, parent=parent, chain=chain, team=team, q=q)

    def wait(self, id: str, timeout: Duration | None = None, *, until: str | Sequence[str] = ()) -> Record:
        """Waits until the run has ended, or has a status named in `until`, and returns it.

        If the run continues as another, this waits for that one.
        """
        wanted = {*ENDED, *([until] if isinstance(until, str) else until)}
        if unknown := wanted - set(Status):
            raise Invalid(f"{unknown.pop()!r} is not one of {', '.join(Status)}.", field="until")

        def look(left: float) -> Record | None:
            nonlocal id
            try:
                run = self.run(id)
            except NotFound:  # the first run of a chain may have been pruned
                if not (later := self.runs(chain=id, limit=1)):
                    raise
                run, id = later[0], later[0].id
            if run.get("continued_as"):
                (run,) = self.runs(chain=run.chain, limit=1)
                id = run.id
            return run if run.status in wanted and not run.get("continued_as") else None

        return self.poll(look, timeout=timeout, what=f"run {id}")

    def steps(self, id: str, *, all: bool = False, limit: int | None = None) -> list[Record]:
        """Returns a run's steps. `all` adds those that were set aside."""
        return self._list(path("runs", id, "steps"), limit, all=all)

    def memory(
        self, id: str, *, at: int | None = None, q: str | None = None, kind: str | None = None, limit: int | None = None
    ) -> list[Record]:
        """Returns a run's memory as it was after step `at`, or as it is now."""
        return self._list(path("runs", id, "memory"), limit, at=at, q=q, kind=kind)

    def memory_difference(
        self, id: str, since: int, *, at: int | None = None, kind: str | None = None, limit: int | None = None
    ) -> list[Record]:
        return self._list(path("runs", id, "memory", "difference"), limit, since=since, at=at, kind=kind)

    def memory_lineage(self, id: str, entry: str) -> Record:
        """Returns which step wrote the memory entry with this id, and which steps read it."""
        return self.request("GET", path("runs", id, "memory", "lineage"), entry=entry)

    def journal(self, id: str, *, after: int = 0, limit: int | None = None) -> list[Record]:
        return self._list(path("runs", id, "journal"), limit, after=after)

    def send_event(self, run: str, name: str, value: Any = None, *, id: str | None = None) -> None:
        """Sends a run an event. With an `id`, it is safe to call twice."""
        self.request("POST", path("runs", run, "events", name), given(value=value, id=id))

    def pause(self, id: str, reason: str, *, until: Moment | None = None) -> Record:
        return self.request("POST", path("runs", id, "pause"), given(reason=reason, until=until))

    def resume(self, id: str, reason: str) -> Record:
        return self.request("POST", path("runs", id, "resume"), given(reason=reason))

    def reveal(self, id: str, reason: str | None = None) -> Record:
        """Unmasks the sensitive values of the run's tree for this user, for half an hour. That is recorded.

        A user who may see only one of the run's gates gets nothing of the run but its `id`.
        """
        return self.request("POST", path("runs", id, "reveal"), given(reason=reason)) or Record({"id": id})

    def abort(self, id: str, reason: str) -> Record:
        return self.request("POST", path("runs", id, "abort"), given(reason=reason))

    def retry(
        self,
        id: str,
        reason: str | None = None,
        *,
        from_step: int | None = None,
        memory: Values | None = None,
        forget: Sequence[str] | None = None,
        instructions: str | None = None,
        arguments: Values | None = None,
        output: Any = UNSET,
        effects: Mapping[Any, str] | None = None,
        keep: Sequence[str] | None = None,
        drop_events: Sequence[int] | None = None,
        plan: str | None = None,
        dry_run: bool = False,
    ) -> Record:
        """Retries a run and returns it, or with `dry_run` returns the plan.

        Pass the plan's token as `plan` to have the call refused if the run or the request has changed since. `keep`
        takes ids from the plan's `edits`, and `drop_events` takes seqs from its `events`.
        """
        edits = given(memory=memory, forget=forget, instructions=instructions, arguments=arguments, effects=effects)
        edits |= given(keep=keep, drop_events=drop_events)
        asked = given(reason=reason, from_step=from_step, plan=plan, dry_run=dry_run)
        return self.request("POST", path("runs", id, "retry"), asked | edits | maybe("output", output))

    def rollback(
        self,
        id: str,
        reason: str | None = None,
        *,
        from_step: int,
        mode: Literal["memory", "soft", "hard"],
        then: Literal["pause", "abort"] | None = None,
        keep: Sequence[str] | None = None,
        drop_events: Sequence[int] | None = None,
        plan: str | None = None,
        dry_run: bool = False,
    ) -> Record:
        """Rolls a run back. `keep`, `drop_events`, `dry_run` and `plan` are as for `retry`."""
        asked = given(reason=reason, from_step=from_step, mode=mode, then=then, plan=plan, dry_run=dry_run)
        return self.request("POST", path("runs", id, "rollback"), asked | given(keep=keep, drop_events=drop_events))
