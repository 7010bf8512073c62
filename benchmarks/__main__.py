"""Runs each named benchmark in a process of its own, and fails if any missed its target."""

import pkgutil
import subprocess
import sys

import click

import benchmarks
from benchmarks.systems import NAMES, peers
from benchmarks.workloads import WORKLOADS
from tests.support.programs import MissingProgram

PARTS = ("__main__", "comparison", "crowd", "figures", "systems", "workloads")
OTHERS = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name not in PARTS]


def _systems(context: click.Context, option: click.Parameter, text: str) -> list[str]:
    asked = text.lower().replace(",", " ").split()
    if not asked or any(key not in NAMES for key in asked):
        raise click.BadParameter(f"{text!r} is not a list of these: {', '.join(NAMES)}.")
    return [key for key in NAMES if key in asked]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*WORKLOADS, "peers", *OTHERS], case_sensitive=False))
@click.option("--systems", default=",".join(NAMES), show_default=True, callback=_systems, help="Who runs w1 to w6.")
def main(names: tuple[str, ...], systems: list[str]) -> None:
    """Run the named benchmarks, or all. `peers` stands for w1 to w6."""
    chosen = [each for name in names or ("peers", *OTHERS) for each in (WORKLOADS if name == "peers" else [name])]
    if any(name in WORKLOADS for name in chosen):
        try:
            versions = peers.install([key for key in systems if key != "holdshort"])
        except MissingProgram as error:
            raise click.ClickException(str(error)) from None
        except subprocess.CalledProcessError:
            raise click.ClickException("The peers could not be installed. The reason is above.") from None
        if versions:
            click.echo(f"Peers: {', '.join(versions)}")
    missed = []
    for name in chosen:
        module = ["benchmarks.comparison", name, *systems] if name in WORKLOADS else [f"benchmarks.{name}"]
        if subprocess.call([sys.executable, "-m", *module]):
            missed.append(name)
    if missed:
        sys.exit(f"Failed, or missed a target: {', '.join(missed)}.")


if __name__ == "__main__":
    main(prog_name="scripts/bench")
