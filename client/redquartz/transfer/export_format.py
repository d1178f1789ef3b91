"""The lines of an export. Each is a JSON object with a `type`, and times are ISO 8601 strings.

Generation ids are not exported. An import creates new ones, so that nothing which the target still stores
is mistaken for part of the copy.
"""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Raw, Struct, field

from redquartz.transfer.values import JsonBytes
from redquartz_common.model.runs import Origin
from redquartz_common.store.backup import MAX_CHUNK_FIELDS

EXPORT_FORMAT = 2

_Count: TypeAlias = Annotated[int, Meta(ge=1, lt=1 << 31)]
_DataMap: TypeAlias = dict[str, Any]
_Fields: TypeAlias = Annotated[dict[str, JsonBytes], Meta(max_length=MAX_CHUNK_FIELDS)]


class HeaderLine(Struct, tag="redquartz"):
    format: int
    version: str
    namespace: str
    exported: str
    id: Annotated[str, Meta(pattern=r"\A[0-9A-Za-z_]+\Z")]
    epoch: str | None = None
    """Identifies the namespace's data set, which is the same until Redis loses its data."""


class EndLine(Struct, tag="end"):
    line_count: int = field(name="lines")


class CalendarLine(Struct, tag="calendar"):
    name: str
    options: dict[str, Any]


class QueueLine(Struct, tag="queue"):
    name: str
    limit: _Count | None
    paused: bool


class PauseLine(Struct, tag="pause"):
    group: str = field(name="of")


class LimitLine(Struct, tag="limit"):
    name: str
    is_override: bool
    key_value: str
    concurrency: Annotated[int, Meta(ge=0, lt=1 << 31)] | None
    interval_ms: Annotated[float, Meta(ge=0)] | None
    burst: _Count | None


class SetLine(Struct, tag="set"):
    name: str
    version: str
    applied_manually: bool = field(name="by_hand")
    is_named: bool = field(name="named")
    sources: list[str]
    packages: list[str]
    calendars: list[str]
    first_seen_ms: dict[str, int] = field(name="ranks")


class TriggerItem(Struct):
    key: str
    options: dict[str, Any]
    job_data_map: _DataMap
    paused: bool
    just_resumed: bool
    complete: bool
    error: JsonBytes
    anchor: str = field(name="started")
    previous: str | None
    next: str
    due: str
    misfire_cutoff: str | None = field(name="missed_until")
    excluded_since: str | None
    traceparent: str
    pause_intervals: str = ""


class RunItem(Struct):
    trigger: str
    scheduled: str
    origin: Origin
    queue: str
    is_running: bool
    is_waiting_for_workflow: bool
    has_start_marker: bool = field(name="begun")
    stop_reason: str | None = field(name="stop")
    is_owner_deleted: bool = field(name="deleted")
    """Whether the generation of the trigger or job that the run belongs to was deleted."""
    release_at: str | None
    due: str | None
    previous: str | None
    next: str | None
    job_data_map: _DataMap
    fields: _Fields
    """The run's other optional fields, as they are stored."""


class RunLine(RunItem, tag="run"):
    """A run that belongs to no generation of a job or trigger, such as a task call."""

    job: str


class HistoryItem(Struct):
    lines: list[JsonBytes]
    last: JsonBytes | None
    last_success: str | None


class ManifestTriggerItem(Struct):
    fingerprint: str = field(name="rule")
    key: str
    is_stored: bool = field(name="stored")
    anchor: str | None = field(name="started")
    removed_at: str | None = field(name="left")


class ManifestItem(Struct):
    source: str
    is_stored: bool = field(name="stored")
    triggers: list[ManifestTriggerItem]


class DeclaredItem(ManifestItem):
    set_name: str = field(name="set")


class DefinitionItem(Struct, kw_only=True):
    options: Raw
    paused: bool
    job_data_map: _DataMap
    map_has_state: bool
    map_digest: str = field(name="declared_map")
    is_task: bool = False


class TombstoneItem(ManifestItem):
    expires_at: str = field(name="forget_at")
    job: DefinitionItem | None
    paused_triggers: list[str]


class DeletedJobLine(Struct, tag="former_job", omit_defaults=True):
    key: str
    runs: list[RunItem]
    history: HistoryItem
    declared: DeclaredItem | None = None
    pruned: TombstoneItem | None = None


class JobLine(DefinitionItem, tag="job", omit_defaults=True):
    key: str
    triggers: list[TriggerItem]
    runs: list[RunItem]
    history: HistoryItem
    declared: DeclaredItem | None = None
    pruned: TombstoneItem | None = None


class EntryLine(Struct):
    """An entry of a stream of outcomes."""

    id: Annotated[str, Meta(pattern=r"\A[0-9]{1,15}-[0-9]{1,6}\Z")]
    fields: _Fields


class ResultLine(EntryLine, tag="result"):
    pass


class FailureLine(EntryLine, tag="failure"):
    pass


class DeadLine(EntryLine, tag="dead"):
    pass


class WorkflowLine(Struct, tag="workflow"):
    """Some of the stored fields of an open or dead workflow, with those nested in it."""

    root: Annotated[str, Meta(pattern=r"\A[0-9a-f]+\Z")]
    fields: _Fields


SettingLine: TypeAlias = CalendarLine | QueueLine | PauseLine | LimitLine | SetLine
BodyLine: TypeAlias = (
    SettingLine
    | JobLine
    | DeletedJobLine
    | RunLine
    | WorkflowLine
    | ResultLine
    | FailureLine
    | DeadLine
    | EndLine
)

ENTRY_LINE_TYPES: dict[str, type[EntryLine]] = {
    "dead": DeadLine,
    "failures": FailureLine,
    "results": ResultLine,
}
"""By the name of the stream."""
