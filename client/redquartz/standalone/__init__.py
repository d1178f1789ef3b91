"""The processes that `redquartz scheduler`, `worker` and `dev` start. Each creates its own Scheduler."""
