"""Operators on text. What can be is worked out at compile time, into tables for routines."""
