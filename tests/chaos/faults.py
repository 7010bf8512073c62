"""The faults, one after another in a seeded order. A freeze or a broken link lasts while the next ones strike."""

import math
import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle

import psycopg

from tests.chaos.network import DOWN, UP
from tests.support.waits import until

LEASE = 2
THREADS = 8
KINDS = {
    "worker_killed": 4,
    "worker_frozen": 4,
    "server_killed": 1,
    "redis_flushed": 1,
    "redis_restarted": 1,
    "redis_frozen": 1,
    "postgres_crashed": 1,
    "packets_dropped_to_postgres": 3,
    "packets_dropped_from_postgres": 3,
    "packets_dropped_both_ways": 3,
    "packets_dropped_with_redis": 3,
    "answers_lost": 5,
    "slow_link": 3,
    "fail_over": 1,
    "connections_exhausted": 1,
    "rolling_deploy": 1,
}
"""The methods that strike, each with its weight."""


class Faults:
    def __init__(self, deployment, network, seed, *, kinds=(), synchronous=True, workers=3):
        self._deployment, self._network, self._random = deployment, network, random.Random(f"faults {seed}")
        self._synchronous, self._release = synchronous, 0
        self._links = {}  # of each live process: to PostgreSQL, and to Redis
        self._repairs = {}  # of each frozen worker and broken link: when, and how
        self.awake_since = {}  # by pid; infinite while it is frozen
        self.killed = {}  # when, by pid
        self.count = Counter()
        self._serve()
        self._workers = [self._spawn() for _ in range(workers)]
        self._await_workers()
        kinds = list(kinds or KINDS)
        deck = [kind for kind in kinds for _ in range(KINDS[kind] * 10)]
        # Every kind comes first, so that even a short run meets them all.
        self._order = cycle([*self._random.sample(kinds, len(kinds)), *self._random.sample(deck, len(deck))])

    def strike(self):
        getattr(self, kind := next(self._order))()
        self.count[kind.replace("_", " ")] += 1
        self.pass_time(self._random.uniform(0.2, 0.8))

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            for broken in [broken for broken, (moment, _) in self._repairs.items() if moment < now]:
                self._repairs.pop(broken)[1]()
            time.sleep(0.02)
        for process in self._links:
            assert process.alive or process.signalled, f"A process ended by itself:\n{process.report()}"

    @property
    def any_lasting(self):
        return bool(self._repairs)

    def could_still_act(self, pid):
        """Whether a process may be about to make a call that it was cleared for long ago."""
        return pid not in self.killed and time.monotonic() - self.awake_since.get(pid, 0) < LEASE

    # Processes

    def worker_killed(self):
        worker = self._victim()
        worker.kill()
        self._workers[self._workers.index(worker)] = self._spawn()
        self._forget(worker)

    def worker_frozen(self):
        def thaw():
            worker.thaw()
            self.awake_since[worker.pid] = time.monotonic()

        worker = self._victim()
        self.awake_since[worker.pid] = math.inf
        worker.freeze()
        self._repair_later(worker, thaw)

    def server_killed(self):
        self._deployment.server.kill()
        self._forget(self._deployment.server)
        self._serve()

    def rolling_deploy(self):
        """Replaces each process in turn. The new code has a step that the old cannot replay."""
        self._release += 1
        for place, old in enumerate(self._workers):
            self._await_workers()
            self._workers[place] = self._spawn()
            self._stop(old)
        self._stop(self._deployment.server)
        self._serve()

    # Servers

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
        self._await_workers()
        self._deployment.postgres.crash()
        self.pass_time(self._random.uniform(0, 1))
        self._deployment.postgres.start()

    def fail_over(self):
        """The primary loses its standby and then crashes, so it has commits that the standby never gets."""
        postgres, link = self._deployment.postgres, self._network.link(self._deployment.postgres)
        with postgres.standby(link.port, synchronous=self._synchronous, wait=self.pass_time) as standby:
            self._await_workers()
            self.pass_time(self._random.uniform(0.5, 1))
            link.dropping = (UP, DOWN)
            self.pass_time(self._random.uniform(0.5, 1.5))
            postgres.crash()
            link.close()
            postgres.fail_over_to(standby)

    def connections_exhausted(self):
        """Another client takes every free connection, and then those of most of the sessions, which are ended."""
        self._await_workers()
        with ExitStack() as hogs:

            def take():
                url = self._deployment.postgres.url()
                return hogs.enter_context(psycopg.connect(url, autocommit=True))

            def take_all():
                with suppress(psycopg.OperationalError):
                    while True:
                        take()

            first, end = take(), time.monotonic() + LEASE * self._random.uniform(1, 2)
            take_all()
            ours = "application_name = 'holdshort' AND random() < 0.8"
            first.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")
            while time.monotonic() < end:
                take_all()
                self.pass_time(0.05)

    # Links

    def packets_dropped_to_postgres(self):
        self._drop(self._link(0), UP)

    def packets_dropped_from_postgres(self):
        self._drop(self._link(0), DOWN)

    def packets_dropped_both_ways(self):
        self._drop(self._link(0), UP, DOWN)

    def packets_dropped_with_redis(self):
        self._drop(self._link(1), *self._random.choice([[UP], [DOWN], [UP, DOWN]]))

    def answers_lost(self):
        (link := self._link(0)).losing = True
        self._repair_later(link, link.heal)

    def slow_link(self):
        (link := self._link(self._random.choice((0, 0, 1)))).delay = self._random.uniform(0.02, 0.3)
        self._repair_later(link, link.heal)

    def _drop(self, link, *directions):
        link.dropping = directions
        self._repair_later(link, partial(link.heal, reset=self._random.random() < 0.5))

    def _repair_later(self, broken, repair):
        self._repairs[broken] = time.monotonic() + LEASE * self._random.uniform(1.5, 3), repair

    def _link(self, which):
        def whole():
            links = (self._links[process][which] for process in (self._deployment.server, *self._at_work()))
            return [link for link in links if link not in self._repairs]

        return self._pick(whole)

    def _victim(self):
        return self._pick(self._at_work)

    def _pick(self, candidates):
        draw = self._random.random()
        while not (found := candidates()):
            self.pass_time(0.05)
        return found[int(draw * len(found))]

    def _at_work(self):
        return [worker for worker in self._workers if worker not in self._repairs and "is ready" in worker.log]

    def _await_workers(self):
        """A process that finds no database as it starts says so, and exits."""
        until(lambda: self.pass_time(0.01) or all("is ready" in worker.log for worker in self._workers), timeout=120)

    def _stop(self, process):
        process.signal(signal.SIGTERM)
        until(lambda: self.pass_time(0.01) or not process.alive, timeout=90, message=process.report)
        self._forget(process)

    def _forget(self, process):
        """Whatever a dead process had sent still arrives."""
        self.killed[process.pid] = time.monotonic()
        for link in self._links.pop(process):
            link.heal()

    def _serve(self):
        self._start(self._deployment.serve)

    def _spawn(self):
        apps = [part for app in self._deployment.apps for part in ("--app", app)]
        return self._start(partial(self._deployment.spawn, "worker", *apps, "--concurrency", THREADS))

    def _start(self, start):
        postgres, redis = self._deployment.postgres, self._deployment.redis
        links = self._network.link(postgres), self._network.link(redis)
        env = {
            "HOLDSHORT_DATABASE_URL": links[0].url(postgres.url(self._deployment.database)),
            "HOLDSHORT_REDIS_URL": links[1].url(redis.url),
            "CHAOS_RELEASE": self._release,
        }
        self._links[process := start(env=env)] = links
        return process


def lives(pid):
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True
