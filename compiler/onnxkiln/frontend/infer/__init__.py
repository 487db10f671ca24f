"""Builds each node from primitives, which gives the `inferred` and `tensor` stages."""
