"""From a file, in any of its forms, to the `imported` stage."""
