"""Signs the journals' heads into a chain of seals.

Each machine also notes its latest seal in a file, outside the database. Otherwise someone could rewrite a journal and
delete the seals that cover it, and the next seal would sign the result.
"""

import hashlib
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef

from holdshort.approvals.audit import keys
from holdshort.approvals.audit.keys import Key, SealKeyError
from holdshort.approvals.audit.models import KeptSeal, SealedHead
from holdshort.approvals.audit.records import Seal
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict
from holdshort.runs.journal import store as journal
from holdshort.runs.models import Run, Scope, SystemJournal
from holdshort.runs.operations import reasons
from holdshort.runs.state.entries import stamp
from holdshort.runs.state.payloads import Mark

_MAX_HEADS = 5000
_REMEDY = "If the database was restored from a backup or the key was lost, run `holdshort audit reseal --reason TEXT`."


def key() -> Key:
    """Returns the signing key. It is generated only while there is no seal: a second key would split the chain."""
    if not key_file().exists():
        with backend.atomic():
            backend.serialize("seals")
            if KeptSeal.objects.exists() and not key_file().exists():
                raise SealKeyError(f"The seal key is not at {key_file()}. Set HOLDSHORT_SEAL_KEY_FILE. {_REMEDY}")
            if not key_file().exists():
                Key.generate().write(key_file())
    return Key.read(key_file())


def key_file() -> Path:
    return Path(settings.HOLDSHORT_SEAL_KEY_FILE)


def seal() -> Seal:
    """Seals all entries appended since the last seal, and returns the latest seal."""
    signer = key()
    heads = _unsealed()
    for first in range(0, max(len(heads), 1), _MAX_HEADS):
        with backend.atomic():
            latest = _continuable(signer)
            if heads or latest is None or latest.key != signer.public:
                latest = _append(signer, latest, heads=heads[first : first + _MAX_HEADS])
        _note_latest(latest)
    assert latest is not None
    return latest


def rotate(*, actor: str) -> str:
    """Replaces the key, and returns the new public key. The old key's last seal names it."""
    seal()
    old = key()
    new = Key.generate(replacing=old)
    with backend.atomic():
        _append(old, _continuable(old), next_key=new.public)
        journal.append_system_entry("seal_key_rotated", {"key": new.public}, actor=actor)
        new.write(key_file())  # before the commit: the new file also accepts the old key, but not the reverse
    seal()
    return new.public


def reseal(*, reason: str | None, actor: str) -> None:
    """Restarts the chain from the database's current state. Every later verification reports this."""
    reason = reasons.checked(reason, needed_to="restart the chain of seals")
    with backend.atomic():
        backend.serialize("seals")
        if not key_file().exists():
            Key.generate().write(key_file())
        journal.append_system_entry("seals_restarted", {"reason": reason}, actor=actor)
        latest = _append(key(), _latest(), restart=reason)
    _note_latest(latest)
    seal()


def require_continuable(signer: Key) -> None:
    with backend.atomic():
        _continuable(signer)


def forgotten() -> str:
    """Returns a problem if the database no longer has the seal that this machine last saw, else an empty string."""
    try:
        number, digest = _latest_seal_file().read_text().split()
    except (OSError, ValueError):
        return ""
    kept = KeptSeal.objects.filter(number=int(number)).first()
    if kept and kept.seal.digest == digest:
        return ""
    if _restarted_since(_latest_seal_file().stat().st_mtime):
        return ""
    return f"Seal {number} was removed or replaced, perhaps with what it sealed. {_REMEDY}"


def _restarted_since(moment: float) -> bool:
    """Says whether another machine with this key has restarted the chain since this moment."""
    restarts = (kept.seal for kept in KeptSeal.objects.filter(restarts=True))
    public = key().public
    return any(s.key == public and s.genuine and datetime.fromisoformat(s.at).timestamp() > moment for s in restarts)


def _latest() -> Seal | None:
    kept = KeptSeal.objects.order_by("number").last()
    return kept.seal if kept else None


def _continuable(signer: Key) -> Seal | None:
    """Locks the chain, and returns its latest seal. Raises `Conflict` if this key cannot continue from it."""
    backend.serialize("seals")
    latest = _latest()
    if problem := forgotten():
        raise Conflict(problem)
    if latest and not (latest.key in (signer.public, *signer.retired) and latest.genuine):
        raise Conflict(f"Seal {latest.number} was not signed by the key in {key_file()}. {_REMEDY}")
    return latest


def _unsealed() -> list[Mark]:
    sealed = SealedHead.objects.filter(journal=OuterRef("id"), seq__gte=OuterRef("head"))
    heads = list(Run.objects.filter(~Exists(sealed)).values_list("id", "head", "hash"))
    sealed = SealedHead.objects.filter(journal=OuterRef("journal"), seq__gte=OuterRef("head"))
    heads += Scope.objects.filter(~Exists(sealed)).values_list("journal", "head", "hash")
    system = SystemJournal.objects.get()
    if system.head and not SealedHead.objects.filter(journal=SYSTEM, seq__gte=system.head).exists():
        heads.append((SYSTEM, system.head, system.hash))
    return heads


def _append(signer: Key, before: Seal | None, **said: Any) -> Seal:
    number, previous = (before.number + 1, before.digest) if before else (1, "")
    made = Seal(number=number, at=stamp(clock.now()), previous=previous, **said).signed_by(signer)
    KeptSeal.objects.create(number=number, said=asdict(made), restarts=bool(made.restart))
    reached = [SealedHead(journal=run, seq=seq) for run, seq, _ in made.heads]
    SealedHead.objects.bulk_create(reached, update_conflicts=True, unique_fields=["journal"], update_fields=["seq"])
    return made


def _note_latest(latest: Seal) -> None:
    said = f"{latest.number} {latest.digest}\n"
    if not _latest_seal_file().exists() or _latest_seal_file().read_text() != said:
        keys.write_whole(_latest_seal_file(), said.encode())


def _latest_seal_file() -> Path:
    where = backend.get_connection().settings_dict
    place = f"{where['HOST']} {where['PORT']} {where['NAME']}"
    return Path(settings.HOLDSHORT_HOME) / f"last-seal-{hashlib.sha256(place.encode()).hexdigest()[:12]}"
