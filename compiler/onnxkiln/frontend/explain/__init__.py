"""Turns a fault in a node into a diagnostic with its cause and its cure."""
