"""Evaluates the policies for a proposal. Hold beats allow, and a proposal that no policy allows is held."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from holdshort.approvals.policies import sentences
from holdshort.approvals.policies.operators import Answer, all_of, any_of, compare
from holdshort.approvals.policies.rules import Rule, listed
from holdshort.runs.enums import GateKind
from holdshort.runs.operations.gatekeeper import Proposal
from holdshort.runs.values import Json, titles

_ABSENT = object()


@dataclass
class Judgement:
    holds: list[Rule] = field(default_factory=list)
    allows: list[Rule] = field(default_factory=list)  # including those that a hold overrides
    why: list[str] = field(default_factory=list)
    held: bool = False


def judge(rules: Iterable[Rule], proposal: Proposal) -> Judgement:
    found = Judgement()
    for rule in rules:
        answer, path = matches(rule, proposal)
        if answer is False:
            continue
        if rule.effect == "hold":
            found.holds.append(rule)
            found.why.append(f"Policy “{rule.name}”: {sentences.of(rule)}")
        elif answer:
            found.allows.append(rule)
        if answer is None and "shell" in rule.match.arguments[path]:
            found.why.append(f"Policy “{rule.name}” cannot read {path} as one plain command, so it holds this.")
        elif answer is None:
            found.why.append(f"Policy “{rule.name}” cannot compare {path} with its condition, so it holds this.")
    if not found.why and proposal.kind == GateKind.ACTION and not proposal.scope:
        named = {label for rule in found.allows for label in listed(rule.match.sensitive)}
        if not found.allows:
            found.why.append("No policy lets this action through.")
        elif unnamed := sorted(proposal.labels - named):
            found.why.append(f"The run has data labelled {', '.join(unnamed)}, and no policy that allows names that.")
    found.held = bool(found.why)
    if not found.held:
        found.why = [f"Policy “{rule.name}”: {sentences.of(rule)}" for rule in found.allows]
    return found


def matches(rule: Rule, proposal: Proposal) -> tuple[Answer, str]:
    """Returns whether the rule matches, or None and the argument that could not be compared."""
    match = rule.match
    # An outside agent has no steps to review, so a confidence threshold applies to its action.
    about = match.opens == proposal.kind or (match.opens, proposal.kind) == (GateKind.REVIEW, GateKind.ACTION)
    names = ((match.workflow, proposal.workflow), (match.action, proposal.action), (match.category, proposal.category))
    if not (about and all(_name_matches(patterns, name) for patterns, name in names) and _labels_match(rule, proposal)):
        return False, ""
    if bool(match.memory) != bool(proposal.scope) or not _name_matches(match.memory, proposal.scope):
        return False, ""
    if match.question and not _name_matches(match.question, proposal.arguments["prompt"]):
        return False, ""
    if match.confidence_below is not None and (
        proposal.confidence is None or proposal.confidence >= match.confidence_below
    ):
        return False, ""
    if match.running_over and not ((limit := match.allowance(proposal.expected)) and proposal.active > limit):
        return False, ""
    if match.cost_over and proposal.cost <= float(match.cost_over):
        return False, ""
    answers = {
        path: _argument(titles.lookup(proposal.arguments, path, _ABSENT), tests, every=rule.effect == "allow")
        for path, tests in match.arguments.items()
    }
    return all_of(answers.values()), next((path for path, answer in answers.items() if answer is None), "")


def _name_matches(patterns: str | list[str] | None, name: str) -> bool:
    if not patterns:
        return True
    folded = " ".join(name.lower().split())  # the parser has done the same to the patterns' spaces
    return bool(folded) and any(fnmatchcase(folded, pattern.lower()) for pattern in listed(patterns))


def _labels_match(rule: Rule, proposal: Proposal) -> bool:
    wanted = rule.match.sensitive
    if wanted is True and rule.effect == "hold":
        return bool(proposal.labels)
    return not wanted or not proposal.labels.isdisjoint(listed(wanted))


def _argument(value: Json, tests: dict[str, Json], *, every: bool) -> Answer:
    """Tests an argument. For a list, such as recipients, an allow needs every item to match, and a hold any one."""
    items = value if isinstance(value, list) else [value]
    if value is _ABSENT or not items:
        return False
    if "shell" in tests and not every and isinstance(value, list) and all(isinstance(item, str) for item in items):
        items = [*items, shlex.join(items)]  # the list may be the words of one command
    answers = (all_of(compare(item, op, operand, to_allow=every) for op, operand in tests.items()) for item in items)
    return all_of(answers) if every else any_of(answers)
