"""What Holdshort does with a project's settings, each time in a new process."""

import os
import subprocess
import sys

import pytest

from tests.support.deployment import ROOT

SETTINGS = """
import holdshort.django

SECRET_KEY = "only for this test"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "project.sqlite3"}}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", *holdshort.django.APPS]
SILENCED_SYSTEM_CHECKS = ["holdshort.W001", "holdshort.W002"]
"""


@pytest.fixture
def manage(tmp_path):
    """Runs one of Django's commands in a project with these further settings, and returns all that it printed."""

    def run(*args, settings=""):
        (tmp_path / "project.py").write_text(SETTINGS + settings)
        env = {name: value for name, value in os.environ.items() if not name.startswith("HOLDSHORT_")}
        env |= {"DJANGO_SETTINGS_MODULE": "project", "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
        ended = subprocess.run(
            [sys.executable, "-m", "django", *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return (ended.stdout + ended.stderr).strip()

    return run


def test_the_projects_storages_stay_its_own(manage):
    settings = """
STORAGES = dict.fromkeys(["default", "holdshort"], {"BACKEND": "django.core.files.storage.InMemoryStorage"})
"""
    program = """
from django.core.files.storage import storages
print(*(type(storages[alias]).__name__ for alias in ("default", "holdshort")))
"""
    assert manage("shell", "-v0", "-c", program, settings=settings) == "InMemoryStorage InMemoryStorage"


def test_the_check_names_holdshort_django_if_only_that_app_is_left_out(manage):
    assert "no issues" in manage("check")
    said = manage("check", settings="INSTALLED_APPS.remove('holdshort.django')")
    assert "(holdshort.E001) INSTALLED_APPS lacks 'holdshort.django'" in said


def test_a_wake_up_hook_may_wrap_the_one_that_starts_the_sender(manage):
    """`holdshort run --app` wraps it so, when it resumes a run."""
    program = """
from holdshort.runs.apps import runs_app
hooks, woken = runs_app().hooks, []
send = hooks.wake
hooks.wake = lambda *wake_up: (woken.append(wake_up[0]), send(*wake_up))
hooks.changed = lambda run: None
hooks.wake("r", "refund", False)
print(*woken)
"""
    settings = "import os; HOLDSHORT = {'REDIS_URL': f'unix://{os.getcwd()}/absent.sock'}"
    assert manage("shell", "-v0", "-c", program, settings=settings) == "r"


def test_a_step_gets_its_eager_tasks_result_while_another_steps_task_runs(manage, tmp_path):
    (tmp_path / "flows.py").write_text("""
import asyncio, threading
from celery import Celery
import holdshort as hs

app = Celery(broker="memory://")
app.conf.task_always_eager = True
begun, got = threading.Event(), threading.Event()

@app.task(lazy=False)
def slow():
    begun.set()
    return got.wait(60)

@app.task(lazy=False)
def quick():
    return "sent"

@app.task(lazy=False)
def nested():
    return quick.delay().get()

@hs.step(retries=0)
def first():
    return slow.delay().get()

@hs.step(retries=0)
def second():
    try:
        begun.wait(60)
        return [quick.delay().get(), nested.delay().state]
    finally:
        got.set()

@hs.workflow
async def both():
    return str(await asyncio.gather(first.aio(), second.aio()))
""")
    manage("holdshort", "migrate")
    assert "[True, ['sent', 'FAILURE']]" in manage("holdshort", "run", "both", "--app", "flows")


def test_call_command_leaves_the_garbage_collector_as_it_was(manage):
    program = """
import gc, io
from django.core.management import call_command
before = gc.get_threshold()
call_command("holdshort", "runs", "--help", stdout=io.StringIO())
print(gc.get_threshold() == before)
"""
    assert manage("shell", "-v0", "-c", program) == "True"


def test_the_projects_router_may_send_the_tables_to_another_database(manage):
    settings = """
DATABASES["ops"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "ops.sqlite3"}
DATABASE_ROUTERS = ["project.Router"]

class Router:
    def db_for_write(self, model, **hints):
        return "ops" if model._meta.app_label in ("holdshort_runs", "holdshort_approvals") else None
"""
    program = """
from django.core.management import call_command
from django.db import connections
call_command("migrate", verbosity=0)
call_command("holdshort", "migrate")
print([alias for alias in connections if "holdshort_runs_run" in connections[alias].introspection.table_names()])
"""
    assert manage("shell", "-v0", "-c", program, settings=settings).endswith("['ops']")
