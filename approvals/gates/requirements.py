"""The approvals that policies require at a gate, and whether those given meet them. No database is read here."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, NotRequired, TypedDict

from holdshort.approvals.access.models import User
from holdshort.approvals.policies import sentences
from holdshort.approvals.policies.rules import OnDeadline, Rule
from holdshort.runs.state.entries import stamp
from holdshort.runs.values.durations import parse_duration

# Special values in a gate's audience. No user or group can have such a name.
ANYONE = "(anyone)"  # in `wanted_from`: besides those groups, an approval from anyone is needed
ASSIGNEE = "(assignee)"  # in `not_from`: the assignee cannot give an approval that is needed


class ApprovalRequirement(TypedDict):
    """What one policy requires at a gate, as stored in the journal and in the gate's `demands`."""

    policy: str
    version: int
    groups: list[str]
    quorum: int
    allow_starter: bool
    starters: NotRequired[list[str]]  # those who count as the starter too, since they set up the run's schedule
    notify: NotRequired[list[str]]
    due: NotRequired[str]
    on_deadline: NotRequired[str]
    escalate_to: NotRequired[list[str]]
    passed: NotRequired[bool]  # its deadline has been acted on
    lapsed: NotRequired[bool]  # its deadline approved the gate


class Approver(NamedTuple):
    name: str
    groups: Sequence[str]


class Audience(NamedTuple):
    """The columns that say whose inbox a gate is in. `includes` is `filters.mine` without a query."""

    assignee: str
    wanted_from: str
    not_from: str

    @property
    def holder(self) -> str:
        """The assignee, if they can give an approval that the gate needs."""
        return "" if f"|{ASSIGNEE}|" in self.not_from else self.assignee

    def includes(self, user: User) -> bool:
        wanted = not self.wanted_from or any(f"|{group}|" in self.wanted_from for group in (ANYONE, *user.groups))
        return (self.assignee == user.name or (wanted and not self.holder)) and f"|{user.name}|" not in self.not_from

    def __str__(self) -> str:
        """Says whom the gate waits for."""
        groups = [group for group in self.wanted_from.split("|") if group not in ("", ANYONE)]
        return self.holder or ", ".join(groups + ["anyone"] * (ANYONE in self.wanted_from)) or "Anyone"


def of(rule: Rule, *, opened_at: datetime, may_settle: bool, starters: Sequence[str] = ()) -> ApprovalRequirement:
    """Returns the rule's requirement. Unless `may_settle`, its deadline can only mark a gate overdue or escalate it."""
    requirement = ApprovalRequirement(
        policy=rule.name, version=rule.version, groups=rule.groups, quorum=rule.quorum, allow_starter=rule.allow_starter
    )
    if starters and not rule.allow_starter:
        requirement["starters"] = list(starters)
    if rule.notify:
        requirement["notify"] = rule.notify
    if rule.deadline:
        settles = rule.on_deadline not in (OnDeadline.WAIT, OnDeadline.ESCALATE)
        requirement["due"] = stamp(opened_at + parse_duration(rule.deadline))
        requirement["on_deadline"] = str(OnDeadline.WAIT if settles and not may_settle else rule.on_deadline)
        requirement["escalate_to"] = rule.escalate_to
    return requirement


def without_deadlines(demands: Iterable[ApprovalRequirement]) -> list[ApprovalRequirement]:
    """Returns the requirements without their deadlines, for use at another gate. Each policy version appears once."""
    return list(
        {
            (d["policy"], d["version"]): ApprovalRequirement(
                policy=d["policy"],
                version=d["version"],
                groups=d["groups"],
                quorum=d["quorum"],
                allow_starter=d["allow_starter"],
                notify=d.get("notify", []),
            )
            | ({"starters": d["starters"]} if "starters" in d else {})
            for d in demands
        }.values()
    )


def counts(approver: Approver, requirement: ApprovalRequirement, starter: str) -> bool:
    in_group = not requirement["groups"] or not set(requirement["groups"]).isdisjoint(approver.groups)
    return in_group and approver.name not in barred_starters(requirement, starter)


def barred_starters(requirement: ApprovalRequirement, starter: str) -> set[str]:
    """Returns the users whose approval does not count, because they started the run."""
    return set() if requirement["allow_starter"] else {starter, *requirement.get("starters", ())}


def missing(requirement: ApprovalRequirement, approvers: Iterable[Approver], starter: str) -> int:
    """Returns how many more approvals the requirement needs."""
    given = {approver.name for approver in approvers if counts(approver, requirement, starter)}
    return 0 if requirement.get("lapsed") else max(requirement["quorum"] - len(given), 0)


def unmet(
    demands: Iterable[ApprovalRequirement], approvers: Sequence[Approver], starter: str
) -> list[ApprovalRequirement]:
    return [requirement for requirement in demands if missing(requirement, approvers, starter)]


def adds_to(
    demands: Iterable[ApprovalRequirement], approvers: Sequence[Approver], asker: Approver, starter: str
) -> bool:
    """Says whether the asker's approval would bring any of the demands nearer to being met."""
    return any(missing(d, [*approvers, asker], starter) < missing(d, approvers, starter) for d in demands)


def audience(
    demands: Sequence[ApprovalRequirement],
    given: Sequence[Approver],
    *,
    starter: str,
    assignee: str,
    now: Mapping[str, Approver],
) -> tuple[str, str]:
    """Returns a gate's `wanted_from` and `not_from`, which say whose inbox it is in.

    `now` has the assignee and the approvers as they are today, without those who may no longer decide.
    """
    left = _strictest(unmet(demands, given, starter), given, starter)
    groups = {group for requirement in left for group in requirement["groups"] or [ANYONE]}

    def is_needed(name: str) -> bool:
        return name in now and (not left or adds_to(left, given, now[name], starter))

    barred = {approver.name for approver in given if not is_needed(approver.name)}
    if left and not any(requirement["allow_starter"] for requirement in left):
        barred |= barred_starters(left[0], starter)
    if assignee and not is_needed(assignee):
        barred.add(ASSIGNEE)
    return "" if groups == {ANYONE} else _joined(groups), _joined(barred)


def _strictest(
    left: Sequence[ApprovalRequirement], given: Sequence[Approver], starter: str
) -> list[ApprovalRequirement]:
    """Leaves out each demand that would be met by the approvals that another one needs."""

    def meets(strict: ApprovalRequirement, other: ApprovalRequirement) -> bool:
        within = not other["groups"] or (bool(strict["groups"]) and set(strict["groups"]) <= set(other["groups"]))
        enough = missing(strict, given, starter) >= missing(other, given, starter)
        return within and enough and strict["allow_starter"] <= other["allow_starter"]

    return [d for d in left if not any(meets(strict, d) and not meets(d, strict) for strict in left)]


def _joined(names: Iterable[str]) -> str:
    return "".join(f"|{name}|" for name in sorted(names))


def needs(demands: Iterable[ApprovalRequirement], approvers: Sequence[Approver], starter: str) -> list[str]:
    """Returns a sentence for each requirement that is not met yet."""
    return [
        f"Policy “{d['policy']}” needs {sentences.approvals(count, d['groups'], d['allow_starter'])}"
        + (f" (it has {d['quorum'] - count} of {d['quorum']})." if count < d["quorum"] else ".")
        for d in demands
        if (count := missing(d, approvers, starter))
    ]
