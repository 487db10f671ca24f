"""Quantisation, and the operators on quantised tensors."""
