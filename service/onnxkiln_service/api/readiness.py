"""Whether this process can take jobs, told within seconds even if what it asks never answers."""

from __future__ import annotations

import asyncio

from onnxkiln_service.logs import log
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.errors import Unavailable

_PATIENCE_SECONDS = 2.5


class StorageProbe:
    """One check runs at a time, and not on the requests' threads, which an outage may all hold."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._check: asyncio.Task[str | None] | None = None

    async def trouble(self) -> str | None:
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(asyncio.to_thread(self._look))
        try:
            return await asyncio.wait_for(asyncio.shield(self._check), _PATIENCE_SECONDS)
        except TimeoutError:
            return "The server's database or its storage does not answer."

    def _look(self) -> str | None:
        storage = self._storage
        for name, check in (
            ("database", storage.database.check),
            ("storage", storage.objects.check),
        ):
            try:
                check()
            except (Unavailable, OSError) as error:
                log.warning("not ready", extra={"error": str(error)})
                return f"The server cannot use its {name}; its log has more."
        return None
