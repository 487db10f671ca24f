"""Chooses each product's precision and method, from costs and never from timings."""
