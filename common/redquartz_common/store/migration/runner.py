"""Runs the phases of the migration in short steps.

The first step changes the stored format version, after which no process of the older release can
write. Each step advances a cursor in the same script, so any process can resume after a crash, and
several can migrate at once.
"""

from collections.abc import Callable

from redquartz_common.errors import FormatError
from redquartz_common.safe_logging import get_logger
from redquartz_common.store.migration import open_runs, records
from redquartz_common.store.migration.step import Step, read_any_format
from redquartz_common.store.schema.constants import FORMAT_VERSION
from redquartz_common.store.session import Session

log = get_logger("redquartz.migration")

ProgressCallback = Callable[[int, int], object]
"""Receives the number of items that this process has migrated, and an estimate of their total."""

_OLD_FORMAT, _MIGRATING_FORMAT = b"1", b"1.5"
_RENAMED_KEYS = {
    "maps": "data_maps",
    "trigger_maps": "trigger_data_maps",
    "links": "job_triggers",
    "holders": "set_versions",
    "open": "run_counts",
    "retired": "deleted_jobs",
    "successes": "last_successes",
}
_OBSOLETE_KEYS = (
    *("leader", "wake", "handover", "blocks", "stops", "releasing", "unknown", "awaited", "tracebacks"),
    *("marks:results", "marks:dead", "migration_order", "moving"),
)
_OBSOLETE_META_FIELDS = ("budget", "seen", "back", "results_bytes", "dead_bytes", "migration_cursor")


def _fence_old_release(session: Session, cursor: str) -> Step:
    return Step(commands=[("HSET", session.keys.meta, "format", _MIGRATING_FORMAT)])


def _rename_keys(session: Session, cursor: str) -> Step:
    keys, step = session.keys, Step()
    for old_name, new_name in _RENAMED_KEYS.items():
        if session.read_page("EXISTS", keys.root + old_name):
            step.add_command("RENAME", keys.root + old_name, getattr(keys, new_name))
    for stream_key in session.read_page("HKEYS", keys.root + "moving"):
        step.add_command(
            "HSET",
            keys.queue_migrations,
            stream_key.removeprefix(keys.root.encode()).partition(b":")[2],
            "0-0",
        )
    return step


def _finish(session: Session, cursor: str) -> Step:
    keys, step = session.keys, Step()
    step.add_command("UNLINK", *(keys.root + name for name in _OBSOLETE_KEYS))
    step.add_command("HDEL", keys.meta, *_OBSOLETE_META_FIELDS)
    step.add_command("HSET", keys.meta, "format", FORMAT_VERSION)
    return step


_PHASES = (
    _fence_old_release,
    _rename_keys,
    open_runs.migrate_streams,
    open_runs.migrate_deferred_runs,
    records.count_stored_histories,
    records.count_deleted_histories,
    records.migrate_handles,
    records.sort_tracebacks,
    records.migrate_tracebacks,
    records.migrate_results,
    records.migrate_dead_runs,
    _finish,
)


def _estimate_item_count(session: Session) -> int:
    keys = session.keys
    queues = map(bytes.decode, session.read_page("HKEYS", keys.queues))
    commands = [
        *(
            ("ZCARD", key)
            for key in (keys.job_index, keys.deferred, keys.root + "retired", keys.deleted_jobs)
        ),
        *(("XLEN", key) for key in (keys.results, keys.dead, *(keys.queue + queue for queue in queues))),
        ("LLEN", keys.root + "result_order"),
    ]
    return sum(read_any_format(session, commands))


def apply_next_step(session: Session) -> int | None:
    """Plan and apply one step. Returns the number of items migrated, or None if nothing is left to do."""
    stored_format, stored_cursor = session.read_page("HMGET", session.keys.meta, "format", "migration_cursor")
    if stored_format not in (_OLD_FORMAT, _MIGRATING_FORMAT):
        return None
    # The step number makes every cursor unique, so a step that was planned from stale reads is rejected.
    step_number, phase_index, cursor = (stored_cursor or b"0 0 ").decode().split(" ", 2)
    try:
        step = _PHASES[int(phase_index)](session, cursor)
    except Exception:
        # The reads of a plan are inconsistent if another process applies the step between them.
        if session.read_page("HGET", session.keys.meta, "migration_cursor") == stored_cursor:
            raise
        return 0
    next_phase_index = int(phase_index) + (step.next_cursor is None)
    is_applied = session.call(
        "apply_migration_step",
        expected_format=stored_format,
        expected_cursor=stored_cursor or b"",
        cursor=f"{int(step_number) + 1} {next_phase_index} {step.next_cursor or ''}",
        commands=step.commands,
        runs=step.runs,
        failures=step.failures,
        dead_runs=step.dead_runs,
    )
    return step.item_count if is_applied else 0


def migrate_at_start(session: Session, on_progress: ProgressCallback | None = None) -> bool:
    """Migrate the namespace, which stops every process of the older release. Returns whether it had to."""
    if session.read_page("HGET", session.keys.meta, "format") not in (_OLD_FORMAT, _MIGRATING_FORMAT):
        return False
    log.warning(
        "Migrating namespace %r to format %d.",
        session.namespace,
        FORMAT_VERSION,
        extra={"event": "migration_started"},
    )
    done_count, total_count = 0, _estimate_item_count(session)
    while (item_count := apply_next_step(session)) is not None:
        done_count += item_count
        if on_progress is not None:
            on_progress(min(done_count, total_count), total_count)
    log.warning(
        "Namespace %r is in format %d.",
        session.namespace,
        FORMAT_VERSION,
        extra={"event": "migration_finished"},
    )
    return True


def migrate_if_unused(session: Session) -> None:
    """Migrate the namespace, or raise FormatError if a node or worker of the older release is alive."""
    keys = session.keys
    now_ms = int(session.read_page("TIME")[0]) * 1000
    stored_format, *live_counts = read_any_format(
        session,
        [
            ("HGET", keys.meta, "format"),
            *(("ZCOUNT", key, now_ms, "+inf") for key in (keys.nodes, keys.workers)),
        ],
    )
    if stored_format == _OLD_FORMAT and any(live_counts):
        raise FormatError(
            f"The namespace {session.namespace!r} is stored in format 1, and {sum(live_counts)} node(s) or "
            "worker(s) of the older release are using it. Upgrade those first, or stop them and run "
            "`redquartz migrate`. Nothing was changed."
        )
    if not migrate_at_start(session) and stored_format != b"%d" % FORMAT_VERSION:
        raise FormatError(
            f"The namespace {session.namespace!r} is stored in the unknown format {stored_format!r}."
        )
