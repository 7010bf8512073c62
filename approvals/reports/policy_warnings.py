"""Finds what is probably a mistake in a valid policy. A warning never stops a policy from being saved."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.notifications import channels
from holdshort.approvals.policies import overlap, sentences, store
from holdshort.approvals.policies.rules import Rule, listed
from holdshort.runs.enums import OUTSIDE, GateKind
from holdshort.runs.models import CatalogueEntry
from holdshort.runs.values import Json

EVERYTHING = "It lets every action through, with nobody asked, unless a hold matches or the run has sensitive data."

_RECENT_GATES = 500
_COMMAND_WORDS = frozenset(["bash", "cmd", "cmdline", "command", "commands", "exec", "sh", "shell", "terminal"])
_PROGRAM = re.compile(
    r"(\.?/\S+|git|gh|ls|cat|rm|cp|mv|grep|find|echo|make|npm|npx|yarn|pip|uv|python3?|pytest|cargo|docker|kubectl"
    r"|terraform|helm|curl|ssh|sudo|aws|gcloud) |(git|ls|npm|pytest|kubectl)\*"
)
_WRITE_SCHEMA: Json = {"type": "object", "properties": {"scope": {}, "key": {}, "value": {}}}


def allows_everything(rule: Rule) -> bool:
    """Says whether the rule is an allow with no condition, or none but names that fit anything."""
    match = rule.match
    names = (match.workflow, match.action, match.category)
    return rule.effect == "allow" and not (match.arguments or match.sensitive) and all(map(overlap.fits_any, names))


class Checker:
    """Checks policies against the others, the users and the known actions, each of which it reads once."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = [(rule, _exact_actions(rule)) for rule in rules]
        self._outside_schemas: dict[str, list[Json]] = {}

    def warnings(self, rule: Rule) -> list[str]:
        """Returns a sentence or two for each thing that looks wrong."""
        broad = [EVERYTHING] if allows_everything(rule) else []
        return [
            *broad,
            *self._names(rule),
            *self._arguments(rule),
            *self._approvers(rule),
            *self._channels(rule),
            *self._overrides(rule),
        ]

    def _names(self, rule: Rule) -> Iterator[str]:
        match = rule.match
        noun = "step or action" if match.opens == GateKind.REVIEW else "action"
        parts = [
            ("workflow", match.workflow, self._workflows),
            (noun, match.action, self._actions(rule)),
            ("category", match.category, self._categories),
        ]
        for what, patterns, known in parts:
            for pattern in listed(patterns) if self._workflows else ():  # with no workflow known, any name may be right
                if what == "action" and pattern.lower() == "ask" and not _fitting([pattern], known):
                    yield "A question is not an action. To say who answers hs.ask, match by question."
                elif not overlap.fits_any(pattern) and not _fitting([pattern], known):
                    yield f"No known {what} is named “{pattern}”.{_suggestion(pattern, known)}"

    def _arguments(self, rule: Rule) -> Iterator[str]:
        match = rule.match
        for path, tests in match.arguments.items():
            words = re.findall("[a-z]+", " ".join([path, *listed(match.action)]).lower())
            if "glob" in tests and (_COMMAND_WORDS.intersection(words) or _PROGRAM.match(tests["glob"])):
                yield (
                    f"“{sentences.OPERATORS['glob']}” (glob) reads {path} as plain text, so * also fits a second "
                    f"command after ; or &&. For a command line, use “{sentences.OPERATORS['shell']}” (shell)."
                )
            schemas = [_WRITE_SCHEMA] if match.memory else self._schemas(rule)
            keys = re.findall(r"[^.\[\]]+", path)
            if schemas and not any(_may_have(schema, keys, schema) for schema in schemas):
                known = {name for schema in schemas for name in schema.get("properties", {})}
                yield f"Nothing that it matches is known to have the argument “{path}”.{_suggestion(path, known)}"

    def _approvers(self, rule: Rule) -> Iterator[str]:
        known = {group for user in self._users for group in user.groups}
        deciders = [user for user in self._users if permissions.has_permission(user, permissions.Permission.DECIDE)]
        for group in dict.fromkeys([*rule.groups, *rule.escalate_to]):
            if group not in known:
                yield f"Nobody is in the group “{group}”.{_suggestion(group, known)}"
            elif not any(group in user.groups for user in deciders):
                yield f"Nobody in the group “{group}” may decide: none of them is an active operator or admin."
        able = sum(not rule.groups or not set(rule.groups).isdisjoint(user.groups) for user in deciders)
        if 0 < able < rule.quorum:
            people = "1 person" if able == 1 else f"{able} people"
            yield f"It needs {rule.quorum} approvals, and only {people} can give one."

    def _channels(self, rule: Rule) -> Iterator[str]:
        if not rule.notify:
            return
        told = channels.teams_of(rule.notify)
        teams = {row.name: row.options.get("team") for row in self._published["workflow"]}
        fitting = _fitting(listed(rule.match.workflow) or ["*"], set(teams))
        for team in sorted(set(filter(None, map(teams.get, fitting)))):
            if told.isdisjoint([team, *rule.groups, *rule.escalate_to]):
                yield f"Nobody is notified of the gates of the team {team}: none of these channels is for that team."

    def _overrides(self, rule: Rule) -> Iterator[str]:
        own = _exact_actions(rule)  # most pairs name different actions, which is quick to see
        near = (other for other, names in self._rules if not (own and names and own.isdisjoint(names)))
        others = [other for other in near if other.effect != rule.effect and other.name != rule.name]
        if rule.effect == "allow":
            if holds := [other.name for other in others if overlap.covers(other.match, rule.match)]:
                yield f"It lets nothing through, because all that it matches is held by {_quoted(holds)}."
        elif allows := [other.name for other in others if overlap.covers(rule.match, other.match)]:
            yield f"It always overrides {_quoted(allows)}, which can then let nothing through."

    def _actions(self, rule: Rule) -> set[str]:
        steps = self._published["step"] if rule.match.opens == GateKind.REVIEW else []
        return {row.name for row in (*self._published["action"], *steps)} | {action for _, action, _ in self._held}

    def _schemas(self, rule: Rule) -> list[Json]:
        """Returns the schemas of the arguments of all known actions that the rule names."""
        names = _fitting(listed(rule.match.action) or ["*"], self._actions(rule))
        steps = self._published["step"] if rule.match.opens == GateKind.REVIEW else []
        published = [row for row in (*self._published["action"], *steps) if row.name in names]
        unpublished = names - {row.name for row in published}
        return [*(row.schema for row in published), *(each for name in unpublished for each in self._seen(name))]

    def _seen(self, action: str) -> list[Json]:
        """Returns the schemas of the latest gates of an action that no worker publishes, as an outside agent's."""
        if action not in self._outside_schemas:
            latest = Gate.objects.filter(action=action).order_by("-settled_at").values_list("schema", flat=True)[:10]
            self._outside_schemas[action] = [schema for schema in latest if isinstance(schema, dict)]
        return self._outside_schemas[action]

    @cached_property
    def _published(self) -> dict[str, list[CatalogueEntry]]:
        rows = list(CatalogueEntry.objects.only("kind", "name", "schema", "options"))
        return {kind: [row for row in rows if row.kind == kind] for kind in ("workflow", "step", "action")}

    @cached_property
    def _held(self) -> set[tuple[str, str, str]]:
        """The workflow, action and category of recent gates, which is all that is known of outside agents' actions."""
        latest = Gate.objects.order_by("-opened_at", "-id").values_list("workflow", "action", "category", "kind")
        return {(row[0], row[1], row[2]) for row in latest[:_RECENT_GATES] if row[3] == GateKind.ACTION}

    @cached_property
    def _workflows(self) -> set[str]:
        known = {row.name for row in self._published["workflow"]} | {workflow for workflow, _, _ in self._held}
        return known and known | {
            OUTSIDE + user.name
            for user in self._users
            if permissions.has_permission(user, permissions.Permission.START)
        }

    @cached_property
    def _categories(self) -> set[str]:
        published = {row.options.get("category") for row in self._published["action"]}
        return {name for name in published | {category for _, _, category in self._held} if name}

    @cached_property
    def _users(self) -> list[User]:
        return list(User.objects.only("name", "role", "groups", "is_active"))


def _exact_actions(rule: Rule) -> set[str]:
    """Returns the actions that the rule names, or none if it has a pattern."""
    names = {name.lower() for name in listed(rule.match.action)}
    return set() if set("".join(names)) & set("*?[") else names


def _fitting(patterns: Collection[str], names: Iterable[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)}


def _may_have(schema: Json, keys: list[str], root: Json, depth: int = 0) -> bool:
    """Says whether a value of this schema may have something at this path. Where the schema doesn't say, it may."""
    if not keys or not isinstance(schema, dict) or depth > 8:
        return True
    if "$ref" in schema:
        defs = root.get("$defs")  # in an outside schema of an older draft, this may be anything
        target = defs.get(str(schema["$ref"]).rpartition("/")[2]) if isinstance(defs, dict) else None
        return _may_have(target, keys, root, depth + 1)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return any(_may_have(choice, keys, root, depth + 1) for choice in choices)
    if "properties" in schema:
        if keys[0] in schema["properties"]:
            return _may_have(schema["properties"][keys[0]], keys[1:], root, depth + 1)
        return bool(schema.get("additionalProperties"))
    if schema.get("type") == "array":
        return keys[0].isdecimal() and _may_have(schema.get("items"), keys[1:], root, depth + 1)
    return schema.get("type") not in ("string", "number", "integer", "boolean", "null")


def _suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f" Did you mean “{close[0]}”?" if close else ""


def _quoted(names: list[str]) -> str:
    return ", ".join(f"“{name}”" for name in names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def checker() -> Checker:
    """Returns a checker that knows the policies in force."""
    return Checker(store.rules())
