"""The `attachments` command."""

from typing import IO

import click

from holdshort.cli import connection


@click.group()
def attachments() -> None:
    """Download the files that steps have attached."""


@attachments.command()
@click.argument("id")
@click.argument("file", type=click.File("wb", lazy=True))
def download(id: str, file: IO[bytes]) -> None:
    """Save an attachment as FILE. With "-", write it to standard output."""
    connection.reader().download(id, file)
    file.flush()  # which also creates the file of an empty attachment
