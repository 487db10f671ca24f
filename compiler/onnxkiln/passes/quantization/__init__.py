"""Quantised activations, low-precision weights, and the types that no CPU has."""
