"""The message on the channel layer that says which journals have changed. It carries only their ids."""

import asyncio
import logging
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from channels.layers import get_channel_layer
from django.conf import settings
from django.utils.module_loading import import_string

from holdshort.runs.conf import in_project

logger = logging.getLogger(__name__)

GROUP = "changes"

MAX_IDS = 500


def channel_layer() -> Any:
    """Returns the layer that carries the messages. In another project it is not one of that project's."""
    return _own_layer() if in_project() else get_channel_layer()


@cache
def _own_layer() -> Any:
    layer = settings.HOLDSHORT_CHANNEL_LAYER
    return import_string(layer["BACKEND"])(**layer.get("CONFIG", {}))


def message(journals: Collection[str]) -> dict[str, Any]:
    """Returns the message. Its `journals` is None if there are too many to name, and then any may have changed."""
    return {"type": "changed", "journals": list(journals) if len(journals) <= MAX_IDS else None}


async def listen(receive: Callable[[dict[str, Any]], None]) -> None:
    """Passes on the group's messages for ever, resubscribing after an error. Callers poll while Redis is down."""
    layer = channel_layer()
    while True:
        try:
            channel = await layer.new_channel()
            try:
                await layer.group_add(GROUP, channel)
                receive({"type": "changed", "journals": None})  # messages may have been missed
                async with asyncio.timeout(3600):  # the layer drops a group membership that is never renewed
                    while True:
                        receive(await layer.receive(channel))
            finally:
                async with asyncio.timeout(1):
                    await layer.group_discard(GROUP, channel)
        except Exception as error:
            logger.debug("Subscribing to changes again after %r.", error)
        await asyncio.sleep(1)
