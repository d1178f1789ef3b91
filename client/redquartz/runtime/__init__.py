"""What a Scheduler runs besides its client: a node and a worker on threads, and a private Redis server."""
