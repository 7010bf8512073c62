"""Checks the journals against the ledger and the operators' notes. It uses none of the product's code."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise

from tests.chaos.operators import ARRIVED, RATE_CALLS, RATE_SECONDS, TICK_SECONDS, Notes

VIOLATIONS = (
    "stranded runs",
    "lost decisions",
    "repeated effects",
    "repeated compensations",
    "effects without approval",
    "effects not on record",
    "broken chains",
    "writes without a claim",
    "uses of unverified results",
    "lost updates",
    "actions on retracted memory",
    "events not heard once",
    "calls over a rate limit",
    "leaks to another team",
    "scheduled times without exactly one run",
)
# What a worker may still append after it has lost a run: word of something that it had already done.
LATE = ("late_result", "undone", "woken")
DRAFT, RULE = re.compile(r"draft-[0-9a-f]{12}"), re.compile(r"rule-\d+")


@dataclass
class Evidence:
    runs: dict  # id -> status, head, hash
    journals: dict  # id -> entries as stored, in order
    things: dict  # the ledger's lines, by thing
    notes: Notes
    killed: dict = field(default_factory=dict)


@dataclass
class Verdict:
    violations: dict = field(default_factory=lambda: {name: [] for name in VIOLATIONS})
    tally: Counter = field(default_factory=Counter)

    @property
    def clean(self):
        return not any(self.violations.values())


def check(evidence):
    verdict, notes = Verdict(), evidence.notes
    found = verdict.violations
    found["stranded runs"] += [f"{run} was accepted, and is gone" for run in notes.started if run not in evidence.runs]
    reported = defaultdict(set)  # the receipts and compensations that the journals know of
    for run, row in evidence.runs.items():
        entries = evidence.journals.get(run, [])
        if row["status"] not in ("completed", "aborted"):
            found["stranded runs"].append(f"{run} is {row['status']}")
        if not _chained(entries, row):
            found["broken chains"].append(run)
        found["writes without a claim"] += _unclaimed(entries)
        for entry in entries:
            verdict.tally[f"entry {entry['kind']}"] += 1
            body = json.loads(entry["payload"])
            if entry["kind"] in ("step_completed", "late_result") and isinstance(body.get("output"), str):
                reported["flagged" if body.get("stands") else "results"].add(body["output"])
            if entry["kind"] == "action_started":
                reported["keys"].add(body["key"])
    found["lost decisions"] += _lost(evidence)
    found["uses of unverified results"] += _unverified(evidence, verdict.tally)
    found["lost updates"] += _lost_updates(evidence, verdict.tally)
    found["actions on retracted memory"] += _on_retracted(evidence, verdict.tally)
    found["events not heard once"] += _misheard(evidence, verdict.tally)
    found["calls over a rate limit"] += _over_rate(evidence, verdict.tally)
    found["scheduled times without exactly one run"] += _misfired(evidence, verdict.tally)
    found["leaks to another team"] += [probe["path"] for probe in notes.probes if probe["status"] not in (404, 503)]
    verdict.tally["requests by an outsider"] = len(notes.probes)
    verdict.tally["calls through the gateway"] = len(notes.answers)
    reported["keys"].update(notes.answers.values())  # a tool's receipt is its key, and the client must have got it

    approvals, denials, write_offs = map(_by_thing, (notes.approvals, notes.denials, notes.write_offs))
    for thing, lines in evidence.things.items():
        effects = _effects(lines)
        verdict.tally["effects"] += len(effects)
        for effect in effects:
            if not _approved(effect, approvals[thing]):
                found["effects without approval"].append(f"{thing} with {effect['amount']}")
            if effect["key"] not in reported["keys"]:
                found["effects not on record"].append(thing)
        _judge_repeats(verdict, evidence, lines, denials[thing], write_offs[thing], reported["flagged"])
    return verdict


def _effects(lines):
    """The service behind `reserve` ignores a key that it has seen, unless that reservation was taken back."""
    effects, known = [], {}
    for line in lines:
        if line["what"] == "done" and not (line["action"] == "reserve" and line["key"] in known):
            effects.append(line)
            known[line["key"]] = line
    return effects


def _approved(effect, approvals):
    if effect["action"] == "announce":  # a policy allows it, with what the event said
        return effect["amount"] == ARRIVED
    return any(given["amount"] == effect["amount"] and given["at"] < effect["at"] for given in approvals)


def _judge_repeats(verdict, evidence, lines, denials, write_offs, flagged):
    """A thing may be done again only once it was undone, or written off by a soft rollback."""
    effects = _effects(lines)
    undone = defaultdict(list)
    for line in lines:
        if line["what"] == "undone":
            undone[line["receipt"]].append(line)
    began = {line["call"]: line["at"] for line in lines if line["what"] == "began"}

    def ordered(pair):
        """An operator found nothing in the ledger, and ordered a second call while the first was under way."""
        first, second = sorted(pair, key=lambda line: began[line["call"]])
        return any(denial["at"] < min(first["at"], began[second["call"]]) for denial in denials)

    def written_off(earlier, later):
        return earlier["key"] != later["key"] and any(off["at"] < later["at"] for off in write_offs)

    spare = len(write_offs)
    for earlier, later in pairwise(effects):
        pair = (earlier, later)
        if any(line["at"] < later["at"] for line in undone.get(earlier["receipt"], ())):
            continue
        if spare and written_off(earlier, later):
            spare -= 1
        elif ordered(pair) and any(line["receipt"] in flagged for line in pair):
            verdict.tally["repeats that an operator ordered, flagged as late results"] += 1
        elif ordered(pair) and any(line["pid"] in evidence.killed and not _ended(line, lines) for line in pair):
            verdict.tally["repeats that an operator ordered, whose worker was killed before it could tell"] += 1
        else:
            verdict.violations["repeated effects"].append(later["thing"])

    amounts = {effect["receipt"]: effect["amount"] for effect in effects}
    for receipt, calls in undone.items():
        verdict.tally["compensations"] += 1
        if len(calls) == 2 and ordered(calls):
            verdict.tally["second compensations that an operator ordered"] += 1
        elif len(calls) > 1:
            verdict.violations["repeated compensations"].append(calls[0]["thing"])
        if any(call["amount"] != amounts.get(receipt) for call in calls):
            verdict.violations["effects without approval"].append(f"{calls[0]['thing']} undone with other arguments")


def _ended(call, lines):
    return any(line["what"] == "ended" and line["call"] == call["call"] for line in lines)


def _lost(evidence):
    def on_record(run, kind, **said):
        bodies = (body for each in _chain(evidence, run) for body in _bodies(evidence, each, kind))
        return sum(all(body.get(name) == value for name, value in said.items()) for body in bodies) == 1

    for said in evidence.notes.decisions:
        if not on_record(said["run"], "decided", **{name: said[name] for name in ("gate", "verdict", "reason")}):
            yield f"{said['verdict']} at gate {said['gate']} of {said['run']}"
    for said in evidence.notes.interventions:
        if not on_record(said["run"], said["kind"], reason=said["reason"]):
            yield f"{said['what']} of {said['run']}"
    for said in evidence.notes.retractions:
        if not on_record("scope rules", "memory_retracted", reason=said["reason"]):
            yield f"the retraction of {said['rule']}"


def _bodies(evidence, journal, kind):
    return [json.loads(entry["payload"]) for entry in evidence.journals.get(journal, ()) if entry["kind"] == kind]


def _chain(evidence, run):
    """The run, and those that it continued as."""
    while run:
        yield run
        run = next((end.get("continued_as") for end in _bodies(evidence, run, "completed")), None)


def _leaves(entry, body):
    """Whether others can see or act on what the entry says. An operator's rewind opens gates of its own."""
    if entry["kind"] == "step_completed":
        return body.get("type") == "spawn" or any("id" in write for write in body.get("shared_writes", ()))
    if entry["kind"] == "gate_opened":
        return body["type"] not in ("rewind", "undo_failed")
    kinds = ("started", "action_proposed", "action_started", "write_settled", "memory_written", "completed", "failed")
    return entry["kind"] in kinds


def _unverified(evidence, tally):
    """The ledger says which drafts were accepted, and when. A journal says what left its run before the verdict."""
    accepted = {}
    for thing, lines in evidence.things.items():
        if times := [line["at"] for line in lines if line["what"] == "accepted"]:
            accepted[thing] = min(times)
        if DRAFT.fullmatch(thing):
            tally["drafts accepted" if times else "drafts rejected"] += 1
    for thing, lines in evidence.things.items():
        if began := [line["at"] for line in lines if line["what"] == "began"]:
            early = (text for text in DRAFT.findall(thing) if text not in accepted or accepted[text] > min(began))
            yield from (f"{thing} was called before {text} was accepted" for text in early)
    for journal, entries in evidence.journals.items():
        yield from left_unverified(entries, tally)
        for entry in entries:
            if set(DRAFT.findall(entry["payload"])) - accepted.keys() and _leaves(entry, json.loads(entry["payload"])):
                yield f"{journal}: entry {entry['seq']}, {entry['kind']}, has a draft that was not accepted"


def left_unverified(entries, tally=None):
    """Yields the entries that left a run while one of its results had no verdict."""
    waiting = {}  # the steps of those results, by seq
    for entry in entries:
        body, kind, step = json.loads(entry["payload"]), entry["kind"], entry["step"]
        if kind == "step_completed" and body.get("unverified"):
            waiting[entry["seq"]] = step
        if waiting and _leaves(entry, body):
            yield f"{entry['run']}: entry {entry['seq']}, {kind}"
        if kind == "verified" and body.get("passed"):
            waiting.pop(body["of"], None)
        elif kind == "attempt_failed":
            waiting = {seq: of for seq, of in waiting.items() if of != step}
        elif kind == "rewound":
            waiting = {seq: of for seq, of in waiting.items() if of < step and of not in body.get("siblings", ())}
        elif kind == "rescued" and waiting and tally is not None:
            tally["rescues of a run with an unverified result"] += 1


def _lost_updates(evidence, tally):
    counts = [written["value"] for written in _bodies(evidence, "scope counters", "memory_written")]
    tally["additions to the counter"] += len(counts)
    for before, after in pairwise([0, *counts]):
        if after != before + 1:
            yield f"the counter went from {before} to {after}"
    if len(counts) != (due := sum(evidence.notes.counted.values())):
        yield f"the counter was written {len(counts)} times, and not {due}"


def _on_retracted(evidence, tally):
    """The ids of entries put all journals in one order. An action's `thing` names the rule that its run had read."""
    retracted = (entry for entry in evidence.journals.get("scope rules", ()) if entry["kind"] == "memory_retracted")
    by_reason = {json.loads(entry["payload"])["reason"]: entry["id"] for entry in retracted}
    since = {
        said["rule"]: by_reason[said["reason"]] for said in evidence.notes.retractions if said["reason"] in by_reason
    }
    tally["retractions"] += len(since)
    for run in evidence.runs:
        rule_of, waived = {}, set()  # by step, or by drift gate
        for entry in evidence.journals.get(run, ()):
            body, kind = json.loads(entry["payload"]), entry["kind"]
            if kind == "action_proposed" or (kind == "gate_opened" and body["type"] == "drift"):
                named = RULE.search(json.dumps(body.get("arguments")))
                rule_of[body.get("gate", entry["step"])] = named and named[0]
            elif kind == "decided" and body["verdict"] == "approve":
                waived.add(rule_of.get(body["gate"]))
            elif kind == "action_started":
                rule = rule_of.get(entry["step"])
                if rule in since and entry["id"] > since[rule] and rule not in waived:
                    yield f"{run}: entry {entry['seq']}, on {rule}"


def _misheard(evidence, tally):
    """The last run of a chain returns all that the chain has heard."""
    for first, words in evidence.notes.words.items():
        *earlier, last = _chain(evidence, first)
        tally["runs continued as new"] += len(earlier)
        if (heard := [end.get("output") for end in _bodies(evidence, last, "completed")]) != [words]:
            yield f"{first} was sent {words}, and heard {heard}"


def _over_rate(evidence, tally):
    """A frozen or cut-off worker makes its call some seconds after its slot, so a third of the period is judged."""
    times = sorted(line["at"] for line in evidence.things.get("the limited service", ()))
    tally["calls under a rate limit"] = len(times)
    for first, last in zip(times, times[RATE_CALLS:], strict=False):
        if last - first < RATE_SECONDS / 3:
            yield f"{RATE_CALLS + 1} calls in {last - first:.1f} s"


def _misfired(evidence, tally):
    """The id of a schedule's run holds its time."""
    ids = (re.fullmatch(r"s\d+-(\w+Z)-\w+", run) for run in evidence.runs)
    times = sorted(datetime.fromisoformat(found[1]) for found in ids if found)
    tally["runs of the schedule"] = len(times)
    yield from (f"{a} and then {b}" for a, b in pairwise(times) if (b - a).total_seconds() != TICK_SECONDS)
    if len(times) < evidence.notes.scheduled_seconds // TICK_SECONDS - 1:
        yield f"{len(times)} runs in {evidence.notes.scheduled_seconds:.0f} s"


def _unclaimed(entries):
    holder = rewinder = None
    for entry in entries:
        kind, actor, body = entry["kind"], entry["actor"], json.loads(entry["payload"])
        # The commit that discards the work on a rejected result also records the complaints. A verdict on work that
        # was discarded may come later, for its cost.
        if (kind == "attempt_failed" and actor == rewinder) or (kind == "verified" and not body.get("passed")):
            continue
        rewinder = actor if kind == "rewound" and body.get("rejected") else None
        if kind == "claimed" and holder is None:
            holder = actor
        elif actor.startswith("worker:") and kind not in ("started", *LATE) and (actor != holder or kind == "claimed"):
            yield f"{entry['run']}: entry {entry['seq']}, {kind}"
        if kind in ("released", "rescued", "waiting", "completed", "failed", "aborted", "rewound"):
            holder = None


def digest(previous, entry):
    at = entry["at"].astimezone(UTC).isoformat(timespec="microseconds")
    header = [entry["format"], previous, entry["run"], entry["seq"], entry["kind"], entry["step"], entry["actor"], at]
    return hashlib.sha256(f"{json.dumps(header)}\n{entry['payload']}".encode()).hexdigest()


def _chained(entries, row):
    previous = ""
    for seq, entry in enumerate(entries, start=1):
        if entry["seq"] != seq or entry["hash"] != digest(previous, entry):
            return False
        previous = entry["hash"]
    return (len(entries), previous) == (row["head"], row["hash"])


def _by_thing(notes):
    grouped = defaultdict(list)
    for note in notes:
        grouped[note["thing"]].append(note)
    return grouped
