"""Fires due triggers in batches."""

import logging
import time
from operator import itemgetter

from redquartz_common.errors import CorruptRecordError, RedisRefusedError, RedisUnavailableError
from redquartz_common.keys import TriggerKey
from redquartz_common.model.listeners import ListenerManager, notify_listeners
from redquartz_common.store import scheduler
from redquartz_common.store.catalog import Catalog
from redquartz_common.store.fire_step import FireStep
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.scheduler import FireReply, TriggerPauses
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.store.session import Session
from redquartz_node.election import Election
from redquartz_node.fire_plan import plan_error, plan_fire
from redquartz_node.misfires import has_misfired

log = logging.getLogger("redquartz.node")

BATCH_SIZE = 200
HORIZON_MS = 20
"""How far in advance a batch is planned, so that only the write remains when it is due."""
_MAX_PLANNING_S = 0.02
_BUSY_PERIOD_S = 2.0


class Dispatcher:
    """All its state can be recomputed from Redis, so a planned batch may be discarded at any time."""

    def __init__(self, session: Session, election: Election, listeners: ListenerManager) -> None:
        self._session = session
        self._election = election
        self._listeners = listeners
        self._catalog = Catalog(session)
        self._calendars_version = b""
        self._rules = RuleCache(self._catalog.get_calendar)
        self._steps: list[FireStep] = []
        self._latest_due_ms = 0
        self._misfired_triggers: set[bytes] = set()
        self.next_due_ms: int | None = None
        self._busy_until = 0.0
        self.fire_count = 0
        self.misfire_count = 0

    @property
    def has_plan(self) -> bool:
        return bool(self._steps)

    @property
    def is_busy(self) -> bool:
        """Whether a recent batch was full. Any thread may read this."""
        return time.monotonic() < self._busy_until

    def discard_plan(self) -> None:
        self._steps = []

    def run_once(self) -> None:
        """Write the planned batch, and plan the next one."""
        steps, self._steps = self._steps, []
        reply = scheduler.fire_triggers(
            self._session,
            steps,
            lease=self._election.lease,
            lease_ms=self._election.lease_ms,
            calendars_version=self._calendars_version,
            latest_due_ms=self._latest_due_ms,
            batch_size=BATCH_SIZE,
            horizon_ms=HORIZON_MS,
        )
        if reply is None:
            self._election.record_lease_loss()
            return
        self._report_steps(steps, set(reply.rejected_indexes))
        if reply.calendars_version != self._calendars_version:
            self._calendars_version = reply.calendars_version
            self._rules = RuleCache(self._catalog.get_calendar)
        self.next_due_ms = reply.next_due_ms
        if len(reply.triggers) == BATCH_SIZE:
            self._busy_until = time.monotonic() + _BUSY_PERIOD_S
        if reply.next_due_ms is not None:
            self._plan_batch(reply, reply.next_due_ms)

    def _plan_batch(self, reply: FireReply, now_ms: int) -> None:
        """Plan the triggers of `reply`, or as many as _MAX_PLANNING_S allows, for the time `now_ms`."""
        self._misfired_triggers.clear()
        self._latest_due_ms = 0
        # Each step is preceded by its sort key: the due time, and the negated priority.
        keyed_steps: list[tuple[int, int, FireStep]] = []
        pauses_by_trigger: dict[bytes, TriggerPauses] = {}
        deadline = time.monotonic() + _MAX_PLANNING_S
        for key, stored_record in zip(reply.triggers, reply.records, strict=True):
            stored_record = stored_record or b""
            try:
                record = TriggerRecord.parse(stored_record)
                due_ms, misfire_pauses = record.due_ms, None
                if due_ms > now_ms:
                    raise CorruptRecordError("Its score in the due set is earlier than its due time.")
                if has_misfired(record, now_ms):
                    self._misfired_triggers.add(key)
                    if not pauses_by_trigger:
                        pauses_by_trigger = scheduler.read_pauses(self._session, reply.triggers)
                        deadline = time.monotonic() + _MAX_PLANNING_S
                    misfire_pauses = pauses_by_trigger[key]
                rule = self._rules.get_rule(record, key)
                step = plan_fire(rule, key, stored_record, record, now_ms, misfire_pauses)
                keyed_steps.append((due_ms, -int(record.priority), step))
            except (RedisUnavailableError, RedisRefusedError):
                raise
            except Exception as error:  # One invalid trigger must not stop the others.
                keyed_steps.append((0, 0, plan_error(key, stored_record, error)))
            if time.monotonic() > deadline:
                break
        if keyed_steps:
            # The scores of the due set order only the priorities within 500 of the default.
            keyed_steps.sort(key=itemgetter(0, 1))
            self._steps = [step for _, _, step in keyed_steps]
            self._latest_due_ms, _, _ = keyed_steps[-1]

    def _report_steps(self, steps: list[FireStep], rejected_indexes: set[int]) -> None:
        """Count the steps that were applied, and notify the listeners."""
        listeners = self._listeners
        for index, step in enumerate(steps):
            if index in rejected_indexes:
                continue
            if step.extras and "error" in step.extras:
                self._report_error(step.trigger.decode(errors="replace"), step.extras["error"])
                continue
            if step.scheduled_ms:
                self.fire_count += 1
            if step.trigger in self._misfired_triggers:
                self.misfire_count += 1
                if listeners.trigger_listeners:
                    trigger = TriggerRecord.parse(step.expected_record).to_trigger(step.trigger.decode())
                    notify_listeners(listeners.trigger_listeners, trigger.key, "trigger_misfired", trigger)
            if not step.next_due_ms and listeners.scheduler_listeners:
                trigger = TriggerRecord.parse(step.new_record).to_trigger(step.trigger.decode())
                listeners.emit_event("trigger_finalized", trigger)

    def _report_error(self, key: str, message: str) -> None:
        log.error(
            "Trigger %r is in state ERROR: %s", key, message, extra={"event": "trigger_error", "trigger": key}
        )
        self._listeners.emit_event("trigger_in_error", TriggerKey.stored(key), message)
