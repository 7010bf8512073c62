"""Applies one operation to many runs or gates."""

from collections.abc import Callable, Iterable

from holdshort.runs.errors import Conflict, Forbidden, Invalid, NotFound, RequestError

MAX_ITEMS = 500  # in one batch, whether it comes from a page, the API or the command line


def checked(ids: Iterable[str]) -> list[str]:
    """Returns the ids without repeats. Raises `Invalid` if there are none, or too many."""
    if not 0 < len(distinct := list(dict.fromkeys(ids))) <= MAX_ITEMS:
        raise Invalid(f"Choose from 1 to {MAX_ITEMS} at a time.")
    return distinct


def for_each(ids: Iterable[str], operation: Callable[[str], object]) -> dict[str, RequestError | None]:
    """Calls the operation for each id separately, and returns each id's error, or None where it succeeded.

    `Invalid`, such as a missing reason, refuses the whole request, but only while no operation has succeeded.
    """
    outcomes: dict[str, RequestError | None] = {}
    for id in checked(ids):
        try:
            operation(id)
            outcomes[id] = None
        except Invalid as error:
            if None not in outcomes.values():
                raise
            outcomes[id] = error
        except (Conflict, Forbidden, NotFound) as error:
            outcomes[id] = error
    return outcomes
