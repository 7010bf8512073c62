"""Scripted operators. They act through the HTTP API, tell the truth from the ledger, and note what they asked for."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import httpx
import psycopg
from psycopg.rows import dict_row

from tests.chaos.faults import lives

COUNTERS, LISTENERS = ("counter", "counters_at_once"), ("listener", "async_listener")
WORKFLOWS = (
    *("order", "delivery", "basket", "letter", "letters") * 2,
    *("parcel", "ruled") * 3,
    *("batch", "payroll", "upgraded", "agent", "gateway", *COUNTERS, *LISTENERS),
)
INTERVENTIONS = ("pause", "retry", "memory", "soft", "hard", "hard")
INTERVENING = 0.3
ARRIVED = 7
WORDS = ("one", "two", "three", "stop")
RATE_CALLS, RATE_SECONDS = 8, 12
TICK_SECONDS = 3


@dataclass
class Notes:
    """Something sent may have been carried out even if no answer came, so each is noted before it is sent."""

    started: list = field(default_factory=list)
    approvals: list = field(default_factory=list)  # thing, amount, at
    denials: list = field(default_factory=list)  # "it did not happen", or "it was not undone": thing, at
    write_offs: list = field(default_factory=list)  # soft rollbacks: run, at
    decisions: list = field(default_factory=list)  # acknowledged: gate, run, kind, verdict, reason
    interventions: list = field(default_factory=list)  # acknowledged: run, kind of entry, reason, what
    retractions: list = field(default_factory=list)  # acknowledged: rule, reason
    counted: dict = field(default_factory=dict)  # how often each run is to add one to the counter
    words: dict = field(default_factory=dict)  # acknowledged: the events for each chain, by its first run
    probes: list = field(default_factory=list)  # an outsider's requests about a team's run: path, status
    scheduled_seconds: float = 0  # for how long the schedule was on, at least
    answers: dict = field(default_factory=dict)  # the gateway's successful results, by thing


def script_for(number, seed, client, workflow=None):
    chance = random.Random(f"{seed} {number}")
    workflow = workflow or chance.choice(WORKFLOWS)
    return (GatewayScript if workflow == "gateway" else RunScript)(f"run{number}", workflow, chance, client)


class RunScript:
    """One run, from its start to its end. `look` does whatever an operator should do about it now."""

    def __init__(self, id, workflow, chance, client):
        self.id, self._client, self._random, self.workflow = id, client, chance, workflow
        self._intervention = self._random.choice(INTERVENTIONS) if self._random.random() < INTERVENING else None
        self._looks_left = self._random.choice(
            (0, 2, 4, 6, 8, 1000, 1000, 1000)
        )  # until then; or else once it has ended
        self._started, self._event_due = False, self.workflow == "delivery"
        if self._intervention and self.workflow in (*COUNTERS, *LISTENERS):
            self._intervention = "pause"  # a rewind would retract a count, and cannot reach an earlier generation
        self._words = list(WORDS) if self.workflow in LISTENERS else []
        self._rule = self._rule_version = None  # the version is set while the rule is yet to be retracted
        self._retracts = self.workflow == "ruled" and self._random.random() < 0.7
        self.over = False

    def look(self):
        client, path = self._client, f"/runs/{self.id}"
        if not self._started:
            if self._retracts and not self._rule_version:
                entry = client.send("/memory", scope="rules", key="rule", value=self._new_rule(), reason="a new rule")
                self._rule_version = entry["version"]
            client.send("/runs", workflow=self.workflow, input={"name": self.id}, id=self.id)
            client.notes.started.append(self.id)
            if self.workflow in COUNTERS:
                client.notes.counted[self.id] = 2
            self._started = True
            return
        run, *children = client.glance(self.id)
        status, waits_on = run["status"], run["wait"] or {}
        self._looks_left -= 1
        if self.workflow == "payroll" and self._random.random() < 0.2:
            probed = self._random.choice([run, *children])
            client.probe(probed["id"], (probed["wait"] or {}).get("gate"))
        if self._event_due and (waits_on.get("kind") == "event" or self._random.random() < 0.2):
            if client.send(f"{path}/events/arrived", value=ARRIVED, id="the one event"):
                client.notes.interventions.append(
                    {"run": self.id, "kind": "event_sent", "reason": None, "what": "event"}
                )
            else:
                assert status == "aborted", f"{self.id} was {status}, and its event was refused"
            self._event_due = False
        elif self._words and (status == "completed" or self._random.random() < 0.7):
            self._send_words()  # also once the chain has ended, if the answer to its last word was lost
        elif self._rule_version and self._random.random() < 0.25:
            self._retract()
        elif self._intervention and status != "undoing" and (self._looks_left < 0 or status == "completed"):
            self._intervene(run)
        elif status == "paused":
            client.intervene(self.id, "resume", "resumed")
        elif status == "failed":
            client.intervene(run["id"], "retry", "rewound", what="retry of a failed run")  # of a chain, the newest
        elif status in ("completed", "aborted"):
            self.over = True
        elif waits_on.get("kind") == "gate":
            self._decide(waits_on["gate"])
        elif children:
            for child in children:
                if gate := (child["wait"] or {}).get("gate"):
                    self._decide(gate)

    def _new_rule(self):
        """A write that got no answer may have been made, so each has a name of its own."""
        self._rule = f"rule-{time.monotonic_ns()}"
        return self._rule

    def _retract(self):
        client, reason = self._client, f"retraction at {time.monotonic_ns()}"
        if client.send("/memory/retract", scope="rules", key="rule", version=self._rule_version, reason=reason):
            client.notes.retractions.append({"rule": self._rule, "reason": reason})
        self._rule_version = None

    def _send_words(self):
        """Sends the next words to the chain's first id, and sometimes an old one again."""
        client, sent = self._client, self._client.notes.words.setdefault(self.id, [])
        again = self._random.sample(sent, 1) if sent and self._random.random() < 0.3 else []
        for word in (*again, *self._words[: self._random.randint(1, 2)]):
            assert client.send(f"/runs/{self.id}/events/word", value=word, id=word), f"{word} was refused"
            if word not in sent:
                sent.append(self._words.pop(0))

    def _intervene(self, run):
        client, what = self._client, self._intervention
        if run["status"] in ("queued", "running", "waiting") and not run["pause"]:
            client.intervene(self.id, "pause", "paused")
            return
        if run["status"] == "running":
            return
        # Never tried twice: an operator who gets no answer does not order a second rollback blindly.
        self._intervention, step = None, self._random.randint(1, max(run["step"], 1))
        if what == "retry":
            client.intervene(self.id, "retry", "rewound", what="retry from an earlier step", from_step=step)
        elif what != "pause":
            body = {"mode": what, "from_step": step, "then": self._random.choice(("pause", "pause", "pause", "abort"))}
            plan = client.send(f"/runs/{self.id}/rollback", dry_run=True, **body)
            if plan and what == "soft":
                things = [effect["arguments"]["thing"] for effect in plan["effects"]]
                client.notes.write_offs += [{"thing": thing, "at": time.monotonic()} for thing in things]
            if plan:
                client.intervene(self.id, "rollback", "rewound", what=f"{what} rollback", plan=plan["plan"], **body)

    def _decide(self, gate_id):
        client = self._client
        gate = client.gate(gate_id)
        if gate["status"] != "open":
            return
        thing, amount, luck = gate["arguments"]["thing"], gate["arguments"]["amount"], self._random.random()
        if gate["kind"] == "drift":
            client.decide(gate, "approve" if luck < 0.4 else "skip" if luck < 0.7 else "edit")
            return
        if gate["kind"] == "action":
            # It is shown what stands already, and does not order the same thing again.
            if luck < 0.1 or any(other["arguments"]["thing"] == thing for other in gate["context"].get("already", ())):
                client.decide(gate, "skip")
                return
            edit = {"amount": amount + 1000} if luck < 0.3 else {}
            client.notes.approvals.append({"thing": thing, "amount": amount, **edit, "at": time.monotonic()})
            client.decide(gate, "edit" if edit else "approve", arguments=edit or None)
            return

        settled, asked_at = client.nothing_under_way(gate, thing), time.monotonic()
        if gate["kind"] == "in_doubt" and (receipt := client.ledger.receipt(thing, gate["context"]["key"])):
            if not client.ledger.undone(thing, receipt):
                client.decide(gate, "edit", value=receipt)
                return
        elif gate["kind"] == "undo_failed" and client.ledger.undone(thing, gate["context"]["result"]):
            client.decide(gate, "skip")
            return
        if settled or client.hasty:
            client.notes.denials.append({"thing": thing, "at": asked_at})
            if gate["kind"] == "in_doubt":
                client.notes.approvals.append({"thing": thing, "amount": amount, "at": asked_at})
            client.decide(gate, "approve")


class GatewayScript(RunScript):
    """One call of a tool through the MCP gateway, which opens a run of its own for it."""

    def look(self):
        client, thing = self._client, f"{self.id}/wire"
        if not self._started:
            client.gateway.call(thing, 40)
            self._started = True
            return
        answer, asked = client.gateway.answers.get(thing), client.outside_gates(thing)
        unfinished = [each for each in asked if each["status"] not in ("completed", "aborted")]
        if answer is None:
            for each in unfinished:
                self._decide(each["gate"])
        elif answer["result"].get("isError"):  # it was skipped, or the gateway could not reach the server
            self.over = not unfinished
            for each in unfinished:
                client.intervene(each["run"], "abort", "aborted", what="abort of a call that its agent gave up")
        else:
            client.notes.answers[thing] = answer["result"]["content"][0]["text"]
            client.notes.started += [each["run"] for each in asked if not unfinished]
            self.over = not unfinished


class Unanswered(Exception):
    """The server, or its database, is down."""


class OperatorClient:
    """What the operators share."""

    def __init__(self, api, outsider, gateway, database_url, ledger, faults, *, hasty):
        self._api, self._outsider, self.gateway = api, outsider, gateway
        self.ledger, self._faults, self.hasty = ledger, faults, hasty
        self.notes, self.surprises = Notes(), Counter()
        self._database_url, self._connection, self._glancing = database_url, None, threading.Lock()

    def glance(self, run):
        """Where a run, or the newest of its chain, and then its children stand."""
        newest = "SELECT id FROM runs_run WHERE chain = %s AND chain > '' ORDER BY generation DESC LIMIT 1"
        ours = f"id = coalesce(({newest}), %s) OR parent_id = %s"
        query = f"SELECT id, status, step, lifecycle FROM runs_run WHERE {ours} ORDER BY path"
        return [json.loads(row.pop("lifecycle")) | row for row in self._query(query, run, run, run)]

    def gate(self, id):
        columns = "id, run_id AS run, kind, status, version, arguments, context"
        (gate,) = self._query(f"SELECT {columns} FROM approvals_gate WHERE id = %s", id)
        return gate | {name: json.loads(gate[name]) for name in ("arguments", "context")}

    def outside_gates(self, thing):
        join = "approvals_gate AS gate JOIN runs_run AS run ON run.id = gate.run_id"
        columns, pattern = "gate.id AS gate, run.id AS run, run.status", f'%"{thing}"%'
        return self._query(f"SELECT {columns} FROM {join} WHERE action = 'wire' AND proposed LIKE %s", pattern)

    def probe(self, run, gate):
        """Asks about a team's run, or tries to skip its gate, as an operator who is not in that team."""
        path = f"/gates/{gate}/decision" if gate else f"/runs/{run}"
        with suppress(httpx.TransportError):
            skip = {"verdict": "skip", "reason": "not mine"}
            answer = self._outsider.post(path, json=skip, timeout=20) if gate else self._outsider.get(path, timeout=20)
            self.notes.probes.append({"path": path, "status": answer.status_code})

    def _query(self, query, *values):
        """Operators look in the database, because polling the API would take most of a small machine."""
        with self._glancing:
            try:
                self._connection = self._connection or psycopg.connect(
                    self._database_url, autocommit=True, row_factory=dict_row
                )
                return self._connection.execute(query, values).fetchall()
            except psycopg.OperationalError:
                self._connection = None
                raise Unanswered from None

    def read(self, path, **query):
        return self._request("GET", path, params=query)

    def send(self, path, **body):
        """The answer, or None if the state had moved on."""
        return self._request("POST", path, json=body)

    def decide(self, gate, verdict, **body):
        reason = f"decision at {time.monotonic_ns()}"
        if self.send(f"/gates/{gate['id']}/decision", verdict=verdict, reason=reason, version=gate["version"], **body):
            said = {"gate": gate["id"], "run": gate["run"], "kind": gate["kind"], "verdict": verdict, "reason": reason}
            self.notes.decisions.append(said)

    def intervene(self, run, operation, kind, *, what=None, **body):
        reason = f"{operation} at {time.monotonic_ns()}"
        if self.send(f"/runs/{run}/{operation}", reason=reason, **body):
            self.notes.interventions.append({"run": run, "kind": kind, "reason": reason, "what": what or operation})

    def nothing_under_way(self, gate, thing):
        """The care that "it did not happen" needs: no lost worker may still be about to make the call."""
        entries = self.read(f"/runs/{gate['run']}/journal")["items"]
        starters = {entry["actor"] for entry in entries if entry["kind"] in ("action_started", "undo_started")}
        if any(self._faults.could_still_act(int(actor.split("-")[-2])) for actor in starters):
            return False
        return not any(lives(pid) for pid in self.ledger.callers(thing) - self._faults.killed.keys())

    def _request(self, method, path, **options):
        try:
            response = self._api.client.request(method, path, timeout=20, **options)
        except httpx.TransportError:
            raise Unanswered from None
        if response.is_success:
            return response.json()
        if response.status_code == 409:
            return None
        if response.status_code != 503:
            self.surprises[f"{method} {path} gave {response.status_code}: {response.text}"] += 1
        raise Unanswered
