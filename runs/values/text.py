"""Makes text and JSON that both databases accept, and formats values for messages."""

import json
import re
import unicodedata
from collections.abc import Callable
from functools import cache

from holdshort.runs.values.tags import Json

_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs"})
# Letters, marks and symbols by their category, which draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_write = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def dumps(value: Json) -> str:
    """Returns compact JSON, with keys in their order and other alphabets left readable."""
    return _without_surrogates(_write(value))


def loads(text: str) -> Json:
    """Parses what `dumps` wrote. JSON from outside goes through `read_json` instead."""
    try:
        return _reader()(text, cache_strings="keys")
    except (ValueError, TypeError):  # pydantic's parser refuses lone surrogates, and nesting 200 deep
        return json.loads(text)


@cache
def _reader() -> Callable[..., Json]:
    """Returns pydantic's parser, which halves a replay's time. The late import keeps `import holdshort` quick."""
    from pydantic_core import from_json

    return from_json


def printable(text: str, limit: int | None = None) -> str:
    """Returns the text with NUL and lone surrogates as escapes, cut in the middle to `limit` characters."""
    text = _without_surrogates(text).replace("\0", "\\x00")
    return text if limit is None else shorten(text, limit)


def is_invisible(text: str, at: int) -> bool:
    """Returns whether this character draws nothing or reorders others. It is true of a plain space too."""
    if text[at] == "\ufe0f" and at and unicodedata.category(text[at - 1]) == "So":
        return False  # it only asks for that symbol in colour
    return unicodedata.category(text[at]) in _UNSEEN or bool(_BLANK.match(text[at]))


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = limit - len(_gap(len(text)))
    if kept < 2:
        return (text[: max(limit - 1, 0)] + "…")[: max(limit, 0)]
    tail = kept // 2
    return text[: kept - tail] + _gap(len(text) - kept) + text[-tail:]


def quote(value: Json) -> str:
    """Returns a short form of a plain value, for a message."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else value[:40] + "…")
    if value is None or isinstance(value, bool):
        return dumps(value)
    if isinstance(value, int) and value.bit_length() > 128:
        return "a very long number"
    return repr(value) if isinstance(value, int | float) else f"<{type(value).__name__}>"


def dotted(*parts: object) -> str:
    """Returns the path of a field, such as `input.items.2.price`. The first part is already a path, or empty."""
    start, *rest = (str(part) for part in parts)
    return ".".join(([start] if start else []) + [printable(part, 60) for part in rest])


def _gap(count: int) -> str:
    return f"…[{count:,} characters left out]…"


def _without_surrogates(text: str) -> str:
    # `backslashreplace` writes \udXXX, which is also JSON's escape.
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
