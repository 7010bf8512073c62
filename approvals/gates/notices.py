"""Notifies the channels of a gate's policies when the gate opens or is escalated."""

from collections.abc import Iterable
from datetime import UTC

from holdshort.approvals.gates import status
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.gates.queries import public_title
from holdshort.approvals.gates.requirements import ApprovalRequirement
from holdshort.approvals.notifications import outbox
from holdshort.approvals.notifications.models import Channel, ChannelKind
from holdshort.approvals.policies.sentences import either
from holdshort.runs.state.entries import stamp


def opened(*, gate: Gate, **_: object) -> None:
    if gate.version == 1:  # Slack is shown the gate itself, by `approvals.slack`
        _notify(gate, "gate.opened", "Waiting for a decision", set(ChannelKind) - {ChannelKind.SLACK})
    else:
        _notify(gate, "gate.opened", "Edited, and needs more approvals")


def escalated(*, gate: Gate, requirement: ApprovalRequirement, **_: object) -> None:
    _notify(gate, "gate.escalated", f"Escalated to {either(requirement['escalate_to'])}")


def channels(gate: Gate, *kinds: ChannelKind) -> list[str]:
    """Returns the channels of these kinds that the gate's policies name."""
    names = [name for requirement in gate.demands for name in requirement.get("notify", [])]
    return names and list(Channel.objects.filter(name__in=names, kind__in=kinds).values_list("name", flat=True))


def teams(gate: Gate) -> list[str]:
    """Returns the teams whose channels alone may hear of the gate, or none if all may."""
    return [gate.team, *filter(None, gate.guests.split("|"))] if gate.team else []


def _notify(gate: Gate, event: str, heading: str, kinds: Iterable[ChannelKind] = ChannelKind) -> None:
    if not (names := channels(gate, *kinds)):
        return
    title = public_title(gate)
    lines = [title, f"Run {gate.run_id} of {gate.workflow}.", *status.needs(gate)]
    if gate.deadline:
        lines.append(f"Deadline: {gate.deadline.astimezone(UTC):%Y-%m-%d %H:%M} UTC.")
    about = {
        "id": gate.id,
        "run": gate.run_id,
        "workflow": gate.workflow,
        "kind": str(gate.kind),
        "title": title,
        "deadline": gate.deadline and stamp(gate.deadline),
    }
    message = outbox.Message(
        event=event,
        subject=f"{heading}: {title}",
        lines=lines,
        path=outbox.GATE_PAGE.format(gate.id),
        data={"gate": about},
        teams=teams(gate),
    )
    outbox.put(message, names)
