"""On PYTHONPATH, this sets a process's clock off by SKEW_HOURS. SIGUSR2 then puts it a day ahead."""

import os
import signal
import time

import time_machine

from tests.durability.world import World

clock = time_machine.travel(time.time() + float(os.environ["SKEW_HOURS"]) * 3600).start()
time.time()  # it stands still until it is first read


def set_ahead(*_):
    clock.shift(24 * 3600)
    World().note(f"clock of {os.getpid()}", now=time.time())


signal.signal(signal.SIGUSR2, set_ahead)
