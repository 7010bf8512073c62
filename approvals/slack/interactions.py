"""Answers a click on a gate's button, and the dialogs that it opens. `decisions.decide` has all the rules.

A dialog carries its own state, so any server can take its next step. What a user is told, only they see.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from holdshort.approvals.access import project
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import decisions, edits, filters, kinds, status
from holdshort.approvals.gates.models import Gate, Via
from holdshort.approvals.notifications.senders.slack import Block, paragraph
from holdshort.approvals.slack import fields, messages
from holdshort.approvals.slack.messages import label
from holdshort.runs.conf import in_project
from holdshort.runs.db import project_connections
from holdshort.runs.enums import Verdict
from holdshort.runs.errors import Conflict, Forbidden, Invalid
from holdshort.runs.values import dumps, loads, printable

Payload = dict[str, Any]

_MAX_STATE = _MAX_INPUT = 3000  # Slack's limits for a dialog's `private_metadata`, and for a field
_EDIT, _CONFIRM, _REASON, _INPUT = "edit", "confirm", "reason", "text"


@dataclass(frozen=True, kw_only=True)
class State:
    """What a user has chosen so far, and on which version of which gate."""

    conversation: str
    gate: str
    version: int
    verdict: Verdict
    typed: dict[str, str] = field(default_factory=dict)  # in the fields that were changed
    digest: str | None = None  # of the edit that was previewed

    @classmethod
    def of(cls, payload: Payload) -> "State":
        if "view" in payload:
            state = loads(payload["view"]["private_metadata"])
        else:
            (button,) = payload["actions"]
            state = loads(button["value"]) | {"conversation": payload["channel"]["id"], "verdict": button["action_id"]}
        return cls(**state | {"verdict": Verdict(state["verdict"])})


def click(payload: Payload, state: State) -> Block | None:
    """Approves the gate, or returns the dialog that the verdict needs first."""
    user, gate = _checked(payload, state)
    if state.verdict == Verdict.EDIT and (editable := fields.of(gate)):
        inputs = [_input(id, each.label, each.text, optional=each.text is not None) for id, each in editable.items()]
        return _dialog(_EDIT, state, "Preview", [*messages.evidence(gate), *inputs])
    # A message changes in place, so an edit may have arrived between the reading and the click.
    if kinds.needs_reason(gate, state.verdict) or gate.version > 1:
        return _confirmation(gate, state)
    _decide(user, gate, state, reason=None)
    return None


def submit(payload: Payload, state: State) -> Payload:
    """Takes a dialog's step, and returns the response that tells Slack what to show next."""
    user, gate = _checked(payload, state)
    view = payload["view"]
    typed = {id: block[_INPUT].get("value") or "" for id, block in view["state"]["values"].items()}
    try:
        if view["callback_id"] == _EDIT:
            return {"response_action": "push", "view": _preview(gate, state, typed)}
        _decide(user, gate, state, reason=typed[_REASON])
    except Invalid as error:
        beside = (id for id, each in fields.of(gate).items() if each.path == error.field and id in typed)
        return {"response_action": "errors", "errors": {next(beside, next(iter(typed))): printable(str(error), 300)}}
    return {"response_action": "clear"}


def told(sentence: str) -> Payload:
    """Returns the response that replaces a dialog with one sentence."""
    view = {"type": "modal", "title": label("Holdshort"), "close": label("Close"), "clear_on_close": True}
    return {"response_action": "update", "view": view | {"blocks": [paragraph(sentence)]}}


def _checked(payload: Payload, state: State) -> tuple[User, Gate]:
    """Returns the linked user and the gate, unless it is already plain that this verdict would be refused."""
    who = f"{payload['user'].get('team_id') or payload['team']['id']}/{payload['user']['id']}"
    if not (user := User.objects.filter(slack_id=who).first()):
        raise Forbidden(f"You are not linked to a Holdshort user. Ask an admin to link your Slack id, {who}.")
    if in_project():
        with project_connections.as_in_a_request():
            user = project.refreshed(user)
    try:
        gate = filters.get(user, state.gate)
        if why_not := messages.withheld(gate):  # the gate has changed since its message was posted
            ended = "" if gate.is_open else messages.outcome(gate, sensitive=why_not == messages.SENSITIVE)
            raise Conflict(ended or why_not)
        decisions.require_current(gate, state.version)
        if error := status.check_decide(user, gate, state.verdict):
            raise status.check_open(filters.get(user, gate.id)) or error  # it is not locked, and may be settled by now
    except (Conflict, Forbidden) as refusal:
        decisions.record_refusal(user, state.gate, state.verdict, refusal)
        raise
    return user, gate


def _decide(user: User, gate: Gate, state: State, *, reason: str | None) -> None:
    choice = decisions.Choice(
        verdict=state.verdict,
        reason=reason,
        version=state.version,
        via=Via.SLACK,
        digest=state.digest,
        **fields.read(gate, state.typed),
    )
    decisions.decide(user, gate.id, choice)


def _preview(gate: Gate, state: State, typed: dict[str, str]) -> Block:
    changed = {id: typed[id] for id, each in fields.of(gate).items() if typed[id] != each.text}
    edit = edits.apply(gate, **fields.read(gate, changed), origins={})
    if not edit.is_change:
        raise Invalid("Nothing is changed. Change a field, or approve it as it stands.")
    shown = messages.value("You give", edit.value[0]) if edit.value else messages.value("You change", edit.changes)
    state = replace(state, typed=changed, digest=edit.digest)
    if len(dumps(asdict(state)).encode()) > _MAX_STATE:
        raise Invalid("This edit is too long for Slack. Make it in the console.")
    return _confirmation(gate, state, shown)


def _confirmation(gate: Gate, state: State, *edit: Block) -> Block:
    verdict = paragraph(heading=f"Your verdict: {kinds.verdicts(gate)[state.verdict]}")
    reason = _input(_REASON, "Reason", None, optional=not kinds.needs_reason(gate, state.verdict))
    return _dialog(_CONFIRM, state, "Send", [*messages.evidence(gate), *edit, verdict, reason])


def _dialog(step: str, state: State, button: str, blocks: list[Block]) -> Block:
    return {
        "type": "modal",
        "callback_id": step,
        "private_metadata": dumps(asdict(state)),
        "title": label("Holdshort"),
        "submit": label(button),
        "blocks": blocks,
    }


def _input(id: str, name: str, text: str | None, *, optional: bool) -> Block:
    multiline = id == _REASON or "\n" in (text or "") or len(text or "") > 60
    element = {"type": "plain_text_input", "action_id": _INPUT, "multiline": multiline, "max_length": _MAX_INPUT}
    element |= {"initial_value": text} if text else {}
    return {"type": "input", "block_id": id, "label": label(name), "element": element, "optional": optional}
