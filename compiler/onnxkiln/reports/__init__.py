"""Reports that come from running a library: `verify` and `profile`."""
