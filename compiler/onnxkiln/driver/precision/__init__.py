"""A precision for each node: plans, and the search that `precision=auto` makes for one."""
