"""The `loops` stage: its ops, their builder, and scalar functions on vectors."""
