"""Verifies a live or exported trail: each journal's hash chain, the chain of seals, and that the two agree.

To keep memory bounded, the hashes that have been read go into a temporary database on disk.
"""

import hashlib
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from holdshort.approvals.audit import keys, records
from holdshort.approvals.audit.records import Masked, Record, Seal
from holdshort.runs.enums import SYSTEM, scope_of
from holdshort.runs.state.entries import Entry, follows
from holdshort.runs.values import loads, printable

PRUNED = "pruned"
"""The kind of the system journal's entry that names deleted journals. It is signed, so that none can be forged."""

_BATCH = 5000


@dataclass
class Report:
    problem: str = ""  # the first problem found; empty if the trail is intact
    run: str = ""  # with `seq`, the entry that has the problem, if there is one
    seq: int | None = None
    entries: int = 0
    journals: int = 0
    seals: int = 0
    masked: int = 0
    notes: list[str] = field(default_factory=list)


class VerificationError(Exception):
    def __init__(self, problem: str, run: str = "", seq: int | None = None) -> None:
        journal = "the system journal" if run == SYSTEM else run if scope_of(run) else f"run {run}"
        super().__init__((f"Entry {seq} of {printable(journal, 220)} " if run else "") + problem)
        self.run, self.seq = run, seq


def verify(trail: Iterable[Record], *, trusted: Collection[str], exported: bool) -> Report:
    """Verifies the trail against the `trusted` public keys. An export must end in a closing seal."""
    report = Report()
    with closing(sqlite3.connect("")) as scratch:
        check = _Check(report, scratch)
        try:
            for record in trail:
                check.seal(record) if isinstance(record, Seal) else check.entry(record)
            check.end(trusted, exported)
        except VerificationError as broken:
            report.problem, report.run, report.seq = str(broken), broken.run, broken.seq
        except records.UnreadableRecord as unreadable:
            report.problem = str(unreadable)
    return report


def pruning_digest(heads: object) -> str:
    return records.digest_of("pruning", heads)


class _Check:
    def __init__(self, report: Report, scratch: sqlite3.Connection) -> None:
        self._report, self._db = report, scratch
        scratch.executescript(
            "CREATE TABLE seen (run, seq, hash, PRIMARY KEY (run, seq)) WITHOUT ROWID;"
            "CREATE TABLE journals (run PRIMARY KEY, sealed DEFAULT 0, head) WITHOUT ROWID;"
            "CREATE TABLE pruned (run PRIMARY KEY) WITHOUT ROWID;"
            "CREATE TABLE masked (run, seq, digest, signature)"
        )
        self._pending: list[tuple[str, int, str]] = []
        self._last: Entry | None = None
        self._digest = hashlib.sha256()
        self._seal: Seal | None = None
        self._key_chain: set[str] = set()  # the latest seal's key, and the keys that were rotated into it
        self._signers: set[str] = set()
        self._prunings: list[tuple[int, str]] = []

    def entry(self, record: Entry | Masked) -> None:
        entry = record.entry if isinstance(record, Masked) else record
        last = self._last if self._last and self._last.run == entry.run else None
        if self._seal:
            raise VerificationError("stands after the seals: it was inserted or moved.", entry.run, entry.seq)
        if last is None:
            self._begin_journal(entry)
        expected, previous = (last.seq + 1, last.hash) if last else (1, "")
        if entry.seq > expected:
            raise VerificationError(f"is missing or out of place: entry {entry.seq} stands there.", entry.run, expected)
        if entry.seq < expected:
            raise VerificationError("comes twice: one was inserted.", entry.run, entry.seq)
        if isinstance(record, Masked):
            self._report.masked += 1
            vouched = (entry.run, entry.seq, records.masked_digest(previous, entry), record.signature)
            self._db.execute("INSERT INTO masked VALUES (?, ?, ?, ?)", vouched)
        elif not follows(previous, entry):
            raise VerificationError("does not fit its hash: it was edited, inserted or moved.", entry.run, entry.seq)
        if entry.kind == PRUNED and entry.run == SYSTEM:
            self._pruning(entry)
        self._last = entry
        self._report.entries += 1
        self._digest.update(entry.hash.encode())
        self._pending.append((entry.run, entry.seq, entry.hash))
        if len(self._pending) >= _BATCH:
            self._flush()

    def seal(self, seal: Seal) -> None:
        before = self._seal
        if before is None:
            self._end_journal()
            self._flush()
        number, digest = (before.number + 1, before.digest) if before else (1, "")
        if (seal.number, seal.previous) != (number, digest) or (before and before.closes):
            raise VerificationError(f"Seal {number} is missing, or another stands in its place.")
        if not seal.genuine:
            raise VerificationError(f"Seal {number} does not fit its signature: it was edited.")
        handed_over = before and seal.key in (before.key, before.next_key)
        self._key_chain = (self._key_chain if handed_over else set()) | {seal.key}
        self._signers.add(seal.key)
        if seal.restart:
            self._report.notes.append(f"The chain of seals was restarted at {seal.at}: {printable(seal.restart)}")
        for run, seq, hash in seal.heads:
            self._head(seal, run, seq, hash)
        self._seal = seal
        self._report.seals += 1

    def end(self, trusted: Collection[str], exported: bool) -> None:
        last = self._seal
        if last is None or (exported and not last.closes):
            raise VerificationError("The trail does not end in a seal: it was cut short.")
        if self._key_chain.isdisjoint(trusted):
            raise VerificationError(f"The trail is signed by another key: {printable(last.key, 100)}.")
        for seq, key in self._prunings:
            if key not in self._signers:
                raise VerificationError(
                    "says that runs were pruned, but no key of this trail signed that.", SYSTEM, seq
                )
        for run, seq, digest, signature in self._db.execute("SELECT * FROM masked"):
            if not keys.signed(digest, signature, last.key):
                raise VerificationError("is masked, and does not fit its signature: it was edited.", run, seq)
        if exported and last.closes != {"entries": self._report.entries, "digest": self._digest.hexdigest()}:
            self._name_unsealed()
            raise VerificationError(
                "The entries are not those that were exported: journals were moved, or their ends changed."
            )

    def _begin_journal(self, entry: Entry) -> None:
        self._end_journal()
        if not self._db.execute("INSERT OR IGNORE INTO journals (run) VALUES (?)", [entry.run]).rowcount:
            raise VerificationError(
                "stands apart from the rest of its journal: it was inserted or moved.", entry.run, entry.seq
            )
        self._report.journals += 1

    def _end_journal(self) -> None:
        if self._last:
            self._db.execute("UPDATE journals SET head = ? WHERE run = ?", [self._last.seq, self._last.run])

    def _flush(self) -> None:
        self._db.executemany("INSERT INTO seen VALUES (?, ?, ?)", self._pending)
        self._pending.clear()

    def _pruning(self, entry: Entry) -> None:
        try:
            data = loads(entry.payload)
            genuine = keys.signed(pruning_digest(data["heads"]), data["signature"], data["key"])
            self._db.executemany("INSERT OR IGNORE INTO pruned VALUES (?)", ([run] for run, _, _ in data["heads"]))
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError, sqlite3.Error):
            genuine = False
        if not genuine:
            raise VerificationError("says that runs were pruned, but is not signed.", SYSTEM, entry.seq)
        self._prunings.append((entry.seq, data["key"]))

    def _head(self, seal: Seal, run: str, seq: int, hash: str) -> None:
        found = self._db.execute("SELECT hash FROM seen WHERE run = ? AND seq = ?", [run, seq]).fetchone()
        if found == (hash,):
            self._db.execute("UPDATE journals SET sealed = max(sealed, ?) WHERE run = ?", [seq, run])
            return
        sealed, head = self._db.execute("SELECT sealed, head FROM journals WHERE run = ?", [run]).fetchone() or (0, 0)
        if found:
            which = "" if seq == sealed + 1 else f", or one up to entry {seq},"
            raise VerificationError(
                f"was rewritten{which} and the chain recomputed: seal {seal.number} differs.", run, sealed + 1
            )
        if not self._db.execute("SELECT 1 FROM pruned WHERE run = ?", [run]).fetchone():
            gone = "its journal was cut short" if head else "its whole journal was removed"
            raise VerificationError(f"is missing: {gone}. Seal {seal.number} has it up to entry {seq}.", run, head + 1)

    def _name_unsealed(self) -> None:
        if found := self._db.execute("SELECT run, sealed + 1 FROM journals WHERE head > sealed").fetchone():
            raise VerificationError(
                "is under no seal, and the export is not as it was signed: look from there.", *found
            )
