"""Every name that users import from `redquartz`."""

from redquartz.async_calls import AsyncRunHandle
from redquartz.builders import (
    CalendarIntervalScheduleBuilder,
    CronScheduleBuilder,
    DailyTimeIntervalScheduleBuilder,
    DateBuilder,
    JobBuilder,
    RecurrenceScheduleBuilder,
    ScheduleBuilder,
    SimpleScheduleBuilder,
    TriggerBuilder,
)
from redquartz.declared.changes import Change, Changes
from redquartz.declared.decorator import scheduled
from redquartz.declared.sets import DeclaredSet
from redquartz.factory import SchedulerFactory, StdSchedulerFactory
from redquartz.run_handle import RunHandle
from redquartz.scheduler import AsyncScheduler, Scheduler
from redquartz.tasks import Task, task
from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import (
    ArgumentMismatchError,
    FormatError,
    InvalidValueError,
    JobExecutionException,
    JobFailedError,
    JobLoadError,
    NotFoundError,
    ObjectAlreadyExistsError,
    RedisRefusedError,
    RedisUnavailableError,
    ResultsTrimmedError,
    ResultTimeoutError,
    SchedulerError,
)
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.context import JobExecutionContext, current_context
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.jobs import (
    Job,
    StatefulJob,
    disallow_concurrent_execution,
    job_name,
    persist_job_data_after_execution,
)
from redquartz_common.model.limit_status import LimitInfo, LimitKeyInfo, LimitSettings
from redquartz_common.model.limits import Limit
from redquartz_common.model.listeners import (
    JobFactory,
    JobListener,
    ListenerManager,
    SchedulerListener,
    TriggerListener,
)
from redquartz_common.model.matchers import EverythingMatcher, GroupMatcher, KeyMatcher, Matcher, NameMatcher
from redquartz_common.model.middleware import Middleware
from redquartz_common.model.policies import Overlap, Retry, RetryLater
from redquartz_common.model.run_logs import RunLogRecord
from redquartz_common.model.runs import OpenRun, Outcome, RunRecord, RunState, TriggerState
from redquartz_common.model.status import ProcessInfo, QueueInfo, SchedulerStatus
from redquartz_common.model.task_call import TaskCall
from redquartz_common.model.workflow import Step, StepInfo, StepState, Workflow, WorkflowInfo
from redquartz_common.timing import (
    AnnualCalendar,
    Calendar,
    CalendarIntervalTrigger,
    CronCalendar,
    CronTrigger,
    DailyCalendar,
    DailyTimeIntervalTrigger,
    DayOfWeek,
    HolidayCalendar,
    IntervalUnit,
    Misfire,
    MonthlyCalendar,
    RecurrenceTrigger,
    SimpleTrigger,
    Trigger,
    WeeklyCalendar,
)

__all__ = [
    "AnnualCalendar",
    "ArgumentMismatchError",
    "AsyncRunHandle",
    "AsyncScheduler",
    "Calendar",
    "CalendarIntervalScheduleBuilder",
    "CalendarIntervalTrigger",
    "Change",
    "Changes",
    "CronCalendar",
    "CronScheduleBuilder",
    "CronTrigger",
    "DailyCalendar",
    "DailyTimeIntervalScheduleBuilder",
    "DailyTimeIntervalTrigger",
    "DateBuilder",
    "DayOfWeek",
    "DeclaredSet",
    "EverythingMatcher",
    "FormatError",
    "GroupMatcher",
    "HolidayCalendar",
    "IntervalUnit",
    "InvalidValueError",
    "Job",
    "JobBuilder",
    "JobDataMap",
    "JobDetail",
    "JobExecutionContext",
    "JobExecutionException",
    "JobFactory",
    "JobFailedError",
    "JobKey",
    "JobListener",
    "JobLoadError",
    "KeyMatcher",
    "Limit",
    "LimitInfo",
    "LimitKeyInfo",
    "LimitSettings",
    "ListenerManager",
    "Matcher",
    "Middleware",
    "Misfire",
    "MonthlyCalendar",
    "NameMatcher",
    "NotFoundError",
    "ObjectAlreadyExistsError",
    "OpenRun",
    "Outcome",
    "Overlap",
    "ProcessInfo",
    "QueueInfo",
    "RecurrenceScheduleBuilder",
    "RecurrenceTrigger",
    "RedisRefusedError",
    "RedisUnavailableError",
    "ResultTimeoutError",
    "ResultsTrimmedError",
    "Retry",
    "RetryLater",
    "RunHandle",
    "RunLogRecord",
    "RunRecord",
    "RunState",
    "ScheduleBuilder",
    "Scheduler",
    "SchedulerError",
    "SchedulerFactory",
    "SchedulerListener",
    "SchedulerStatus",
    "SimpleScheduleBuilder",
    "SimpleTrigger",
    "StatefulJob",
    "StdSchedulerFactory",
    "Step",
    "StepInfo",
    "StepState",
    "Task",
    "TaskCall",
    "Trigger",
    "TriggerBuilder",
    "TriggerKey",
    "TriggerListener",
    "TriggerState",
    "WeeklyCalendar",
    "Workflow",
    "WorkflowInfo",
    "current_context",
    "disallow_concurrent_execution",
    "job_name",
    "persist_job_data_after_execution",
    "scheduled",
    "task",
]
