"""The web page: static files over the public API, and syntax highlighting for it."""

from onnxkiln_service.ui.files import pages
from onnxkiln_service.ui.highlight import helpers

__all__ = ["helpers", "pages"]
