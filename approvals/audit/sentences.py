"""Describes entries in sentences, such as "ada changed amount from 480 to 120 and approved “Refund 120 on A7”"."""

from collections.abc import Mapping
from typing import assert_never

from holdshort.approvals.gates.models import BUDGET
from holdshort.runs.enums import SYSTEM, GateKind, GateStatus, Mode, Verdict, scope_of
from holdshort.runs.operations import scopes
from holdshort.runs.state import payloads as p
from holdshort.runs.state.entries import Entry, NewerFormat
from holdshort.runs.values import Json, dumps, loads, plain, printable, titles

_USUALLY = {Verdict.APPROVE: "approved", Verdict.EDIT: "edited", Verdict.SKIP: "skipped"}
_DECIDED: dict[tuple[str, str], str] = {
    (GateKind.REVIEW, Verdict.APPROVE): "kept the output of {name}",
    (GateKind.REVIEW, Verdict.EDIT): "replaced the output of {name} with {value}",
    (GateKind.QUESTION, Verdict.EDIT): "answered {title} with {value}",
    (GateKind.OVERRUN, Verdict.APPROVE): "granted {name} more time",
    (BUDGET, Verdict.APPROVE): "granted {name} its budget again",
    (GateKind.IN_DOUBT, Verdict.APPROVE): "found that {title} did not happen, and let it run",
    (GateKind.IN_DOUBT, Verdict.EDIT): "found that {title} happened, with the result {value}",
    (GateKind.IN_DOUBT, Verdict.SKIP): "left {title} in doubt",
    (GateKind.DRIFT, Verdict.APPROVE): "let {title} go ahead on the old fact",
    (GateKind.DRIFT, Verdict.EDIT): "took the new fact, and had the steps before {title} redone",
    (GateKind.UNDO_FAILED, Verdict.APPROVE): "had {title} tried again",
    (GateKind.UNDO_FAILED, Verdict.SKIP): "marked {title} as done by hand",
    (GateKind.UNDO_FAILED, Verdict.ABORT): "stopped undoing at {title}",
    (GateKind.REWIND, Verdict.APPROVE): "agreed to {title}",
    (GateKind.REWIND, Verdict.SKIP): "declined {title}",
}
# The wording for a further approval of a value that someone else gave.
_AGREED = {
    GateKind.REVIEW: "agreed with the value {value} for {title}",
    GateKind.QUESTION: "agreed with the answer {value} to {title}",
    GateKind.IN_DOUBT: "agreed that {title} happened, with the result {value}",
}
# The verdicts whose own name, such as `edit`, would misreport what was decided.
_VERDICTS: dict[tuple[str, str], str] = {
    (GateKind.QUESTION, Verdict.EDIT): "answer",
    (GateKind.IN_DOUBT, Verdict.APPROVE): "it did not happen",
    (GateKind.IN_DOUBT, Verdict.EDIT): "it happened",
    (GateKind.IN_DOUBT, Verdict.SKIP): "leave in doubt",
    (GateKind.DRIFT, Verdict.APPROVE): "act on the old fact",
    (GateKind.DRIFT, Verdict.EDIT): "take the new fact",
    (GateKind.UNDO_FAILED, Verdict.APPROVE): "try again",
    (GateKind.UNDO_FAILED, Verdict.SKIP): "undone by hand",
    (GateKind.UNDO_FAILED, Verdict.ABORT): "stop undoing",
}


def verdict_and_reason(entry: Entry) -> tuple[str, str]:
    """Returns a decision's verdict and any entry's reason, each empty where there is none."""
    payload = loads(entry.payload)
    if not isinstance(payload, dict):
        return "", ""
    return verdict(payload) if entry.kind == p.Kind.DECIDED else "", printable(str(payload.get("reason") or ""))


def verdict(decided: Mapping[str, Json]) -> str:
    """Returns the verdict in the payload of a `decided` entry, as what it means for its kind of gate."""
    kind, given = decided.get("type", ""), str(decided.get("verdict", ""))
    if given == Verdict.APPROVE and decided.get("edit") and kind in (GateKind.QUESTION, GateKind.IN_DOUBT):
        given = Verdict.EDIT  # a further approval, of the value that someone else gave
    return _VERDICTS.get((kind, given), given)


def of(entry: Entry) -> str:
    return f"{entry.actor} {summary(entry)}"


def summary(entry: Entry) -> str:
    """Returns what the entry's actor did: its sentence without the subject."""
    if scope := scope_of(entry.run):
        return _in_scope(scope, entry.kind, loads(entry.payload))
    if entry.run != SYSTEM:
        try:
            return _in_run(entry.body(), entry.step, entry.actor)
        except NewerFormat:
            return _unknown(entry.kind, loads(entry.payload))
    try:
        return _in_system(entry.kind, loads(entry.payload))
    except (KeyError, TypeError):
        return _unknown(entry.kind, loads(entry.payload))


def _in_run(body: p.Payload, step: int | None, actor: str) -> str:
    match body:
        case p.Decided():
            return _decided(body)
        case p.Rewound():
            return _rewound(body, step)
        case p.Started() if body.starters:
            return f"started {body.workflow} from a schedule, for {', '.join(_few(body.starters))}"
        case p.Started():
            return f"started {body.workflow}" + (f", continuing run {body.previous['run']}" if body.previous else "")
        case p.InputChecked():
            return "checked the input"
        case p.Claimed():
            return "took the run"
        case p.Released():
            return _because("let go of the run", body.why)
        case p.Rescued():
            return f"rescued the run from the lost worker {body.worker}"
        case p.Waiting():
            return f"parked the run ({' '.join(filter(None, (body.on.replace('_', ' '), body.name)))})"
        case p.Woken():
            return "woke the run"
        case p.Paused():
            return _because(f"paused the run{f' until {_time(body.until)}' if body.until else ''}", body.reason)
        case p.Resumed():
            return _because("resumed the run", body.reason)
        case p.AbortRequested():
            return _because("asked to abort the run", body.reason)
        case p.Aborted():
            return _because("aborted the run" + f", as {body.by} asked" * (body.by != actor), body.reason)
        case p.Completed() if body.continued_as:
            return f"continued the run as run {body.continued_as}"
        case p.Completed():
            return f"completed the run with {_shown(plain(body.output))}"
        case p.Failed():
            return f"saw the run fail with {_error(body.error)}"
        case p.StepOpened():
            return f"began step {step}, {body.name}"
        case p.StepCompleted():
            notes = ", ".join(filter(None, (body.source, "unverified" * body.unverified)))
            return f"completed step {step}, {body.name}{f' ({notes})' if notes else ''}"
        case p.Verified():
            return f"{'verified' if body.passed else 'ended the verification of'} step {step}, {body.name}"
        case p.WriteSettled():
            return f"{'made' if body.version else 'skipped'} the write of “{body.key}” to {body.scope}"
        case p.AttemptFailed():
            return (
                f"saw {'' if body.final else 'an attempt at '}step {step}, {body.name}, fail with {_error(body.error)}"
            )
        case p.StepCancelled():
            return f"cancelled step {step}, {body.name}"
        case p.CostReported():
            return f"recorded the cost of a cancelled call of {body.name}"
        case p.PatchMarked():
            return f"marked the patch “{body.name}”"
        case p.ActionProposed():
            return f"proposed {body.name} with {_shown(plain(body.arguments))}"
        case p.ActionAllowed():
            return f"let “{body.title}” through"
        case p.EditChecked():
            return f"checked the edited arguments of step {step}"
        case p.FactChecked():
            return f"checked that the result of {body.name} still holds"
        case p.DoubtInherited():
            return f"found that step {step} may have been carried out already"
        case p.ActionStarted():
            return f"called {body.name}"
        case p.LateResult():
            return f"recorded a late result of {body.name}"
        case p.GateOpened():
            title = titles.render(body.title, plain(body.arguments) or {})
            return f"held “{title}” at a gate of kind {body.type.replace('_', ' ')}"
        case p.GateWithdrawn():
            return _because("withdrew a gate", body.why)
        case p.Assigned():
            return _because(f"handed “{body.title}” to {body.to or 'nobody in particular'}", body.note)
        case p.DeadlinePassed():
            to = f", and escalated it to {', '.join(body.escalated_to)}" if body.escalated_to else ""
            return f"found “{body.title}” past its deadline{to}"
        case p.EventSent():
            return f"sent the event “{body.name}” with {_shown(plain(body.value))}"
        case p.ChildEnded():
            return f"saw the child run {body.child} {f'fail with {_error(body.error)}' if body.error else 'complete'}"
        case p.ChildReopened():
            return f"saw the child run {body.child} reopen"
        case p.UndoRequested():
            return _because(
                f"asked to undo {len(body.effects)} side effect{'s' * (len(body.effects) != 1)}", body.reason
            )
        case p.UndoStarted():
            return f"began to undo “{body.title}”"
        case p.Undone():
            return f"marked “{body.title}” as undone by hand" if body.by_hand else f"undid “{body.title}”"
        case p.UndoEnded():
            return _because("stopped undoing, and left", ", ".join(body.left)) if body.left else "finished undoing"
        case _:
            assert_never(body)


def _decided(body: p.Decided) -> str:
    title = f"“{body.title}”"
    if body.verdict == Verdict.APPROVE and body.edit and body.type in _AGREED:
        text = _AGREED[body.type].format(title=title, value=_shown(body.value))
    elif words := _DECIDED.get((BUDGET if body.of_budget else body.type, body.verdict)):
        text = words.format(title=title, name=body.name, value=_shown(body.value))
    elif body.verdict == Verdict.ABORT:
        text = f"aborted the run at {title}"
    elif body.verdict == Verdict.EDIT and body.changes:
        text = f"changed {_changes(body.changes)} and approved {title}"
    else:
        text = f"{_USUALLY[Verdict(body.verdict)]} {title}" + (f" as {body.edit['by']} edited it" if body.edit else "")
    return _because(text + " (more approvals were needed)" * (body.outcome == GateStatus.OPEN), body.reason)


def _rewound(body: p.Rewound, step: int | None) -> str:
    if body.rejected:
        return f"discarded the steps that relied on step {body.rejected}, whose result was rejected"
    if body.mode != Mode.RETRY:
        return _because(f"rolled the run back to before step {step} ({body.mode})", body.reason)
    edits = [
        *(f"set “{write['key']}” to {_shown(plain(write['value']))}" for write in body.memory),
        *(f"removed “{key}”" for key in body.forget),
        *(["gave new instructions"] if body.instructions else []),
        *(f"set the argument {name} to {_shown(value)}" for name, value in body.arguments.items()),
        *(f"gave the output {_shown(plain(output) if body.exact else output)}" for output in body.output),
        *(f"chose to {effect['fate']} “{effect['title']}”" for effect in body.effects if effect["fate"] != "keep"),
    ]
    return _because(", ".join([f"retried from step {step}", *_few(edits)]), body.reason)


def _in_scope(scope: str, kind: str, payload: dict[str, Json]) -> str:
    entry = f"version {payload.get('version')} of “{payload.get('key')}” in {scope}"
    if kind == scopes.WRITTEN:
        writer = f", for step {payload['step']} of run {payload['run']}" if "run" in payload else ""
        return _because(f"wrote {_shown(plain(payload['value']))} as {entry}{writer}", payload["reason"])
    return _because(f"retracted {entry}", payload["reason"]) if kind == scopes.RETRACTED else _unknown(kind, payload)


def _in_system(kind: str, payload: dict[str, Json]) -> str:
    match kind:
        case "user_added":
            groups = f", in {', '.join(payload['groups'])}" if payload["groups"] else ""
            return f"added the user {payload['name']} as {payload['role']}{groups}"
        case "user_changed":
            changed = [_changes(payload["changes"]), "a new password" if payload["password"] else ""]
            return f"changed the user {payload['name']}: {', '.join(filter(None, changed))}"
        case "signed_in":
            return _counted(f"signed in by {payload['by']}, from {payload['address'] or 'this machine'}", payload)
        case "signed_out":
            return _counted("signed out", payload)
        case "sign_in_refused":
            return _counted(
                f"refused a sign-in as {payload['name'] or 'an unknown name'}, from {payload['address']}", payload
            )
        case "decision_refused":
            return _counted(f"tried to {payload['tried']} a gate, and was refused: {payload['why']}", payload)
        case "user_locked":
            return f"locked the password of {payload['name']}, after repeated failures"
        case "token_revoked":
            return f"revoked {payload['name']}'s token {payload['token']} {payload['label']}".strip()
        case "revealed":
            return _because(f"revealed the sensitive values of run {payload['run']}", payload["reason"])
        case "scope_revealed":
            return _because(f"revealed the sensitive values of the scope {payload['scope']}", payload["reason"])
        case "audit_exported":
            part = "part of " * ("filters" in payload)
            return f"exported {part}the audit trail as {payload['format']}{', unmasked' if payload['revealed'] else ''}"
        case "audit_verified":
            return f"verified the audit trail, and found it {'intact' if payload['intact'] else 'broken'}"
        case "seal_key_rotated":
            return f"replaced the seal key with {payload['key']}"
        case "seals_restarted":
            return _because("restarted the chain of seals", payload["reason"])
        case "pruned":
            return f"pruned {', '.join(_few([run for run, _, _ in payload['heads']]))}"
        case "token_added":
            return f"made a token for {payload['name']}"
        case "policy_added" | "policy_changed" | "policy_deleted":
            return f"{kind.partition('_')[2]} the policy “{payload['name']}”: {payload['sentence']}"
        case "maintenance_scheduled" | "maintenance_cancelled":
            period = f"from {_time(payload['from'])} until {_time(payload['until'])}"
            window = f"{payload['workflow'] or 'all workflows'} {period}"
            return _because(f"{kind.partition('_')[2]} maintenance of {window}", payload["reason"])
        case _:
            sentence: str = payload["sentence"]
            return sentence[:1].lower() + sentence[1:]


def _counted(text: str, payload: dict[str, Json]) -> str:
    text += f" ({payload['unrecorded']:,} more before this were only counted)" if "unrecorded" in payload else ""
    return f"{text} (more like this within the hour are only counted)" if "last" in payload else text


def _unknown(kind: str, payload: Json) -> str:
    """Describes an entry of an unknown kind from its name: `token_revoked` becomes "revoked the token"."""
    noun, _, verb = kind.rpartition("_")
    text = f"{verb} the {noun}" if noun and verb.endswith("ed") else f"recorded “{kind}”"
    named = payload.get("name") if isinstance(payload, dict) else None
    return text.replace("_", " ") + (f" “{_shown(named)}”" if named else "")


def _changes(changes: Mapping[str, Json]) -> str:
    return ", ".join(_few([f"{name} from {_shown(c['from'])} to {_shown(c['to'])}" for name, c in changes.items()]))


def _few(parts: list[str]) -> list[str]:
    return parts if len(parts) <= 6 else [*parts[:5], f"and {len(parts) - 5:,} more"]


def _shown(value: Json) -> str:
    return printable(value if isinstance(value, str) and value else dumps(value), 160)


def _error(error: p.Error) -> str:
    return printable(f"{error['type']}: {error['message']}", 300)


def _time(stamp: str) -> str:
    return f"{stamp[:16].replace('T', ' ')} UTC"


def _because(text: str, reason: str) -> str:
    return f"{text}: {reason}" if reason else text
