"""Takes an action from proposal to approval: earlier equal effects, policies, the gate and an operator's edit."""

import inspect
from contextlib import suppress
from typing import Any

from django.db.models import Q, QuerySet

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.engine import edits
from holdshort.runs.engine.execution import Execution
from holdshort.runs.enums import GateKind, Verdict
from holdshort.runs.errors import Invalid
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import Effect, EffectState, Run
from holdshort.runs.operations import effects
from holdshort.runs.operations.gatekeeper import Proposal
from holdshort.runs.schemas.signatures.signature import edit_arguments
from holdshort.runs.sdk import definitions, identity
from holdshort.runs.sdk.context import Arguments
from holdshort.runs.state import payloads
from holdshort.runs.state.history import Edit
from holdshort.runs.state.steps import GateRecord, Step
from holdshort.runs.values import (
    Json,
    Unstorable,
    brief,
    decode,
    dumps,
    encode,
    fingerprint,
    plain,
    printable,
    same,
    same_plain,
    titles,
)

Action = definitions.Action[..., Any]

MAX_EARLIER_EFFECTS = 20  # the most earlier effects that a gate shows

_ALREADY = "This action was already taken, or may have been, with other arguments."
_NAMESAKE = (
    "An action of this name was already taken, or may have been, with these arguments. "
    "It belonged to another function or object, or to this one with other settings."
)


def require_same_proposal(execution: Execution, action: Action, step: Step, arguments: Arguments) -> None:
    if step.proposal is None:
        return
    if step.proposal.given != _given(action, arguments):
        recorded, now = brief(plain(step.proposal.arguments)), _preview(action, arguments)
        execution.mismatch(
            f"the record proposes {step.name} with {dumps(recorded)}, but the code proposes {dumps(now)}"
        )
    # An optional parameter that was added since is no mismatch: see `show_added`.
    if not step.finished:
        if step.proposal.module not in ("", _class_of(action)):
            shown = definitions.register.find(action.kind, action.name, step.proposal.module + identity.REQUIRED)
            if shown and shown.address.scope != action.address.scope:  # otherwise its class was only renamed or moved
                execution.mismatch(
                    f"the record proposes {step.name} of {shown.address.scope}, but the code proposes another one"
                )
        had, now_has = list(plain(step.arguments)), list(action.signature.schema.get("properties", ()))
        if not action.signature.accepts(had):
            execution.mismatch(
                f"the record has {step.name}({', '.join(had)}), but the code has {step.name}({', '.join(now_has)})"
            )


def propose(execution: Execution, action: Action, arguments: Arguments) -> None:
    signature, edit = action.signature, execution.edit
    try:
        given = _given(action, arguments)
        checked = encode(_checked(action, signature.bind(*arguments), edit), path="arguments")
    except (Invalid, Unstorable) as error:
        if edit and edit.output:
            execution.record(
                execution.completed(output=edits.corrected_output(execution, action, edit), source="operator")
            )
            return
        if edit and edit.arguments:
            raise edits.correction_error(execution, edit, "arguments", error) from None
        message = f"{action.name}: {error}"
        if inspect.isfunction(action.function) and _class_of(action) and not action.is_method:
            message += " (If this action is a method, call its first parameter self or cls.)"
        refusal = payloads.Error(type="InvalidArguments", message=printable(message, 4000))
        preview = _preview(action, arguments)
        execution.record(execution.failed(preview=preview, error=refusal, final=True, labels=list(action.labels)))
        return
    output = [edits.corrected_output(execution, action, edit)] if edit and edit.output else []

    def work(tx: Transition) -> None:
        # An effect that the proposal reuses, or that its gate shows, brings the labels of the run that made it.
        makers: list[Run] = []
        if effects.any_detached(tx.run, action.name):
            makers += Run.objects.filter(id__in=effects.detached(tx.run, action.name).values("run")).only("lifecycle")
        labels = sorted({*action.labels, *(label for maker in makers for label in maker.life.labels)})
        masked = any(maker.life.masked for maker in makers)
        proposed = payloads.ActionProposed(
            name=action.name, arguments=checked, given=given, labels=labels, masked=masked
        )
        proposed.module = _class_of(action)
        execution.append(tx, proposed)
        if output:
            _replace_result(execution, tx, action, output[0])
        elif not (makers and reuse_effect(execution, tx, action, checked, or_proposed=True)):
            _judge(
                execution, tx, action, checked, edit, _earlier_effects(execution, tx, action, checked) if makers else []
            )

    execution.transact(work)


def reuse_effect(execution: Execution, tx: Transition, action: Action, arguments: Json, *, or_proposed: bool) -> bool:
    """Attaches a standing effect that this call would repeat, with its result or its doubt. Returns whether it did."""
    wanted = known_fingerprint(tx.run, action, arguments)
    effect = effects.equal_to(own_effects(execution, tx.run, action), wanted, or_proposed=or_proposed)
    if effect is None:
        return False
    if effect.state == EffectState.POSSIBLY_DONE and effect.idempotent and action.idempotent and effect.ran == wanted:
        return False  # the action will be called again with that effect's key
    effects.attach(effect, tx.run, execution.number)
    if effect.result and not effect.undo_started:
        edit = effect.edit if effect.ran != wanted else None
        reused = {
            "arguments": effect.arguments,
            "output": effect.result[0],
            "effect": effect.id,
            **effects.writes_of(effect),
            "edit": edit or None,
        }
        execution.append(tx, execution.completed(source="reused", **reused))
    else:
        unknown = (
            "Its undo was started, with no known result." if effect.undo_started else "Its outcome was never recorded."
        )
        error = (
            effect.error
            if effect.error and not effect.undo_started
            else payloads.Error(type="Unknown", message=unknown)
        )
        execution.append(tx, payloads.DoubtInherited(effect=effect.id, arguments=effect.arguments, error=error))
    return True


def own_effects(execution: Execution, run: Run, action: Action) -> QuerySet[Effect]:
    """Returns the detached effects that this action made, without those of other actions with its name."""
    named = effects.detached(run, action.name)
    if action.permitted:  # an integration defines such an action again for each call
        return named
    if not action.registered:
        return named.filter(module=definitions.register.address_of(action))
    addresses = named.order_by().values_list("module", flat=True).distinct()
    return named.filter(
        module__in=[at for at in addresses if definitions.register.made(at, action, execution.receiver)]
    )


def known_fingerprint(run: Run, action: Action, arguments: Json) -> str:
    """Returns the fingerprint under which the effects table has this call.

    A call that was made before the action gained a parameter is recorded without it. It is the same call as one that
    leaves that parameter at its default. The oldest and the newest effects show which parameters the action has had.
    """
    wanted, standing = fingerprint(arguments), effects.detached(run, action.name).filter(state__in=effects.STANDING)

    def stands(candidate: str) -> bool:
        return standing.filter(Q(ran=candidate) | Q(proposed=candidate)).exists()

    if not action.signature.missing_defaults(()) or stands(wanted):
        return wanted
    for had in {
        frozenset(effect.arguments)
        for effect in (*standing[:MAX_EARLIER_EFFECTS], *standing.reverse()[:MAX_EARLIER_EFFECTS])
    }:
        earlier = {name: value for name, value in arguments.items() if name in had}
        with suppress(Unstorable):
            if same(earlier | encode(action.signature.missing_defaults(had)), arguments) and stands(
                fingerprint(earlier)
            ):
                return fingerprint(earlier)
    return wanted


def show_added(execution: Execution, action: Action, step: Step, added: dict[str, Any]) -> None:
    """Opens a gate again for an approved call, because the action has gained defaults that nobody has seen."""
    why = [f"Since this call was approved, {action.name} has gained {', '.join(added)}, shown here with the default."]
    if step.doubt:
        why.append("An earlier call of this action may already have gone through.")
    already = step.gates[-1].opened.context.get("already") if step.gates else None
    context: dict[str, Json] = {"already": already} if already else {}
    if step.effect:  # its idempotency key has been sent, and must not be sent with other arguments
        context["verdicts"] = [str(Verdict.APPROVE), str(Verdict.SKIP)]
    content = describe(action, step.arguments | encode(added, path="arguments"), why=why, context=context)
    content["demands"] = step.demands
    execution.hold(GateKind.ACTION, action.name, schema=action.signature.schema, **content)


def check_edit(execution: Execution, action: Action, step: Step, gate: GateRecord) -> None:
    """Approves the edited arguments, or opens the gate again.

    It opens again if the code's own checks reject or change the arguments, or if the edit would make a second effect
    beside one that the gate did not show.
    """
    assert gate.decided is not None
    changed = {name: change["to"] for name, change in gate.decided.changes.items()}
    arguments, why = step.arguments, []
    context: dict[str, Json] = {"sent": changed}
    try:
        current = decode(step.arguments)
        checked = edit_arguments(action.signature, current, changed, gate.decided.origins)
        arguments = encode(current | checked.value, path="arguments")
    except (Invalid, Unstorable) as error:
        why.append(edits.refused(gate, error))
    else:
        why += [edits.altered(gate)] if checked.altered else []
    already = gate.opened.context.get("already", [])
    if unseen := [
        e
        for e in backend.retry_until_available(lambda: _edited_away(execution, action, step, arguments))
        if e not in already
    ]:
        why.insert(0, _ALREADY)
        context["already"] = [*unseen, *already]
    if not why:
        execution.record(payloads.EditChecked(arguments=arguments))
        return
    content = describe(action, arguments, why=why, context=gate.opened.context | context)
    content["demands"] = gate.decided.demands
    execution.hold(GateKind.ACTION, action.name, schema=action.signature.schema, **content)


def describe(action: Action, arguments: Json, *, why: list[str], context: dict[str, Json]) -> dict[str, Any]:
    """Returns the content that all gates about an action share."""
    about = {"undoable": action.undo is not None, "idempotent": action.idempotent}
    return {
        "title": action.title,
        "category": action.category,
        "arguments": arguments,
        "why": why,
        "context": about | action.gate_context | context,
    }


def _checked(action: Action, named: dict[str, Any], edit: Edit | None) -> dict[str, Any]:
    """Returns the arguments after defaults and validators, with the changes of a retry applied."""
    signature = action.signature
    if not (edit and edit.arguments):
        return signature.check(named)
    with suppress(Invalid):
        current = signature.check(named)
        return {**current, **edit_arguments(signature, current, edit.arguments, edit.origins).value}
    # The workflow's own arguments may be invalid, and the edit may be what repairs them.
    return signature.check(named | edit_arguments(signature, named, edit.arguments, edit.origins).value)


def _class_of(action: Action) -> str:
    """Returns the address of the class that defines the action, or "" if no class does."""
    module, scope, *_ = action.address
    return str(identity.Address(module, scope)) if identity.is_class(scope) else ""


def _earlier_effects(execution: Execution, tx: Transition, action: Action, arguments: Json) -> list[Json]:
    """Returns the standing effects of this name that the call would not reuse, those with equal arguments first."""
    others = effects.detached(tx.run, action.name).filter(state__in=effects.STANDING)
    equal = Q(ran=known_fingerprint(tx.run, action, arguments))
    of_namesakes = others.filter(equal).exclude(id__in=own_effects(execution, tx.run, action))
    latest = [*of_namesakes.reverse()[:MAX_EARLIER_EFFECTS], *others.exclude(equal).reverse()[:MAX_EARLIER_EFFECTS]]
    return [effect.shown() for effect in latest[:MAX_EARLIER_EFFECTS]]


def _edited_away(execution: Execution, action: Action, step: Step, arguments: Json) -> list[Json]:
    """Returns the standing effects whose key the proposal would have shared, but the edited arguments do not."""
    assert step.proposal is not None
    equal = effects.detached(Run.objects.get(id=execution.history.run), action.name).filter(
        ran=fingerprint(step.proposal.arguments)
    )
    return [effect.shown() for effect in equal.filter(state__in=effects.STANDING).exclude(ran=fingerprint(arguments))]


def _repeats_by_question(arguments: Json, earlier: list[Json]) -> bool:
    """Returns whether an earlier call is repeated by answering a question, for which no permit's gate showed it."""
    asked = {call["name"] for call in arguments["calls"] if "answers" in call}
    return any(call["name"] in asked for effect in earlier for call in effect["arguments"]["calls"])


def _judge(
    execution: Execution, tx: Transition, action: Action, arguments: Json, edit: Edit | None, earlier: list[Json]
) -> None:
    shown, labels = plain(arguments), tx.life.labels
    if action.permitted and not _repeats_by_question(shown, earlier):
        title = titles.render(action.title, shown)
        execution.append(
            tx, payloads.ActionAllowed(name=action.name, title=title, why=["Each of its calls was approved."])
        )
        return
    result = runs_app().gatekeeper.judge(
        Proposal(
            workflow=tx.run.route,
            action=action.name,
            category=action.category,
            arguments=shown,
            labels=frozenset(labels),
        )
    )
    why = list(result.why) if result.hold else []
    why += [action.always_held] if action.always_held else []
    if earlier:
        why.insert(0, _NAMESAKE if same_plain(earlier[0]["arguments"], shown) else _ALREADY)
    if not why:
        title = titles.render(action.title, shown)
        allowed = result.allowing(action.name, title=title, category=action.category, labels=labels)
        tx.append(allowed, actor=result.by, step=execution.number)
        return
    if edit and edit.arguments:
        why.append(f"{edit.by} changed {', '.join(edit.arguments)} in a retry.")
    content = describe(action, arguments, why=why, context={"already": earlier} if earlier else {})
    execution.open_gate(tx, GateKind.ACTION, action.name, schema=action.signature.schema, **content)


def _replace_result(execution: Execution, tx: Transition, action: Action, output: Json) -> None:
    """Records the result that an operator gave this action in a retry, and attaches the step's earlier effect."""
    effect = (
        own_effects(execution, tx.run, action)
        .filter(run=tx.run, step=execution.number, state__in=effects.STANDING)
        .last()
    )
    known: dict[str, Any] = {}
    if effect:
        effects.attach(effect, tx.run, execution.number, state=EffectState.DONE, result=[output])
        known = {"effect": effect.id, "arguments": effect.arguments, **effects.writes_of(effect)}
    execution.append(tx, execution.completed(output=output, source="operator", **known))


def _given(action: Action, arguments: Arguments) -> str:
    try:
        return fingerprint(action.given or encode(action.signature.bind(*arguments), path="arguments"))
    except (Invalid, Unstorable):
        return ""


def _preview(action: Action, arguments: Arguments) -> dict[str, Json]:
    try:
        return brief(action.signature.bind(*arguments))
    except Invalid:
        return brief({str(place): value for place, value in enumerate(arguments[0], start=1)} | arguments[1])
