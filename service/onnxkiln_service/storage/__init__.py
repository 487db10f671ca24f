"""Where things are kept: the data folder, the database, and blobs."""

from __future__ import annotations

import secrets

from onnxkiln_service.settings import Settings
from onnxkiln_service.storage.blobs import Blobs
from onnxkiln_service.storage.database import Database
from onnxkiln_service.storage.engines import setting_up
from onnxkiln_service.storage.folder import DataFolder
from onnxkiln_service.storage.migrations import migrate
from onnxkiln_service.storage.objects import open_objects


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.process = secrets.token_hex(8)  # what the other processes know this one by
        self.folder = DataFolder(settings.data_dir, settings.min_free_bytes)
        url = settings.database_url
        self.database = Database(url.get_secret_value() if url else None, self.folder.path)
        self.objects = open_objects(settings, self.folder.path)
        self.blobs = Blobs(self.database, self.objects, self.process)
        with setting_up():
            migrate(self.database)
            self.blobs.count()

    def close(self) -> None:
        self.database.close()
        self.folder.close()
