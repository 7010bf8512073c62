"""One-line summaries of runs, gates and progress."""

from collections.abc import Mapping

from holdshort.cli.terminal import when
from holdshort.runs.values import Json

Fields = Mapping[str, Json]


def error(failure: Fields | None) -> str:
    return f"{failure['type']}: {failure['message']}" if failure else ""


def status_detail(run: Fields) -> str:
    """Returns what follows a run's status: why it failed, why it is paused, or what it waits for."""
    if run["status"] == "failed":
        step = run["error"].get("step")
        return (f"at step {step}, " if step else "") + f"with {error(run['error'])}"
    if run.get("continued_as"):
        return f"and continued as run {run['continued_as']}"
    if run["status"] == "paused" and run["pause"]:
        return f"{_until(run['pause'])} ({run['pause']['reason']})".lstrip()
    if run["status"] == "waiting" and (wait := run["waiting_on"]):
        causes = {
            "gate": f"at gate {wait['gate']}",
            "event": f"for the event {wait['name']}",
            "children": "for its child runs",
            "turn": "for its turn",
            "agent": "for its agent to report the result",
            "rate_limit": f"to call {wait['name']}, which is limited to {wait['rate']},"
            if wait.get("rate")
            else "out a rate limit",
            "start": "to start,",
            "backoff": "to try again",
        }
        return f"{causes.get(wait['kind'], 'in a sleep')} {_until(wait)}".rstrip()
    return ""


def of_run(run: Fields) -> str:
    verb = {"failed": "failed", "completed": "completed", "aborted": "was aborted"}.get(run["status"])
    pending = "abort" if run["abort"] else "pause" if run["pause"] and run["status"] != "paused" else ""
    soon = f", and will {pending} after its step in flight" if pending and run["status"] == "running" else ""
    return f"Run {run['id']} {verb or 'is ' + run['status']} {status_detail(run)}".rstrip(" .") + f"{soon}."


def of_gate(gate: Fields) -> str:
    outcome = gate.get("outcome", gate["status"])
    state = f"is {outcome}" if outcome == gate["status"] else f"is settled ({outcome})"
    return " ".join([f"Gate {gate['id']} {state}: {gate['title']}".rstrip(".") + ".", *gate["needs"]])


def what_happened(entry: Fields) -> str:
    """Returns an entry's sentence without its actor, for a table that has a column for that."""
    return str(entry["sentence"].removeprefix(f"{entry['actor']} "))


def progress(entry: Fields) -> str:
    """Returns the line that `holdshort run` prints for an entry, or an empty string for the engine's bookkeeping."""
    payload, step = entry["payload"], f"{entry['step'] or '':>4}"
    match entry["kind"]:
        case "step_completed" if payload.get("type") == "spawn":
            return f"{step}  {payload['name']} started in child runs: {len(payload.get('output') or ())}"
        case "step_completed":
            return f"{step}  {payload['name']} done" + (
                f" in {payload['ms'] / 1000:.1f}s" if payload.get("ms", 0) > 50 else ""
            )
        case "attempt_failed":
            again = ", and will try again" if payload.get("retry_at") else ""
            return f"{step}  {payload['name']} failed{again}: {error(payload['error'])}"
        case "gate_opened":
            return f"{step}  {payload['name']} is held at gate {payload['gate']}"
        case "child_ended":
            return f"{step}  child run {payload['child']} ended {error(payload.get('error'))}".rstrip()
        case "decided" | "paused" | "resumed" | "rescued" | "undone":
            return f"{step}  {entry['sentence']}"
        case _:
            return ""


def _until(wait: Fields) -> str:
    return f"until {when(wait['until'])}" if wait.get("until") else ""
