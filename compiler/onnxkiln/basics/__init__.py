"""What every layer may use: limits, and writing files safely."""
