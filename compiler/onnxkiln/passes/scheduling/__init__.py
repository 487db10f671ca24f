"""Chooses each kernel's schedule, from its shapes and the costs in target/tuning.py."""
