"""Reading and changing policies. Each change makes a new version, and an entry in the system journal."""

from dataclasses import dataclass, field

from django.db.models import QuerySet

from holdshort.approvals import naming
from holdshort.approvals.access import rights
from holdshort.approvals.access.models import User
from holdshort.approvals.notifications import channels
from holdshort.approvals.policies import checking, sentences
from holdshort.approvals.policies.models import Policy
from holdshort.approvals.policies.rules import Rule
from holdshort.runs import database, journal
from holdshort.runs.clock import clock
from holdshort.runs.refusals import Conflict, Invalid
from holdshort.runs.values import Json
from holdshort.runs.values.text import dotted

MAX_POLICIES = 1000


@dataclass
class Imported:
    """Names, by what happened to them."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)


def rules() -> list[Rule]:
    """What is in force."""
    return [policy.rule for policy in _live()]


def listed(user: User) -> QuerySet[Policy]:
    rights.require(user, rights.Right.READ)
    return _live()


def find(user: User, key: str) -> Policy:
    return naming.by_id_or_name(listed(user), key, "policy")


def add(user: User, written: Json) -> Policy:
    rights.require(user, rights.Right.ADMINISTER)
    rule = checking.rule(written)
    with database.atomic():
        database.serialize("policies")
        if taken := _live().filter(name=rule.name).first():
            raise Conflict(f"There is a policy “{rule.name}” already. Change it instead.", by=taken.changed_by)
        channels.require_known(rule.notify, field="notify")
        return _save(user, rule)


def change(user: User, key: str, written: Json, *, version: int | None = None, partly: bool = False) -> Policy:
    """With `version`, it is refused if someone else has changed the policy since. `partly` keeps what isn't given."""
    rights.require(user, rights.Right.ADMINISTER)
    with database.atomic():
        database.serialize("policies")
        policy = find(user, key)
        if version not in (None, policy.version):
            raise Conflict(f"{policy.changed_by} has changed this policy meanwhile.", by=policy.changed_by)
        kept = policy.written if partly else {"name": policy.name}
        rule = checking.rule(kept | written if isinstance(written, dict) else written)
        if rule.name != policy.name:
            raise Invalid("cannot be changed, since gates and journals cite it. Add a new policy.", field="name")
        channels.require_known(rule.notify, field="notify")
        return policy if rule.written() == policy.written else _save(user, rule)


def delete(user: User, key: str) -> None:
    """Gates that it has held keep their demands."""
    rights.require(user, rights.Right.ADMINISTER)
    with database.atomic():
        database.serialize("policies")
        _delete(user, find(user, key))


def export(user: User) -> dict[str, Json]:
    """The content of a policy file. It has no ids or versions, so it changes only when a rule does."""
    return {"policies": [policy.written for policy in listed(user)]}


def import_(user: User, file: Json, *, replace: bool = False, dry_run: bool = False) -> Imported:
    """All of the file or nothing. `replace` also deletes the policies that it lacks."""
    rights.require(user, rights.Right.ADMINISTER)
    wanted, done = _read(file), Imported()
    with database.atomic():
        database.serialize("policies")
        for place, rule in enumerate(wanted.values()):
            channels.require_known(rule.notify, field=dotted("policies", place, "notify"))
        existing = {policy.name: policy for policy in _live()}
        for name in existing.keys() - wanted.keys() if replace else ():
            done.deleted.append(name)
            if not dry_run:
                _delete(user, existing[name])
        for name, rule in wanted.items():
            same = name in existing and existing[name].written == rule.written()
            (done.unchanged if same else done.changed if name in existing else done.added).append(name)
            if not same and not dry_run:
                _save(user, rule)
    done.deleted.sort()
    return done


def _read(file: Json) -> dict[str, Rule]:
    items = file.get("policies") if isinstance(file, dict) and len(file) == 1 else file
    if not isinstance(items, list):
        raise Invalid('A policy file is like {"policies": [{"name": ..., "match": ..., "effect": ...}]}.')
    if len(items) > MAX_POLICIES:
        raise Invalid(f"there may be {MAX_POLICIES:,}.", field="policies")
    wanted: dict[str, Rule] = {}
    for place, written in enumerate(items):
        rule = checking.rule(written, at=dotted("policies", place))
        if wanted.setdefault(rule.name, rule) is not rule:
            raise Invalid(f"“{rule.name}” is in the file twice.", field=dotted("policies", place, "name"))
    return wanted


def _live() -> QuerySet[Policy]:
    return Policy.objects.filter(deleted=False).order_by("name")


def _save(user: User, rule: Rule) -> Policy:
    policy = Policy.objects.filter(name=rule.name).first() or Policy(name=rule.name, deleted=True)
    before = None if policy.deleted else policy.written
    if before is None and _live().count() >= MAX_POLICIES:
        raise Invalid(f"There may be {MAX_POLICIES:,} policies. Delete one first.")
    policy.written, policy.version, policy.deleted = rule.written(), policy.version + 1, False
    policy.changed_by, policy.changed_at = user.name, clock.now()
    policy.save()
    said = {"name": rule.name, "version": policy.version, "sentence": sentences.of(rule), "policy": policy.written}
    journal.record(
        "policy_changed" if before else "policy_added", said | ({"before": before} if before else {}), actor=user.name
    )
    return policy


def _delete(user: User, policy: Policy) -> None:
    policy.deleted, policy.changed_by, policy.changed_at = True, user.name, clock.now()
    policy.save()
    said = {
        "name": policy.name,
        "version": policy.version,
        "sentence": sentences.of(policy.rule),
        "before": policy.written,
    }
    journal.record("policy_deleted", said, actor=user.name)
