"""Environments for what is too heavy for the project's own. They are kept between runs, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def folder_of(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "holdshort-checks", name)


def python_with(name: str, *packages: str, use_uv: bool = True) -> Path:
    folder = folder_of(name)
    python, stamp, wanted = folder / "bin/python", folder / "installed", " ".join(packages)
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing the packages of {name} in {folder}.", file=sys.stderr, flush=True)
        uv = shutil.which(os.environ.get("UV", "uv")) if use_uv else None
        subprocess.run([sys.executable, "-m", "venv", "--clear", *["--without-pip"] * bool(uv), folder], check=True)
        install = [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install", "--no-compile"]
        subprocess.run([*install, "--quiet", *packages], check=True)
        stamp.write_text(wanted)
    return python
