"""The `serve`, `worker` and `migrate` commands."""

from pathlib import Path

import click

from holdshort.cli import connection, options

_concurrency_option = click.option(
    "--concurrency", type=click.IntRange(1, 1000), default=16, show_default=True, help="Threads that execute runs."
)
_max_async_runs_option = click.option(
    "--max-async-runs",
    type=click.IntRange(1),
    help="Async runs held at once. [default: HOLDSHORT_MAX_ASYNC_RUNS, or 2000]",
)


@click.command()
@options.apps
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--reload", is_flag=True, help="Load APP again whenever a Python file is saved. For development.")
@_concurrency_option
@_max_async_runs_option
def serve(
    apps: tuple[str, ...], host: str, port: int, reload: bool, concurrency: int, max_async_runs: int | None
) -> None:
    """Serve the console and the API. In embedded mode, also run the workflows in APP."""
    from holdshort.runtime import logs, setup, shutdown
    from holdshort.runtime.config import Config

    if reload:
        apps = options.apps_or_projects(apps, "which code to reload")
    config = Config.from_environment()
    if config.embedded:
        apps = options.apps_or_projects(apps, "")
    setup.prepare(config, serving=host)
    logs.to_terminal()

    from holdshort.approvals.access.models import User
    from holdshort.runtime import server

    listener = server.listen(host, port)

    def ready() -> None:
        click.echo(f"Holdshort is at {config.url or server.address(listener)}/")
        if not config.in_project and not User.objects.exists():
            click.echo("Nobody can sign in yet. Run: holdshort user add NAME --role admin")
        if config.embedded and not apps:
            click.echo("With no --app, this server runs no workflows.")
        setup.freeze_gc()

    restart = server.serve(
        config, listener, apps, concurrency=concurrency, max_async_runs=max_async_runs, reload=reload, ready=ready
    )
    shutdown.leave(restart=restart)


@click.command()
@options.apps
@_concurrency_option
@_max_async_runs_option
@click.option("--queue", "queues", multiple=True, help="Take only workflows of this queue. [default: all]")
def worker(apps: tuple[str, ...], concurrency: int, max_async_runs: int | None, queues: tuple[str, ...]) -> None:
    """Run workflows, as a Celery worker of a cluster."""
    from holdshort.runtime import logs, setup, shutdown
    from holdshort.runtime.config import Config, SetupError

    apps = options.apps_or_projects(apps, "which workflows to run")
    config = Config.from_environment()
    if config.embedded and not config.in_project:
        raise SetupError(
            "A worker is part of a cluster: set HOLDSHORT_DATABASE_URL and HOLDSHORT_REDIS_URL. "
            "Embedded, `holdshort serve --app APP` runs the workflows itself."
        )
    setup.prepare(config, worker=True)
    logs.to_terminal()

    from holdshort.runtime.worker import work

    restart = work(
        config,
        apps,
        concurrency=concurrency,
        max_async_runs=max_async_runs,
        queues=queues,
        ready=lambda: setup.freeze_gc(worker=True),
    )
    shutdown.leave(restart=restart)


@click.command()
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also move the contents of this embedded database into the cluster's empty one.",
)
def migrate(source: Path | None) -> None:
    """Create or upgrade the database."""
    from holdshort.runtime import setup
    from holdshort.runtime.config import Config, SetupError

    config = Config.from_environment()
    if source:
        connection.require_stand_alone("Its tables have other names there.")
    if source and config.embedded:
        raise SetupError("--from moves into PostgreSQL. Set the variables of the cluster first.")
    setup.configure(config)
    applied = setup.migrate(config)
    click.echo("The database is now up to date." if applied else "The database was up to date already.")
    if source:
        from holdshort.runtime import transfer

        click.echo(f"Moved {transfer.move(source):,} entries. Never serve {source} again: its runs would go on twice.")
        click.echo("Give the servers its seal-key.pem, as HOLDSHORT_SEAL_KEY_FILE, and run `holdshort audit verify`.")
