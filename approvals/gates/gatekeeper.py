"""The engine's `Gatekeeper`: judges proposals by the stored policies, and opens and withdraws gates."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import cast

from django.db.models import Sum

from holdshort.approvals.access.models import User
from holdshort.approvals.gates import kinds, requirements, signals, status
from holdshort.approvals.gates.models import BUDGET, Gate
from holdshort.approvals.gates.requirements import ApprovalRequirement, Approver
from holdshort.approvals.policies import evaluator as policy_evaluator
from holdshort.approvals.policies import store
from holdshort.approvals.policies.rules import OnDeadline, Rule, listed
from holdshort.runs.db import statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM, GateKind, GateStatus
from holdshort.runs.journal.transitions import Transition, descendants
from holdshort.runs.models import Run
from holdshort.runs.operations import budgets
from holdshort.runs.operations.gatekeeper import PolicyResult, Proposal
from holdshort.runs.state import payloads as p
from holdshort.runs.values import Json, plain, titles


class PolicyGatekeeper:
    def judge(self, proposal: Proposal) -> PolicyResult:
        found = policy_evaluator.judge(store.rules(), proposal)
        deciding = found.holds if found.held else found.allows
        by = f"policy:{deciding[0].name}" if deciding else SYSTEM
        return PolicyResult(
            hold=found.held, why=found.why, by=by, policies={rule.name: rule.version for rule in deciding}
        )

    def allowance(self, proposal: Proposal) -> timedelta | None:
        endless = replace(proposal, active=timedelta.max)
        holds = policy_evaluator.judge(store.rules(), endless).holds
        return min(filter(None, (rule.match.allowance(proposal.expected) for rule in holds)), default=None)

    def cost_limits(self, proposal: Proposal) -> list[float]:
        holds = policy_evaluator.judge(store.rules(), replace(proposal, cost=math.inf)).holds
        return [float(rule.match.cost_over) for rule in holds if rule.match.cost_over]

    def budget_gates(self, run: Run) -> tuple[float, str]:
        overruns = Gate.objects.filter(kind=GateKind.OVERRUN).only("kind", "status", "context")
        in_tree = (*overruns.filter(run=run), *overruns.filter(run__in=descendants(run)))
        gates = [gate for gate in in_tree if gate.topic == BUDGET and gate.context["run"] == run.id]
        granted = (gate.context["cost"] for gate in gates if gate.status == GateStatus.APPROVED)
        return max(granted, default=0), next((gate.id for gate in gates if gate.is_open), "")

    def lacking(self, needed: Sequence[Json], *, actor: str, starter: str) -> list[str]:
        given = [Approver(user.name, user.groups) for user in User.objects.filter(name=actor)]
        return requirements.needs(requirements.without_deadlines(needed), given, starter)

    def open(self, tx: Transition, gate: p.GateOpened, *, step: int | None, actor: str) -> None:
        arguments = plain(gate.arguments) or {}
        row = Gate(
            id=gate.gate,
            run=tx.run,
            step=step,
            seq=tx.head + 1,
            kind=gate.type,
            workflow=tx.run.route,
            starter=tx.run.started_by,
            team=tx.run.team,
            cost=_new_cost(tx.run) if gate.type == GateKind.ACTION else 0,
            opened_at=clock.now(),
            action=gate.name,
            category=gate.category,
            template=gate.title,
            title=titles.render(gate.title, arguments),
            proposed=arguments,
            schema=gate.schema or {},
            why=gate.why,
            memory=gate.memory,
            context=gate.context,
            labels=gate.labels,
            status=GateStatus.OPEN,
            arguments=arguments,
            demands=[],
        )
        # The requirements of an earlier gate for the same call still apply, even if no policy matches now.
        judged = add_requirements(row)
        row.demands += requirements.without_deadlines(
            d for d in cast(list[ApprovalRequirement], gate.demands) if d["policy"] not in judged
        )
        if row.kind == GateKind.QUESTION and judged:  # a question always opens, so it has no policy's reasons yet
            row.why = [*row.why, *self.judge(row.proposal(arguments)).why]
        status.index(row, [])
        tx.append(replace(gate, demands=row.demands, why=row.why), actor=actor, step=step)
        statements.insert([row])
        signals.opened.send(Gate, gate=row)
        signals.changed.send(Gate, gate=row)

    def withdraw(self, tx: Transition, why: str, *, step: int | None) -> None:
        gates = Gate.objects.filter(run=tx.run, status=GateStatus.OPEN).order_by("seq")
        # An overrun's gate is about the run, though it has the number of the step that was to come.
        for row in gates if step is None else gates.filter(step=step).exclude(kind=GateKind.OVERRUN):
            entry = tx.append(p.GateWithdrawn(gate=row.id, why=why), actor=SYSTEM, step=row.step)
            row.close(GateStatus.WITHDRAWN, by=SYSTEM, reason=why, at=entry.at)
            row.save()
            signals.changed.send(Gate, gate=row)
            if row.topic == BUDGET:
                budgets.wake_waiting(tx)

    def alarm(self, tx: Transition, message: str) -> None:
        signals.alarmed.send(Gate, run=tx.run, message=message)


def _new_cost(run: Run) -> float:
    """Returns the part of the run's own cost that none of its gates has counted yet."""
    counted = Gate.objects.filter(run=run).aggregate(cost=Sum("cost", default=0.0))["cost"] if run.cost else 0
    return p.add_costs(run.cost, -counted)


def add_requirements(gate: Gate) -> list[str]:
    """Adds the requirements of policies that now match the gate, and returns their names. None is ever removed."""
    if gate.kind == GateKind.REWIND:
        return []
    had = {requirement["policy"] for requirement in gate.demands}
    proposal, now = gate.proposal(gate.arguments), clock.now()
    new = [rule for rule in policy_evaluator.judge(store.rules(), proposal).holds if rule.name not in had]
    starters = gate.run.starters.split() if new else []
    added = (
        requirements.of(rule, opened_at=now, may_settle=_may_settle(rule, gate, proposal), starters=starters)
        for rule in new
    )
    gate.demands = [*gate.demands, *added]
    return [rule.name for rule in new]


def _may_settle(rule: Rule, gate: Gate, proposal: Proposal) -> bool:
    """Says whether the rule's deadline may settle the gate. It approves only what an allow could have let through."""
    if gate.kind in kinds.HIGH_RISK:
        return False
    if rule.on_deadline != OnDeadline.APPROVE:
        return True
    named = gate.kind != GateKind.ACTION or proposal.labels <= set(listed(rule.match.sensitive))
    return (
        named
        and not gate.context.get("rejected")
        and not gate.context.get("hold")
        and bool(policy_evaluator.matches(replace(rule, effect="allow"), proposal)[0])
    )
