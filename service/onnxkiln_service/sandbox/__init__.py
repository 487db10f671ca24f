"""Runs each compile in a fresh, confined process."""
