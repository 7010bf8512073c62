"""The systems under test. Each offers the workloads the same few workflows and controls.

| Workflow | Does |
|---|---|
| `chain(steps, size=0, transcript=False)` | that many steps, each returning `size` characters and, with `transcript`, handed all earlier results |
| `gated(steps)` | that many steps, a wait for a decision, and one more |
| `stuck()` | one step, which never returns on its first call |

Steps leave marks: `first` and `last` in `chain`, `decided` in `gated`, `stuck` and `moved` in `stuck`.
"""  # noqa: E501

import os
import time
from pathlib import Path
from typing import Any, Protocol

from tests.support.processes import Process
from tests.support.waiting import until

MARKS = "BENCHMARK_MARKS"


class System(Protocol):
    database_url: str
    marks: "Marks"

    def worker(self, threads: int, *, lease: float | None = None) -> Process: ...
    def start(self, workflow: str, id: str, **input: Any) -> None: ...
    def unfinished(self) -> int: ...
    def parked(self) -> int: ...
    def decide(self, id: str) -> float:
        """Approve, and give the monotonic time at which the decision was begun."""


class Marks:
    """Moments that steps note in a file. The monotonic clock is the same in all of a machine's processes."""

    def __init__(self, file: str | Path | None = None) -> None:
        self.file = Path(file or os.environ[MARKS])
        self.file.touch()

    def leave(self, name: str) -> None:
        now = time.monotonic()
        with self.file.open("a") as file:
            file.write(f"{name} {now}\n")

    def times(self, name: str) -> list[float]:
        return [float(line.split()[1]) for line in self.file.read_text().splitlines() if line.startswith(f"{name} ")]

    def wait(self, name: str, count: int = 1) -> list[float]:
        until(lambda: len(self.times(name)) >= count, timeout=300, message=f"Fewer than {count} marks {name!r}")
        return self.times(name)

    def clear(self) -> None:
        self.file.write_text("")
