"""The command line of `scripts/chaos`."""

import json
import shutil
import signal
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from tests.chaos.faults import KINDS
from tests.chaos.runner import SAFEGUARDS, Options, run_chaos

_count = click.IntRange(1)


@click.command("scripts/chaos")
@click.option("--seed", default=Options.seed, show_default=True, help="Fixes the faults' order and each run's script.")
@click.option("--runs", type=_count, default=Options.runs, show_default=True, help="At least this many.")
@click.option("--faults", type=_count, default=Options.faults, show_default=True, help="At least this many.")
@click.option("--break", "broken", type=click.Choice(SAFEGUARDS), help="The checker should then find violations.")
@click.option("--fencing/--no-fencing", default=True, help="--no-fencing is --break fencing.")
@click.option("--only", "kinds", type=click.Choice(list(KINDS)), multiple=True, help="Strike only with these faults.")
@click.option("--hasty", is_flag=True, help="Operators say 'it did not happen' without waiting for a frozen worker.")
@click.option("--limit-seconds", type=_count, default=Options.limit_seconds, show_default=True, help="Then it stops.")
@click.option("--keep", is_flag=True, help="Keep the logs and the evidence, even if nothing is wrong.")
def main(keep, fencing, broken, **chosen):
    """Run a private cluster under faults, and check it against a ledger of its side effects.

    The first Ctrl-C ends the faults, and checks what there is.
    """
    options = Options(broken=broken if fencing else "fencing", **chosen)
    folder = Path(tempfile.mkdtemp(prefix="holdshort-chaos-"))
    end = "\r" if sys.stderr.isatty() else "\n"
    interrupted = []

    def interrupt(number, _):
        interrupted.append(number)
        signal.signal(number, signal.default_int_handler)

    def progress(text):
        print(text, end=end, file=sys.stderr, flush=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    result = run_chaos(options, folder, progress=progress, enough=lambda: interrupted)
    notes, tally = result.evidence.notes, result.verdict.tally

    def show(title, counts):
        print(f"\n{title}")
        for name, count in counts.items():
            print(f"{count:9,}  {name}")

    runs = {"runs started": len(notes.started), "with their children": len(result.evidence.runs)}
    show(f"Seed {options.seed}, {result.seconds:.0f} s", runs)
    show(f"{result.faults.total()} faults", result.faults)
    show(f"{len(notes.decisions):,} decisions", Counter(f"{d['kind']}: {d['verdict']}" for d in notes.decisions))
    show("Interventions", Counter(done["what"] for done in notes.interventions))
    engine = {"rescues": tally["entry rescued"], "late results": tally["entry late_result"]}
    show("What happened", engine | {name: count for name, count in tally.items() if not name.startswith("entry ")})
    show("Violations", {name: len(cases) for name, cases in result.verdict.violations.items()})
    for name, cases in result.verdict.violations.items():
        for case in cases[:5]:
            print(f"{name}: {case}")
    if result.surprises:
        show("Unexpected answers", dict(result.surprises.most_common(10)))
    cut_short = result.begun < options.runs or result.faults.total() < options.faults
    if cut_short:
        print(f"\nIt was cut short of {options.runs:,} runs and {options.faults} faults.")

    failed = cut_short or bool(result.surprises) or not result.verdict.clean
    if failed or keep:
        (folder / "evidence.json").write_text(json.dumps(asdict(result.evidence), default=str))
        print(f"\nThe logs, the ledger and the journals are in {folder}.")
    else:
        shutil.rmtree(folder)
    sys.exit(int(failed))


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
