"""Loaded by the workers of `scripts/chaos --break NAME`, to take one safeguard out of them."""

import os

from holdshort.runs.engine import actions, rates, shared_memory
from holdshort.runs.engine.claim import Claim
from holdshort.runs.journal import store as journal
from holdshort.runs.state.payloads import Kind
from tests.chaos import flows

PLAIN_ACTIONS = (flows.charge, flows.ship, flows.label)


def fencing():
    """A worker that has lost a run moves to the journal's head without learning what is there."""
    catch_up = Claim.catch_up

    def barge_in(claim):
        missed = list(journal.read(claim.history.run, after=claim.history.head))
        if claim.held and any(entry.kind == Kind.RESCUED for entry in missed):
            claim.history.head, claim.history.hash = missed[-1].seq, missed[-1].hash
        catch_up(claim)

    Claim.catch_up = barge_in


def doubt():
    """An action that may have happened is called again, and nobody is asked."""
    for action in PLAIN_ACTIONS:
        vars(action).update(idempotent=True, reconcile=None)


def edits():
    """An action is called with the arguments that were proposed, and not with those that were approved."""
    start = actions._start

    async def start_as_proposed(execution, action, step):
        step.arguments = step.proposal.arguments
        await start(execution, action, step)

    actions._start = start_as_proposed


def retraction():
    """An action starts without looking for retractions of what its run has read."""
    shared_memory.retraction = lambda execution, tx: None


def rate():
    """Every call gets a slot at once."""
    rates.admit = lambda execution, rate: True


globals()[os.environ["CHAOS_BROKEN"]]()
