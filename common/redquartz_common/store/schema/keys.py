"""The name of every Redis key. Scripts refer to these as `Key.name`."""

from redquartz_common.errors import InvalidValueError
from redquartz_common.validation import check_name


class Keys:
    """The keys of one namespace. The braces put them all in one Cluster slot.

    A lexical set is a sorted set in which every score is 0.
    """

    def __init__(self, namespace: str) -> None:
        if "://" in str(namespace):  # The value is not shown, because it may contain a password.
            raise InvalidValueError("The namespace is a URL. Give Redis's address as url= or --url.")
        if set(check_name(namespace, "namespace")) & set("{}*?[]\\"):
            raise InvalidValueError(f"The namespace {namespace!r} cannot contain any of {{ }} * ? [ ] \\.")
        root = self.root = f"redquartz:{{{namespace}}}:"

        self.meta = root + "meta"  # hash: format, epoch, counters
        # Never written. While a slot migrates, Redis rejects a script that declares both an existing and
        # a missing key, so no script runs with half of its keys moved.
        self.absent = root + "absent"
        self.idempotency = root + "idempotency:"  # + caller; expiring string: its last write and the reply

        # The outbox
        self.outbox_status = root + "outbox_status"  # hash: database -> what its relay last reported
        self.outbox_lease = root + "outbox_lease:"  # + database; expiring string: polling lease

        # Definitions
        self.jobs = root + "jobs"  # hash: job -> job record
        self.data_maps = root + "data_maps"  # hash: job -> version + data map
        self.triggers = root + "triggers"  # hash: trigger -> trigger record
        self.trigger_data_maps = root + "trigger_data_maps"  # hash: trigger -> data map
        self.errors = root + "errors"  # hash: trigger -> why it is in state ERROR
        self.calendars = root + "calendars"  # hash: name -> calendar
        self.paused = root + "paused"  # set of PausedGroup members
        self.trigger_pauses = root + "trigger_pauses"  # hash: trigger -> its latest pause intervals
        self.job_index = root + "job_index"  # lexical set: job
        self.task_index = root + "task_index"  # lexical set: job that was stored as a task
        self.trigger_index = root + "trigger_index"  # lexical set: trigger
        self.job_triggers = root + "job_triggers"  # lexical set: job TAB trigger, except the first trigger
        self.trigger_lookup = (
            root + "trigger_lookup:"
        )  # + job generation; expiring hash: fingerprint -> trigger
        self.calendar_users = root + "calendar_users"  # lexical set: calendar TAB trigger

        # Declared sets
        self.sets = root + "sets"  # hash: set -> its version, sources and calendars
        self.owners = root + "owners"  # hash: job -> the set that declares it
        self.set_versions = root + "set_versions"  # hash: node -> the version of the set it started with
        self.declared = root + "declared:"  # + set; hash: job -> manifest
        self.pruned = root + "pruned:"  # + job; expiring string: tombstone
        self.pruned_index = root + "pruned_index"  # sorted set: job, ms at which its tombstone expires
        self.pruned_trigger = root + "pruned_trigger:"  # + generation id; expiring string: data map

        # Scheduler nodes
        self.leader = root + "leader"  # expiring string: node/term
        self.nodes = root + "nodes"  # sorted set: node, expiry ms
        self.node_info = root + "node_info"  # hash: node -> its metadata
        self.due = root + "due"  # sorted set: trigger, next fire ms
        self.leader_notifications = root + "leader_notifications"  # list: a trigger is due soon
        self.election_notifications = root + "election_notifications"  # list: the leader has resigned
        self.leader_state = root + "leader_state"  # hash: progress of the leader's background tasks

        # Deadlines and alerts
        self.deadline_checks = root + "deadline_checks"  # sorted set: job, ms of its next deadline check
        self.deadline_cursors = root + "deadline_cursors"  # hash: job -> how far each trigger is checked
        self.ended_triggers = root + "ended_triggers"  # hash: deadline check -> its deleted trigger
        self.alerts = root + "alerts"  # stream: the latest alerts
        self.active_alerts = root + "active_alerts"  # hash: job -> its alert state
        self.queues_without_worker = root + "queues_without_worker"  # set: queues in the state no_worker
        self.alert_deliveries = root + "alert_deliveries"  # hash: digest of an alert URL -> its progress

        # Queues and workers
        self.queues = root + "queues"  # hash: queue -> "LIMIT" or "LIMIT paused"; 0 is no limit
        self.queue_pauses = root + "queue_pauses"  # hash: queue -> its latest pause intervals
        self.queue = root + "queue:"  # + queue; stream of runs
        self.ordered = root + "ordered:"  # + queue; stream of running runs that overtook the backlog
        self.active_queues = root + "active_queues"  # sorted set: queue with work, time of its last fetch
        self.queue_patterns = root + "queue_patterns"  # sorted set: pattern that a worker reads, expiry ms
        self.queue_migrations = root + "queue_migrations"  # hash: queue that a job left -> scan cursor
        self.notifications = root + "notifications:"  # + queue or pattern; list: there is work
        self.supervisor_notifications = root + "supervisor_notifications:"  # + id; list: a stop request
        self.workers = root + "workers"  # sorted set: worker, lease expiry ms
        self.worker = root + "worker:"  # + id; hash: sequence number, classes and streams

        # Unfinished runs
        self.run_counts = root + "run_counts"  # hash: generation id -> packed counts of its runs
        self.stop_requests = root + "stop_requests"  # hash: entry ref -> StopReason
        self.progress = root + "progress"  # hash: entry ref -> progress; also the start marker
        self.unique_runs = root + "unique_runs"  # hash: unique permit -> first call's ms and waiting run
        self.deferred = root + "deferred"  # sorted set: run that is outside the streams, release ms or +inf
        self.delayed_calls = root + "delayed_calls:"  # + job; sorted set: delayed call, release ms
        self.delayed_tasks = root + "delayed_tasks"  # sorted set: task, release ms of its first delayed call
        self.deferred_runs = root + "deferred_runs"  # hash: member of deferred or delayed_calls -> the run
        self.backlog = root + "backlog"  # hash: queue -> number of due runs in wait lists
        self.runnable = root + "runnable"  # hash: queue -> number of runs in ready wait lists
        self.run_journal = root + "run_journal:"  # + id; expiring stream: runs that moved during an export
        self.run_journals = root + "run_journals"  # expiring set: the key of each such stream

        # Wait lists; lib/wait_lists.lua describes them
        self.wait_list = root + "wait_list:"  # + name; sorted set: deferred run, position
        self.wait_list_states = root + "wait_list_states"  # hash: name -> state
        self.unused_turns = root + "unused_turns"  # hash: name -> the turn that it has not used
        self.wait_list_index = root + "wait_list_index"  # lexical set: name
        self.unschedule_requests = root + "unschedule_requests"  # hash: job -> generation id, cursor
        self.unschedule_exemptions = root + "unschedule_exemptions:"  # + job; set: trigger written since
        self.wake_requests = root + "wake_requests"  # hash: prefix of names -> cursor
        self.ready_priorities = root + "ready_priorities:"  # + queue; sorted set
        self.ready_groups = root + "ready_groups:"  # + queue, priority; sorted set: fairness key
        self.ready_lists = root + "ready_lists:"  # + queue, priority, fairness key; sorted set
        self.blocked_priorities = root + "blocked_priorities:"  # The same three levels, by blocker
        self.blocked_groups = root + "blocked_groups:"
        self.blocked_lists = root + "blocked_lists:"
        self.blockers = root + "blockers"  # lexical set: each permit or class that blocks a wait list
        self.unregistered_classes = root + "unregistered_classes"  # set: the classes among those

        # Workflows
        self.workflow = root + "workflow:"  # + root id; hash: schema/workflow_record.py describes it
        self.workflows = root + "workflows"  # set: root id of each workflow that is open or retained
        self.dead_workflows = root + "dead_workflows"  # set: id of each dead run's workflow
        self.workflow_agenda = root + "workflow_agenda"  # list: what follows from steps that have ended

        # Permits
        self.permit = root + "permit:"  # + permit; set: entry refs of its holders
        self.permit_timers = root + "permit_timers"  # sorted set: permit, ms at which to wake its lists
        self.limits = root + "limits"  # hash: limit -> rule
        self.limit_overrides = root + "limit_overrides"  # hash: permit -> rule
        self.limit_override_index = root + "limit_override_index"  # lexical set: the same permits
        self.limit_wake_requests = root + "limit_wake_requests"  # hash: prefix of permits -> cursor
        self.limit_running_counts = root + "limit_running_counts"  # hash: limit -> number of holders
        self.limit_waiting_counts = root + "limit_waiting_counts"  # hash: limit -> number of blocked runs
        self.limit_blocked_counts = root + "limit_blocked_counts"  # hash: permit -> the same, by key value
        self.limit_start_counts = root + "limit_start_counts"  # hash: limit -> number of starts ever
        self.limit_pauses = root + "limit_pauses"  # sorted set: permit, ms until which nothing starts
        self.rate_states = root + "rate_states"  # sorted set: permit, theoretical arrival time in ms

        # Dashboard
        self.audit = root + "audit"  # stream: operators' changes
        self.series = root + "series:"  # + period; sorted set: sample, ms
        self.series_lock = root + "series_lock"  # expiring string: a sample was taken recently
        self.edit_lock = root + "edit_lock"  # expiring string: an edit is being checked and written
        self.revoked_session = root + "revoked_session:"  # + session id; expiring string

        # Retained records
        self.retention = root + "retention"  # hash: the limit, and bytes by category
        self.last = root + "last"  # hash: job -> latest history line
        self.history = root + "history:"  # + job; list: history lines, oldest first
        self.compaction_due = root + "compaction_due"  # set: jobs whose history is long
        self.last_successes = root + "last_successes"  # hash: job -> ms of its last compacted success
        self.deleted_jobs = root + "deleted_jobs"  # sorted set: deleted job that has history, ms
        self.results = root + "results"  # stream: every outcome
        self.result_segments = root + "result_segments"  # list: last entry id and size of each segment
        self.failures = root + "failures"  # stream: every failed attempt
        self.failure_index = root + "failure_index"  # lexical set: job TAB sortable entry id
        self.dead = root + "dead"  # stream: runs whose last attempt failed
        self.dead_index = root + "dead_index"  # lexical set: job TAB sortable entry id
        self.dead_ids = root + "dead_ids"  # hash: run id -> entry id
        self.dead_counts = root + "dead_counts"  # sorted set: job, number of dead runs
        self.run_logs = root + "run_logs"  # hash: run id -> its log records
        self.run_log_index = root + "run_log_index"  # sorted set: run id, ms of its last log record
        self.handles = root + "handles"  # hash: run id -> its entry ref, or its outcome
        self.handle_batches = root + "handle_batches"  # list: finished handles of each commit
        self.result_waiters = root + "result_waiters"  # hash: run id -> number of blocked readers
        self.result_notifications = root + "result_notifications:"  # + run id; expiring list

    def list_streams(self, queue: str) -> tuple[str, str]:
        """Return the keys of all streams that can hold runs of `queue`."""
        return self.queue + queue, self.ordered + queue


def get_queue_name(stream_key: bytes) -> str:
    return stream_key.partition(b"}:")[2].partition(b":")[2].decode()
