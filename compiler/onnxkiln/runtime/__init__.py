"""The C runtime that is linked into every library, and the Python loader."""
