from collections.abc import Sequence
from typing import Any

from holdshort.runs.sdk.definitions import Definition


class Stub:
    """Stands in for the function of a step or an action. `calls` holds each call's arguments by name."""

    def __init__(self, definition: Definition, returns: Sequence[Any]) -> None:
        if not isinstance(returns, list) or not returns:
            raise TypeError("`returns` is a list with a result for each call, such as returns=[42].")
        self.calls: list[dict[str, Any]] = []
        self._definition, self._returns = definition, returns

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outcome = self._returns[min(len(self.calls), len(self._returns) - 1)]
        self.calls.append(self._definition.signature.bind(args, kwargs))
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
