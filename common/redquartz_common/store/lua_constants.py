"""The constants that scripts can name. `Group.NAME` in Lua source is replaced by the value."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from redquartz_common.model.runs import Origin, Outcome, StopReason
from redquartz_common.store.fire_step import FireStep
from redquartz_common.store.reports import FetchedRun, ReportAction, SuccessReport
from redquartz_common.store.schema import (
    constants,
    history_entry,
    job_record,
    permits,
    run_record,
    workflow_record,
)
from redquartz_common.store.schema import trigger_record as triggers

LuaValue = str | bytes | int | float | tuple[str, ...]


def _list_constants(namespace: object) -> dict[str, LuaValue]:
    members: Mapping[str, Any] = (
        namespace.__members__ if isinstance(namespace, type(Enum)) else vars(namespace)
    )
    return {name: value for name, value in members.items() if name.isupper()}


# Lua strings are indexed from 1.
_INDEXES = {
    "JOB_PAUSED": job_record.PAUSED_OFFSET,
    "JOB_OPTIONS": job_record.OPTIONS_OFFSET,
    "TRIGGER_STATUS": triggers.STATUS_OFFSET,
    "TRIGGER_PAUSE_STATE": triggers.PAUSE_STATE_OFFSET,
    "TRIGGER_MISFIRE_POLICY": triggers.MISFIRE_POLICY_OFFSET,
    "TRIGGER_HAS_DATA_MAP": triggers.HAS_DATA_MAP_OFFSET,
    "TRIGGER_GENERATION_ID": triggers.GENERATION_ID_OFFSET,
}

LUA_CONSTANTS: dict[str, dict[str, LuaValue]] = {
    "Const": {
        **_list_constants(constants),
        **{
            name: getattr(run_record, name)
            for name in ("NO_VALUE", "TASK_HEADER", "STEP_HEADER", "OPTIONAL_FIELDS", "STORE_FIELDS")
        },
        **_list_constants(history_entry),
        "FOLLOW_UP_PREFIX": run_record.TRIGGER_PREFIXES[Origin.FOLLOW_UP],
        "STEP_PREFIX": run_record.TRIGGER_PREFIXES[Origin.STEP],
        **{name: getattr(workflow_record, name) for name in ("ROOT_PART", "START_INDEX", "MORE_CHUNKS")},
        "JOB_PAUSED": job_record.PAUSED_CODE,
        "JOB_ACTIVE": job_record.ACTIVE_CODE,
    },
    "Wire": {
        "FETCHED_RUN_WIDTH": len(FetchedRun._fields),
        "SUCCESS_REPORT_WIDTH": len(SuccessReport._fields),
        "SUCCESS_REPORT_JOB_OFFSET": SuccessReport._fields.index("job"),
        "SUCCESS_REPORT_HANDLE_OFFSET": SuccessReport._fields.index("has_handle"),
        "FIRE_STEP_WIDTH": len(FireStep._fields),
        "FIRE_STEP_JOB_OFFSET": FireStep._fields.index("job"),
        "FIRE_STEP_EXPECTED_RECORD_OFFSET": FireStep._fields.index("expected_record"),
    },
    "Index": {name: offset + 1 for name, offset in _INDEXES.items()},
    "Misfire": {policy.name: code for policy, code in triggers.MISFIRE_CODES.items()},
    "Overlap": {policy.name: code for policy, code in job_record.OVERLAP_CODES.items()},
    **{
        group.__name__: _list_constants(group)
        for group in (
            Origin,
            ReportAction,
            Outcome,
            StopReason,
            constants.ClassFlag,
            constants.HandleState,
            constants.PausedGroup,
            constants.RetentionCategory,
            constants.WorkerField,
            job_record.JobFlag,
            permits.BlockerType,
            permits.WaitState,
            run_record.CountState,
            triggers.PauseState,
            triggers.TriggerStatus,
            workflow_record.WorkflowField,
        )
    },
}
