"""Moving schedules in and out: whole namespaces as JSON Lines, and crontabs."""
