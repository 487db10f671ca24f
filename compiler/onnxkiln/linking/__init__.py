"""Joins generated code, weights and the C runtime into a library, an object file or a bundle."""
