"""Proposes policies that would let through what people always approve. Nothing here saves a policy."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from django.db.models import Exists, OuterRef, QuerySet

from holdshort.approvals.gates.models import Gate
from holdshort.approvals.policies import overlap, store
from holdshort.approvals.policies.rules import Match, Rule
from holdshort.runs.enums import GateStatus
from holdshort.runs.models import Effect, EffectState
from holdshort.runs.operations import scopes
from holdshort.runs.values import Json

LEAST_APPROVALS = 20
_LATEST = 500  # decisions of one action
_MAX_ACTIONS = 10
_NUMBER = re.compile(r"\d{1,15}(\.\d{1,15})?")
_PATTERN = re.compile(r"[*?\[,]")  # a policy would not take such a name literally
_LIMITS = [Decimal(step).scaleb(power) for power in range(-2, 16) for step in (1, 2, 5)]

Record = Sequence[tuple[dict[str, Json], bool]]
"""The arguments of an action's gates, each with whether it was approved unchanged and has not been undone."""


@dataclass(frozen=True)
class ProposedPolicy:
    evidence: str
    policy: dict[str, Json]


def among(gates: QuerySet[Gate], actions: Sequence[tuple[str, str]]) -> list[ProposedPolicy]:
    """Returns at most one policy for each of the first few (workflow, action) pairs that no policy covers yet.

    Sensitive runs are left out, since such a policy would not let their actions through.
    """
    undone = Effect.objects.filter(run=OuterRef("run"), step=OuterRef("step"), state=EffectState.UNDONE)
    found, rules = [], store.rules()
    for workflow, action in actions[:_MAX_ACTIONS]:
        if action == scopes.WRITE or _PATTERN.search(workflow + action):
            continue
        latest = gates.filter(workflow=workflow, action=action, run__masked=False).order_by("-settled_at")
        rows = latest.annotate(undone=Exists(undone)).values_list("proposed", "status", "undone")[:_LATEST]
        record = [(arguments, status == GateStatus.APPROVED and not back) for arguments, status, back in rows]
        if proposed := _propose(workflow, action, record):
            evidence, rule = proposed
            if not any(overlap.covers(other.match, rule.match) for other in rules):
                found.append(ProposedPolicy(evidence, rule.written()))
    return found


def _propose(workflow: str, action: str, record: Record) -> tuple[str, Rule] | None:
    conditions: dict[str, dict[str, Json]] = {}
    if best := max(_thresholds(record), key=lambda each: each[0], default=None):
        count, name, limit = best
        conditions, which = {name: {"lt": f"{limit:f}"}}, f" with {name} under {limit:f}"
    else:
        count, which = len(record) if all(fine for _, fine in record) else 0, ""
    if count < LEAST_APPROVALS:
        return None
    evidence = (
        f"Of the last {len(record)} decisions on {action} in {workflow}, all {count}{which} approved it unchanged."
    )
    match = Match(workflow=workflow, action=action, arguments=conditions)
    return evidence, Rule(name=f"Routine {action}"[:100], effect="allow", match=match)


def _thresholds(record: Record) -> Iterator[tuple[int, str, Decimal]]:
    """Yields each argument that is always an amount, with a round limit below which all were approved, and how many."""
    for name in record[0][0] if record else ():
        texts = [str(arguments.get(name)) for arguments, _ in record]
        if not name.isidentifier() or name.lower().endswith("id") or not all(map(_NUMBER.fullmatch, texts)):
            continue
        amounts = [(Decimal(text), fine) for text, (_, fine) in zip(texts, record, strict=True)]
        refused = min((amount for amount, fine in amounts if not fine), default=_LIMITS[-1])
        ceiling = max((limit for limit in _LIMITS if limit <= refused), default=0)
        if below := [amount for amount, _ in amounts if amount < ceiling]:
            highest = max(below)
            yield len(below), name, next(limit for limit in _LIMITS if limit > highest)
