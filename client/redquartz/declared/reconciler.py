"""Keeps the newest version of a declared set applied, from a scheduler node.

Each node registers the version that it was started with. A version is newer than another if it was first
applied later. The nodes with the newest registered version apply it when they start, after Redis has lost
its data, and after all nodes with a newer version have stopped. A version that was applied manually
stays until a node starts.
"""

import logging
import threading
import time
from contextlib import suppress

from redquartz.client import Client, Store
from redquartz.declared.apply import ApplyOperation, compute_first_seen_ms
from redquartz.declared.declaration import Declaration
from redquartz.declared.set_planner import LastAppliedState, SetPlanner
from redquartz.declared.set_resolution import ResolvedSet, find_removed_set, resolve_set
from redquartz_common.backoff import ErrorBackoff
from redquartz_common.errors import FormatError, SchedulerError
from redquartz_common.store.declared_sets import ApplyLock, ApplyLockLostError, DeclaredSetStore
from redquartz_common.store.schema.manifest import SetRecord, VersionRegistration
from redquartz_node.node import Node

log = logging.getLogger("redquartz.declared")

_POLL_INTERVAL_S = 0.5
# Longer than a live node needs to register again after a Redis outage or data loss.
_TAKEOVER_DELAY_S = 3.0
# Subtracted from the time of a partly loaded set, so that it is older than every version of the whole set.
_PARTIAL_SET_OFFSET_MS = 1 << 50
_MAX_LOGGED_ITEMS = 20


class SetReconciler:
    def __init__(self, store: Store, node: Node, declaration: Declaration) -> None:
        self._store, self._node, self._declaration = store, node, declaration
        self._set_store = DeclaredSetStore(store.session)
        self._resolved_set = ResolvedSet("")
        self._registration = VersionRegistration(0, declaration.version, "")
        self._last_applied = LastAppliedState()
        self._wake_event = threading.Event()
        self._earliest_apply_at = self._last_poll_at = 0.0

    def start(self) -> None:
        """Register this node's version, apply it if it is the newest, and start the polling thread."""
        declaration, session = self._declaration, self._store.session
        with ApplyLock(session, self._node.id) as lock:
            self._resolved_set = resolve_set(declaration, self._set_store)
            set_name = self._resolved_set.name
            record, _ = self._set_store.read_versions(set_name)
            if record is None and declaration.is_empty:
                return
            first_seen_ms = compute_first_seen_ms(declaration.version, record, session.get_time_ms())
            if self._resolved_set.unloaded_sources:
                first_seen_ms -= _PARTIAL_SET_OFFSET_MS
            self._registration = VersionRegistration(first_seen_ms, declaration.version, set_name)
            _, is_newest = self._register_version(is_starting=True)
            if is_newest:
                self._apply_set(lock)
            else:
                log.info(
                    "A live node has a newer version of the set %r, so version %s is not applied.",
                    set_name,
                    declaration.version,
                    extra={"event": "set_outdated"},
                )
        self._node.info["set"] = {"name": set_name, "version": declaration.version}
        self._node.on_data_loss.append(self._wake_event.set)
        threading.Thread(target=self._run_loop, name="redquartz-declared", daemon=True).start()

    def _register_version(self, is_starting: bool = False) -> tuple[SetRecord | None, bool]:
        """Renew the registration. Return the stored set, and whether no live node has a newer version."""
        own = self._registration
        record, registrations = self._set_store.register_version(self._node.id, own, is_starting=is_starting)
        is_newest = max([own, *registrations]).version == own.version
        # After a gap in the polling, the other nodes also need time to register again.
        now = time.monotonic()
        if not is_newest or self._last_poll_at < min(self._earliest_apply_at, now - _TAKEOVER_DELAY_S / 2):
            self._earliest_apply_at = now + _TAKEOVER_DELAY_S
        self._last_poll_at = now
        if record is not None and record.version:
            self._last_applied.record = record
            self._last_applied.last_seen_ms = self._store.session.get_time_ms()
        return record, is_newest

    def _should_apply(self) -> bool:
        record, is_newest = self._register_version()
        if record is not None and (record.applied_manually or record.version == self._registration.version):
            return False
        return is_newest and time.monotonic() >= self._earliest_apply_at

    def _apply_set(self, lock: ApplyLock) -> None:
        planner = SetPlanner(self._store, self._declaration, self._resolved_set, self._last_applied)
        changes = planner.build_plan(0, lock.renew).changes
        self._last_applied = ApplyOperation(self._store, planner, lock).execute(applied_manually=False)
        for warning in changes.warnings[:_MAX_LOGGED_ITEMS]:
            log.warning("%s", warning, extra={"event": "set_warning"})
        for change in [change for change in changes.changes if change.action == "prune"][:_MAX_LOGGED_ITEMS]:
            log.info("The %s %r is no longer declared.", change.kind, change.key, extra={"event": "pruned"})
        log.info(
            "Applied version %s of the set %r: %s.",
            changes.version,
            changes.set_name,
            changes.summary(),
            extra={"event": "set_applied"},
        )

    def _run_loop(self) -> None:
        backoff = ErrorBackoff(log, max_delay_s=5)
        delay_s = 0.0
        while True:
            self._wake_event.wait(max(delay_s, _POLL_INTERVAL_S))
            self._wake_event.clear()
            if self._node.is_stopping:
                return
            try:
                if self._should_apply():
                    with ApplyLock(self._store.session, self._node.id) as lock:
                        if self._should_apply() and not self._node.is_stopping:
                            self._apply_set(lock)
                delay_s = 0.0
                backoff.reset()
            except FormatError:
                return
            except (ConnectionError, ApplyLockLostError):  # The node logs outages.
                delay_s = 0.0
            except Exception as error:
                delay_s = backoff.record_error(error)


def start_set_reconciler(client: Client, node: Node, declaration: Declaration) -> None:
    """Apply `declaration` and keep it applied. Call this before the node runs. An error closes the node."""
    if declaration.is_implicit and not declaration.entries:
        declaration = find_removed_set(client._store, declaration.name) or declaration
    if not declaration.sources:
        return
    reconciler = SetReconciler(client._store, node, declaration)
    try:
        try:
            reconciler.start()
        except ApplyLockLostError:
            reconciler.start()
    except BaseException as error:
        if not isinstance(error, ConnectionError):
            with suppress(SchedulerError):
                node.election.release_lease(is_leaving=True)
        node.session.close()
        raise
