"""Installs Holdshort as users do, into an environment outside the checkout."""

import fcntl
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.deployment import NOT_INHERITED, ROOT

ENV = {name: value for name, value in os.environ.items() if not name.startswith((*NOT_INHERITED, "PYTHON", "PYTEST"))}
# Besides Holdshort itself, these are pytest plugins that a user would not have, and that are slow to load.
NOT_BORROWED = ("holdshort", "hypothesis", "langsmith", "schemathesis")


def call(*command, cwd, **env):
    result = subprocess.run(command, cwd=cwd, env=ENV | env, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(what, folder):
    """A new environment. It borrows the dependencies of this one, but not its link to the checkout."""
    venv.create(folder / "env", symlinks=True)
    (borrowed := folder / "borrowed").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in package.name for name in NOT_BORROWED):
            (borrowed / package.name).symlink_to(package)
    (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(f"{borrowed}\n")
    python, offline = folder / "env/bin/python", ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")
    call(python, "-m", "pip", "install", "--no-compile", *offline, what, cwd=folder)
    where = call(python, "-c", "import holdshort.runs; print(holdshort.runs.__file__)", cwd=folder)
    assert Path(where.strip()).resolve().is_relative_to((folder / "env").resolve())
    return folder


def wheel_in(folder):
    """Builds and installs the wheel, unless another of pytest's processes has done that in this folder."""
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "env/bin/holdshort").exists():
            call(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=ROOT)
            install(next(folder.glob("*.tar.gz")), folder)  # pip builds the wheel from it
    return folder
