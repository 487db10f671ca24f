"""The text form of the IR, which is MLIR. Each file prints and parses one kind of thing."""
