"""The release's number. It is apart from the package's `__init__`, which imports the API."""

VERSION = "0.3.0"
