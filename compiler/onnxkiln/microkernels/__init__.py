"""GEMM micro-kernels: the innermost loops of every matrix product and convolution.

A `Form` (forms.py) says how a product's operands are typed and packed, which is the same for all
CPUs. A `MicroKernel` (table.py) multiplies one form on the CPUs that have certain features.
"""
