"""Runs one workload on several systems side by side, and prints the table. The targets are Holdshort's."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks.figures import Figure
from benchmarks.systems import Cannot, System, holdshort_cluster, peers
from benchmarks.workloads import WORKLOADS, Rivalled, Rounds
from tests.support.servers import Postgres

SETTLING_SECONDS = 0.3  # for the timers that came due while a worker stood still


@dataclass
class Column:
    figures: dict[str, Figure] = field(default_factory=dict)
    cannot: str = ""


def measure(workload: Callable[[System], Rounds], systems: list[System]) -> dict[str, Column]:
    """Runs the systems in turn, a round each, so that a slow minute of the machine affects them all."""
    columns = {system.name: Column() for system in systems}
    waiting = [(system, workload(system)) for system in systems]
    while waiting:
        system, rounds = waiting.pop(0)
        for worker in system.workers:
            worker.thaw()
        time.sleep(SETTLING_SECONDS)
        if _take_turn(rounds, columns[system.name]):
            waiting.append((system, rounds))
        if len(systems) > 1:
            for worker in system.workers:
                worker.freeze()  # or its polling would slow the next system
    return columns


def _take_turn(rounds: Rounds, column: Column) -> bool:
    """Runs one round, and returns whether there are more."""
    try:
        for figure in rounds:
            if figure is None:
                return True
            column.figures[figure.what] = figure
    except Cannot as reason:
        column.cannot = str(reason)
    return False


def show(name: str, columns: dict[str, Column]) -> int:
    """Prints the table, and returns the exit status."""
    rows = {what: figure for column in columns.values() for what, figure in column.figures.items()}
    ours, missed = columns.get("Holdshort", Column()), False
    print(f"\n{name:60}{'':13}{''.join(f'{system:>11}' for system in columns)}   Holdshort's target")
    for what, figure in rows.items():
        cells = "".join(f"{_cell(column, what):>11}" for column in columns.values())
        verdicts = list(_verdicts(ours.figures[what], columns)) if what in ours.figures else []
        missed |= any(met is False for _, met in verdicts)
        said = "; ".join(f"{target}: {_WORDS[met]}" for target, met in verdicts)
        print(f"  {what:58}{figure.unit:13}{cells}   {said}".rstrip())
    for system, column in columns.items():
        if column.cannot:
            print(f"  * {system}: {column.cannot}")
    sys.stdout.flush()
    return int(missed or bool(ours.cannot))


_WORDS = {True: "met", False: "MISSED", None: "not judged"}


def _cell(column: Column, what: str) -> str:
    if what not in column.figures:
        return "*"
    value = column.figures[what].value
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.2f}"


def _verdicts(ours: Figure, columns: dict[str, Column]) -> Iterator[tuple[str, bool | None]]:
    if ours.at_most is not None:
        yield f"at most {ours.at_most:g}", not ours.missed
    if isinstance(ours, Rivalled):
        target = f"at {'least' if ours.more_is_better else 'most'} {ours.times:g} of {ours.peer}'s"
        if (theirs := columns.get(ours.peer, Column()).figures.get(ours.what)) is None:
            yield target, None
        else:
            ratio = ours.value / theirs.value
            yield f"{target}, is {ratio:.2f}", ratio >= ours.times if ours.more_is_better else ratio <= ours.times


def main(workload: str, *keys: str) -> int:
    with Postgres() as postgres, ExitStack() as cleanup:
        systems = [
            cleanup.enter_context(
                holdshort_cluster.running(postgres) if key == "holdshort" else peers.running(key, postgres)
            )
            for key in keys
        ]
        return show(workload.upper(), measure(WORKLOADS[workload], systems))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
