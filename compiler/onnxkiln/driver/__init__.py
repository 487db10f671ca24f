"""Takes a request through the stages. `stages`, `options` and `request` import quickly."""
