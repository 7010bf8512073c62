"""Runs each named benchmark in a process of its own, and fails if any missed its target."""

import pkgutil
import subprocess
import sys

import benchmarks
from benchmarks.workloads import WORKLOADS

PARTS = ("__main__", "figures", "systems", "workloads")


def main(names: list[str]) -> int:
    known = {name: ["benchmarks.workloads", name] for name in WORKLOADS}
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name not in PARTS:
            known[module.name] = [f"benchmarks.{module.name}"]
    if unknown := [name for name in names if name.lower() not in known]:
        print(f"There is no benchmark {unknown[0]!r}. There are: {', '.join(known)}.", file=sys.stderr)
        return 2
    missed = [name for name in names or known if subprocess.call([sys.executable, "-m", *known[name.lower()]])]
    if missed:
        print(f"Failed, or missed a target: {', '.join(missed)}.", file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
