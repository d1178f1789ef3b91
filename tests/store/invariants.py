"""Recomputes the store's indexes and counters from its runs, and compares them with the stored ones."""

from collections import Counter, defaultdict

from redquartz_common.model.runs import Origin, RunState
from redquartz_common.store.schema.constants import ONE_WAITING, TRIGGER_ENDED
from redquartz_common.store.schema.permits import Blocker, BlockerType, WaitListStatus, WaitState
from redquartz_common.store.schema.run_record import CountState

_READ_KEYS = """
local readers = {hash = {'HGETALL'}, set = {'SMEMBERS'}, zset = {'ZRANGE', 0, -1}}
local rows = {}
for _, pattern in ipairs(ARGV) do
  for _, key in ipairs(redis.call('KEYS', pattern)) do
    local reader = readers[redis.call('TYPE', key).ok]
    rows[#rows + 1] = {key, redis.call(reader[1], key, unpack(reader, 2))}
  end
end
return rows
"""
_KEY_NAMES = (
    *(
        "wait_list_states",
        "wait_list_index",
        "unused_turns",
        "backlog",
        "runnable",
        "run_counts",
        "unique_runs",
        "deferred",
    ),
    *("limit_running_counts", "limit_waiting_counts", "limit_blocked_counts", "blockers", "active_queues"),
    *("progress", "workflows", "delayed_tasks"),
)
_PREFIX_NAMES = ("wait_list", "permit", "ready_lists", "blocked_lists", "delayed_calls")


class StoredState:
    """The open runs of a namespace, and the keys that are derived from them."""

    def __init__(self, driver, client):
        self.keys = keys = driver.keys
        self.runs = list(driver._store.open_runs.scan_all())
        patterns = [getattr(keys, name) for name in _KEY_NAMES]
        patterns += [getattr(keys, name) + "*" for name in _PREFIX_NAMES]
        self.values = defaultdict(list, client.eval(_READ_KEYS, 0, *patterns))

    def get_hash(self, key):
        return dict(zip(self.values[key][::2], self.values[key][1::2], strict=True))

    def get_counters(self, key):
        return Counter({name: int(value) for name, value in self.get_hash(key).items()})

    def get_sets(self, prefix):
        return {
            key.removeprefix(prefix): set(value)
            for key, value in self.values.items()
            if key.startswith(prefix)
        }

    def list_runs(self, *states):
        return [run for run in self.runs if run.summary.state in states]


def _check_wait_lists(state, keys):
    members_by_list, delayed_by_job = defaultdict(set), defaultdict(set)
    for summary, stored, _ in state.runs:
        if stored.wait_list:
            members_by_list[stored.wait_list].add(summary.address)
        elif summary.state is RunState.DELAYED:
            delayed_by_job[stored.job].add(summary.address)
    statuses = {
        name: WaitListStatus.parse(value.encode())
        for name, value in state.get_hash(keys.wait_list_states).items()
    }
    assert state.get_sets(keys.wait_list) == members_by_list
    assert state.get_sets(keys.delayed_calls) == delayed_by_job
    assert statuses.keys() == members_by_list.keys() == set(state.values[keys.wait_list_index])
    assert set(state.values[keys.deferred]) == set().union(*members_by_list.values())
    assert set(state.values[keys.delayed_tasks]) == delayed_by_job.keys()

    counters, indexes = defaultdict(Counter), defaultdict(set)
    for name, status in statuses.items():
        if status.state in (WaitState.RETRY, WaitState.WORKFLOW):
            continue
        run_count, suffix = len(members_by_list[name]), "\t".join(name.split("\t")[2:4])
        counters[keys.backlog][status.queue] += run_count
        if status.state == WaitState.READY:
            counters[keys.runnable][status.queue] += run_count
            indexes[f"{keys.ready_lists}{status.queue}\t{suffix}"].add(name)
        elif status.state == WaitState.BLOCKED:
            indexes[f"{keys.blocked_lists}{status.blocker}\t{suffix}"].add(name)
            if (blocker := Blocker.parse(status.blocker)).type == BlockerType.LIMIT:
                counters[keys.limit_waiting_counts][blocker.name] += run_count
                counters[keys.limit_blocked_counts][status.blocker] += run_count
    for key in (keys.backlog, keys.runnable, keys.limit_waiting_counts, keys.limit_blocked_counts):
        assert state.get_counters(key) == counters[key], key
    index_prefixes = keys.ready_lists, keys.blocked_lists
    assert {
        key: set(names) for key, names in state.values.items() if key.startswith(index_prefixes)
    } == indexes
    assert set(state.values[keys.blockers]) == {status.blocker for status in statuses.values()} - {""}
    assert {run.summary.queue for run in state.list_runs(RunState.QUEUED)} <= set(
        state.values[keys.active_queues]
    )


def _check_permits(state, keys):
    holders = {run.summary.address for run in state.list_runs(RunState.RUNNING, RunState.WORKFLOW)}
    running_counts = Counter()
    for permit, permit_holders in state.get_sets(keys.permit).items():
        assert permit_holders <= holders, f"{permit!r} is held by no run"
        if (blocker := Blocker.parse(permit)).type == BlockerType.LIMIT:
            running_counts[blocker.name] += len(permit_holders)
        else:
            assert len(permit_holders) == 1
    assert state.get_counters(keys.limit_running_counts) == running_counts
    assert state.get_hash(keys.progress).keys() <= holders
    callable_ids = {
        summary.run_id
        for summary, stored, _ in state.runs
        if summary.address not in holders and stored.origin is not Origin.STEP and not stored.workflow
    }
    assert {value.partition(" ")[2] for value in state.get_hash(keys.unique_runs).values()} <= callable_ids


def _check_run_counts(state, keys):
    expected = Counter()
    for summary, stored, _ in state.runs:
        if stored.count_state:
            is_waiting = stored.count_state == CountState.WAITING and summary.state is not RunState.RUNNING
            expected[stored.generation_id.decode()] += 1 + ONE_WAITING * is_waiting
    counts = state.get_counters(keys.run_counts)
    assert {generation_id: count % TRIGGER_ENDED for generation_id, count in counts.items()} == expected


def check_invariants(state):
    for check in (_check_wait_lists, _check_permits, _check_run_counts):
        check(state, state.keys)
    open_roots = {run.stored.workflow.partition(".")[0] for run in state.list_runs(RunState.WORKFLOW)}
    assert open_roots <= set(state.values[state.keys.workflows])
