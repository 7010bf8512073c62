"""The faults, one after another in a seeded order. A frozen worker stays frozen while the next ones strike."""

import math
import os
import random
import time
from collections import Counter
from itertools import cycle

LEASE = 2
THREADS = 8


class Faults:
    def __init__(self, deployment, seed, *, workers=3):
        self._deployment, self._random = deployment, random.Random(f"faults {seed}")
        self._workers = [self._spawn() for _ in range(workers)]
        self._thaw_at = {}
        self.awake_since = {}  # by pid; infinite while it is frozen
        self.killed = {}  # when, by pid
        self.count = Counter()
        for worker in self._workers:
            worker.wait_for_log("is ready")
        deck = [
            *[self.worker_killed] * 6,
            *[self.worker_frozen] * 6,
            *[self.server_killed, self.redis_flushed, self.redis_restarted] * 2,
            self.redis_frozen,
            self.postgres_crashed,
        ]
        # Every kind comes first, so that even a short run meets them all.
        kinds = list(dict.fromkeys(deck))
        self._order = cycle([*self._random.sample(kinds, len(kinds)), *self._random.sample(deck * 10, len(deck) * 10)])

    def strike(self):
        fault = next(self._order)
        fault()
        self.count[fault.__name__.replace("_", " ")] += 1
        self.pass_time(self._random.uniform(0.2, 0.8))

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            for worker in [worker for worker, moment in self._thaw_at.items() if moment < now]:
                del self._thaw_at[worker]
                worker.thaw()
                self.awake_since[worker.pid] = time.monotonic()
            time.sleep(0.02)
        for process in (*self._workers, self._deployment.server):
            assert process.alive, f"A process ended by itself:\n{process.report()}"

    @property
    def anyone_frozen(self):
        return bool(self._thaw_at)

    def could_still_act(self, pid):
        """Whether a process may be about to make a call that it was cleared for long ago."""
        return pid not in self.killed and time.monotonic() - self.awake_since.get(pid, 0) < LEASE

    def worker_killed(self):
        worker = self._victim()
        worker.kill()
        self.killed[worker.pid] = time.monotonic()
        self._workers[self._workers.index(worker)] = self._spawn()

    def worker_frozen(self):
        worker = self._victim()
        self.awake_since[worker.pid] = math.inf
        worker.freeze()
        self._thaw_at[worker] = time.monotonic() + LEASE * self._random.uniform(1.5, 3)

    def server_killed(self):
        self._deployment.server.kill()
        self._deployment.serve()

    def redis_flushed(self):
        self._deployment.redis.flush()

    def redis_restarted(self):
        self._deployment.redis.kill()
        self.pass_time(self._random.uniform(0, 1))
        self._deployment.redis.start()

    def redis_frozen(self):
        self._deployment.redis.freeze()
        self.pass_time(self._random.uniform(1, 3))
        self._deployment.redis.thaw()

    def postgres_crashed(self):
        for worker in self._workers:  # one that finds no database as it starts says so, and exits
            while worker not in self._thaw_at and "is ready" not in worker.log:
                self.pass_time(0.05)
        self._deployment.postgres.crash()
        self.pass_time(self._random.uniform(0, 1))
        self._deployment.postgres.start()

    def _victim(self):
        """A worker that is at work."""
        draw = self._random.random()
        while not (working := [w for w in self._workers if w not in self._thaw_at and "is ready" in w.log]):
            self.pass_time(0.05)
        return working[int(draw * len(working))]

    def _spawn(self):
        apps = [part for app in self._deployment.apps for part in ("--app", app)]
        return self._deployment.spawn("worker", *apps, "--concurrency", THREADS)


def lives(pid):
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True
