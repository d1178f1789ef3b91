"""Finds keys that must not exist once every run is finalized."""

TRANSIENT_KEYS = [
    *("run_counts", "stop_requests", "progress", "unique_runs", "deferred", "deferred_runs", "backlog"),
    *(
        "runnable",
        "wait_list_states",
        "wait_list_index",
        "unused_turns",
        "wake_requests",
        "blockers",
        "unregistered_classes",
    ),
    *("result_waiters", "workflow_agenda", "delayed_tasks"),
]
TRANSIENT_PREFIXES = [
    *("permit", "wait_list", "ready_priorities", "ready_groups", "ready_lists"),
    *("blocked_priorities", "blocked_groups", "blocked_lists", "delayed_calls"),
]


def find_leaked_keys(client, keys):
    """Return the remnants of unfinished runs and of exited workers, by key. `client` is a RedisServer's."""
    candidates = [getattr(keys, name) for name in TRANSIENT_KEYS]
    candidates += [key for name in TRANSIENT_PREFIXES for key in client.keys(getattr(keys, name) + "*")]
    leaks = {key: client.type(key) for key in candidates if client.exists(key)}
    workers = set(client.zrange(keys.workers, 0, -1))
    for key in client.keys(keys.worker + "*"):
        if key.removeprefix(keys.worker) not in workers:
            leaks[key] = "no lease"
    for stream in client.keys(keys.queue + "*") + client.keys(keys.ordered + "*"):
        consumers = client.xinfo_consumers(stream, "workers") if client.xinfo_groups(stream) else []
        stale_consumers = [
            consumer["name"]
            for consumer in consumers
            if consumer["pending"] or consumer["name"] not in workers
        ]
        if stale_consumers or client.xlen(stream):
            leaks[stream] = {"entries": client.xlen(stream), "consumers": stale_consumers}
    return leaks
