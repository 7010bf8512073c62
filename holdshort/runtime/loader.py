"""Imports the users' code that `--app` names."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from holdshort.runs.sdk.definitions import Workflow, register
from holdshort.runtime import celery_tasks
from holdshort.runtime.config import SetupError

Workflows = dict[str, Workflow[..., Any]]


def load(apps: Sequence[str]) -> Workflows:
    """Imports these modules and files, and returns all the workflows that they define or import, by name."""
    celery_tasks.separate_join_guard()
    for app in apps:
        try:
            _import(app)
        except SetupError:
            raise
        except (Exception, SystemExit) as error:
            raise SetupError(f"--app {app} could not be imported. {_explain(app, error)}") from None
    workflows: Workflows = {}
    for definition in register.all():
        if isinstance(definition, Workflow):
            other = workflows.setdefault(definition.name, definition)
            if other is not definition:
                raise SetupError(
                    f"Both {other.module} and {definition.module} define a workflow {definition.name!r}. "
                    "Rename one, with @workflow(name=...)."
                )
    if apps and not workflows:
        raise SetupError(f"--app {', '.join(apps)} defines no workflow. Decorate a function with @holdshort.workflow.")
    return workflows


def discover() -> tuple[str, ...]:
    """Returns the `workflows` module of each of a project's apps, which stand in for `--app` there."""
    from django.apps import apps
    from django.utils.module_loading import module_has_submodule

    found = (app for app in apps.get_app_configs() if module_has_submodule(app.module, "workflows"))
    return tuple(f"{app.name}.workflows" for app in found)


def is_module(app: str) -> bool:
    """Returns whether a value of `--app` is a module's name, rather than a file's path."""
    return not app.endswith(".py") and "/" not in app


def _import(app: str) -> None:
    if is_module(app):
        _add_to_path(Path.cwd())
        importlib.import_module(app)
        return
    file = Path(app).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py":
        raise SetupError(f"--app {app}: there is no such Python file. Give a .py file, or a module's name.")
    # Stored values name their classes by module, so a file must get the same name as a normal import gives it.
    parts, folder = [] if file.stem == "__init__" else [file.stem], file.parent
    while (folder / "__init__.py").exists():
        parts.insert(0, folder.name)
        folder = folder.parent
    name = ".".join(parts)
    if "." in file.stem:
        raise SetupError(f"--app {app}: Python cannot import a file with a dot in its name. Rename it.")
    _add_to_path(folder)
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.origin or Path(spec.origin).resolve() != file:
        raise SetupError(f"--app {app}: Python has another module named {name!r} already. Rename the file.")
    importlib.import_module(name)


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _explain(app: str, error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    if isinstance(error, ModuleNotFoundError) and f"{app}.".startswith(f"{error.name}."):
        return "There is no such module. Give a module's name, or a .py file."
    internal = (
        str(Path(__file__).parent),
        str(Path(__file__).parents[1] / "runs"),
        "<",
        str(Path(importlib.__file__).parent),
    )
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(internal)]
    where = f"{frames[0].filename}, line {frames[0].lineno}: " if frames else ""
    return f"{where}{type(error).__name__}: {error}"
