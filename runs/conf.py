"""Limits and timings. Each is set by the variable `HOLDSHORT_` + its name in capitals.

In another Django project, its `HOLDSHORT` setting overrides these and all other variables.
"""

import math
import os
from collections import ChainMap
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from holdshort.runs.errors import Invalid

overrides: dict[str, str] = {}  # from a project's settings, by the variables' names. Empty when stand-alone
environ = ChainMap(overrides, os.environ)  # read Holdshort's variables from here


def in_project() -> bool:
    """Returns whether Holdshort is installed in another Django project, rather than stand-alone."""
    return bool(overrides)


def project_settings(settings: object) -> dict[str, Any]:
    """Returns the dictionary `HOLDSHORT` of Django's settings. A system check reports one of another type."""
    return given if isinstance(given := getattr(settings, "HOLDSHORT", None), dict) else {}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    lease_seconds: float = 10
    slice_seconds: float = 5
    shutdown_seconds: float = 25
    abort_grace_seconds: float = 5
    stall_seconds: float = 120
    database_timeout_seconds: float = 30
    seal_seconds: float = 60
    verify_seconds: float = 6 * 3600
    max_rate_limit_seconds: float = 24 * 3600
    max_value_bytes: int = 8 * 2**20
    max_value_depth: int = 100
    max_request_bytes: int = 10 * 2**20
    max_attachment_bytes: int = 100 * 2**20
    max_steps: int = 200_000
    max_children: int = 10_000
    max_async_runs: int = 2000  # that one worker holds at once
    max_stuck_threads: int = 64


@cache
def tuning() -> Tuning:
    chosen: dict[str, Any] = {}
    for field in fields(Tuning):
        variable = f"HOLDSHORT_{field.name.upper()}"
        if text := environ.get(variable, "").strip():
            chosen[field.name] = _positive(variable, text, whole=field.type is int)
    return Tuning(**chosen)


def _positive(variable: str, text: str, *, whole: bool) -> float:
    try:
        number = int(text) if whole else float(text)
    except ValueError:
        number = 0
    if not 0 < number < math.inf:
        kind = "whole number" if whole else "number"
        raise Invalid(f"must be a {kind} above zero, not {text!r}.", field=variable)
    return number
