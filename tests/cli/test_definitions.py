"""The commands for jobs, triggers and calendars."""

import re
from datetime import UTC, date, datetime, timedelta

import pytest

from redquartz import CronTrigger, JobDetail, Limit, Retry, SimpleTrigger
from tests.support.jobs import Work
from tests.support.scheduling import make_trigger, offset_now

WORK = "tests.support.jobs:Work"


@pytest.fixture
def job_keys(scheduler):
    keys = ["reports.daily", "reports.weekly", "tidy.up"]
    scheduler.schedule_jobs(
        [(JobDetail(Work, key), CronTrigger("0 9 * * *", tz="Asia/Tokyo")) for key in keys]
    )
    return keys


def test_job_add_matches_api(shell, scheduler):
    line = f"job add reports.daily {WORK} --cron '0 9 * * MON-FRI' --tz Europe/Berlin -d to=ops -q slow"
    line += " --overlap skip --timeout 5m --attempts 4 --misfire skip --jitter 2s --priority 7"
    assert re.search("09:00:0[012] CE", shell.run(line).stdout)
    options = {"queue": "slow", "overlap": "skip", "timeout": "5m", "retry": Retry(4)}
    job = JobDetail(Work, "reports.daily", job_data_map={"to": "ops"}, **options)
    assert scheduler.get_job_detail(job) == job
    rule = CronTrigger("0 9 * * MON-FRI", tz="Europe/Berlin", misfire="skip", jitter="2s", priority=7)
    assert scheduler.get_triggers_of_job(job)[0].spec() == rule.spec()
    shell.run(line)
    assert "--replace" in shell.run(f"{line} --durable", exit_code=1).stderr
    shell.run(f"{line} --durable --replace")
    assert scheduler.get_job_detail(job).durable


@pytest.mark.parametrize(
    ("rule", "times"),
    [
        ("--at '2090-01-01 09:00' --tz Asia/Tokyo", ["2090-01-01T00:00"]),
        ("--every 6h --start 2090-01-01 --times 2", ["2090-01-01T00:00", "2090-01-01T06:00"]),
        ("--rrule FREQ=DAILY --start 2090-01-01T00:00+01:00 --end 2090-01-01", ["2089-12-31T23:00"]),
    ],
)
def test_trigger_rule_options(shell, rule, times):
    shell.run(f"job add job {WORK}")
    shell.run(f"trigger add job --name mine -d a=1 {rule}")
    details = shell.run_json("trigger show mine")
    assert [instant[:16] for instant in details["next_fire_times"]] == times
    assert (details["job"], details["job_data_map"]) == ("DEFAULT.job", {"a": 1})


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--cron '0 0 31 2 *'", "31"),
        ("--cron '* * * * *' --every 1s", "exactly one"),
        ("--tz UTC", "exactly one"),
        ("--every 10", "no unit"),
        ("--at soon", "Cannot read --at"),
        ("--at 0001-01-01", "Cannot read --at"),
        ("--at 09:00 --tz Mars/Base", "Unknown time zone"),
        ("--at 09:00 --times 2", "--every"),
        ("-d novalue", "KEY=VALUE"),
        ("-d 'a=[1,'", "starts like JSON"),
    ],
)
def test_invalid_input_stores_nothing(shell, scheduler, options, expected_message):
    assert expected_message in shell.run(f"job add job {WORK} {options}", exit_code=2).stderr
    assert scheduler.get_job_keys() == []


def test_job_set_value_types(shell, scheduler):
    shell.run(f"job add job {WORK} -d old=1 -d kept=1")
    shell.run(
        """job set job n=3 x=1.5 zip=007 v=1.10 ok=true s='"5"' l='[1, {"a": null}]' t=a=b e= --unset old"""
    )
    expected = {"n": 3, "x": 1.5, "zip": "007", "v": "1.10", "ok": True, "s": "5", "l": [1, {"a": None}]}
    assert scheduler.get_job_detail("job").job_data_map == {"kept": 1, **expected, "t": "a=b", "e": ""}
    shell.run("job set job", exit_code=2)


@pytest.mark.parametrize(("key_type", "suffix"), [("job", ""), ("trigger", "#1")])
def test_list_filters_and_pagination(shell, job_keys, key_type, suffix):
    def list_keys(options):
        return [record["key"].removesuffix(suffix) for record in shell.run_json(f"{key_type} list {options}")]

    assert list_keys("") == list_keys("--limit 0") == job_keys
    assert list_keys("--group reports") == list_keys("--limit 2") == job_keys[:2]
    assert list_keys("--search WEEK") == ["reports.weekly"]
    assert list_keys(f"--after 'reports.weekly{suffix}'") == ["tidy.up"]
    assert "--after" in shell.run(f"{key_type} list --limit 2").stderr
    assert shell.run(f"{key_type} list --limit 3").stderr == ""
    assert "At 09:00 (Asia/Tokyo)" in shell.run(f"{key_type} list").stdout
    assert shell.run(f"{key_type} list --group none").stdout == f"No {key_type}s.\n"


def test_trigger_list_by_job_and_due_time(shell, scheduler, job_keys):
    scheduler.schedule_job(SimpleTrigger(job="tidy.up", name="z.now"))
    assert [record["key"] for record in shell.run_json("trigger list --job tidy.up")] == [
        "tidy.up#1",
        "z.now",
    ]
    assert shell.run_json("trigger list --due --limit 1")[0]["key"] == "z.now"


def test_job_list_caps_triggers_per_job(shell, scheduler, job_keys):
    scheduler.schedule_job(JobDetail(Work, "a.many"), [make_trigger(1000 + n) for n in range(150)])
    assert [len(record["triggers"]) for record in shell.run_json("job list")] == [100, 1, 1, 1]


def test_list_includes_corrupt_records(shell, job_keys, server, keys):
    server.client.hset(keys.triggers, "reports.daily#1", "corrupt")
    server.client.hset(keys.jobs, "reports.weekly", "corrupt")
    assert [row[1] for row in shell.run_table("job list")[1:]] == ["error", "error", "normal"]
    assert [row[2] for row in shell.run_table("trigger list")[1:]] == ["error", "normal", "normal"]


def test_trigger_reset(shell, scheduler, job_keys, server, keys):
    server.client.hset(keys.errors, "tidy.up#1", "Its queue is not a stream.")
    assert "not a stream" in shell.run("trigger show tidy.up#1").stdout
    shell.run("trigger reset tidy.up#1")
    assert scheduler.get_trigger_state("tidy.up#1") == "normal"


@pytest.mark.parametrize(("key_type", "suffix"), [("job", ""), ("trigger", "#1")])
def test_pause_and_resume(shell, job_keys, key_type, suffix):
    def get_paused_flags():
        return [record["state"] == "paused" for record in shell.run_json(f"{key_type} list")]

    shell.run(f"{key_type} pause tidy.up{suffix} missing", exit_code=4)
    shell.run(f"{key_type} pause", exit_code=2)
    assert get_paused_flags() == [False, False, False]
    for line, expected in (
        (f"pause tidy.up{suffix}", [False, False, True]),
        ("pause --group reports", [True, True, True]),
        (f"resume reports.daily{suffix}", [False, True, True]),
        ("resume --all", [False, False, False]),
    ):
        shell.run(f"{key_type} {line}")
        assert get_paused_flags() == expected


@pytest.mark.parametrize(("key_type", "suffix"), [("job", ""), ("trigger", "#1")])
def test_delete_requires_confirmation(shell, scheduler, job_keys, key_type, suffix):
    for reply in ("n\n", ""):
        assert "--yes" in shell.run(f"{key_type} delete tidy.up{suffix}", input=reply, exit_code=1).stderr
    shell.run(f"{key_type} delete tidy.up{suffix} missing --yes", exit_code=4)
    assert scheduler.get_job_keys() == job_keys
    shell.run(f"{key_type} delete tidy.up{suffix}", input="y\n")
    assert scheduler.get_job_keys() == job_keys[:2]
    assert f"2 {key_type}s" in shell.run(f"{key_type} delete --group reports --yes").stdout
    assert scheduler.get_job_keys() == []


def test_backfill_uses_trigger_timezone(shell, scheduler, job_keys):
    assert (
        "2 runs"
        in shell.run("trigger backfill tidy.up#1 --from '2024-01-01 09:00' --to '2024-01-02 09:00'").stdout
    )
    times = [run.scheduled_time for run in scheduler.get_open_runs("tidy.up")]
    assert times == [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2)]


def test_calendar_combines_exclusions(shell, scheduler):
    shell.run(
        "calendar add closed --weekdays sat,sun --annual 12-25 --dates 2090-01-03 --month-days 4 "
        "--outside 9am-5pm --cron '* 12 * * *' --description Shut"
    )
    calendar = scheduler.get_calendar("closed")
    instants = [(1, 2, 10), (1, 3, 10), (1, 4, 10), (1, 7, 10), (12, 25, 10), (1, 2, 8), (1, 2, 12)]
    included = [calendar.is_time_included(datetime(2090, *instant, tzinfo=UTC)) for instant in instants]
    assert included == [True] + [False] * 6
    shell.run(f"job add job {WORK} --cron '0 10 * * *' --start 2090-01-02 --calendar closed")
    assert [time[:10] for time in shell.run_json("trigger show job#1 -n 2")["next_fire_times"]] == [
        "2090-01-02",
        "2090-01-05",
    ]
    details = shell.run_json("calendar show closed")
    assert (details["dates"], details["triggers"]) == (["2090-01-03"], ["DEFAULT.job#1"])
    assert "2090-01-03" in shell.run("calendar show closed").stdout
    assert shell.run_table("calendar list")[1][:3] == ["closed", "Shut", "Excludes"]

    assert "in use" in shell.run("calendar delete closed --yes", exit_code=1).stderr
    shell.run("calendar add closed --country us-ny --between 22:00-06:00 --replace")
    assert date(2030, 7, 4).isoformat() in shell.run_json("calendar show closed")["dates"]
    shell.run("job delete job --yes")
    shell.run("calendar delete closed", input="n\n", exit_code=1)
    shell.run("calendar delete closed --yes")
    assert shell.run_json("calendar list") == []


@pytest.mark.parametrize(
    "options", ["", "--annual 25.12", "--between 22:00", "--dates 31/01/2030", "--weekdays 1"]
)
def test_invalid_calendar_is_rejected(shell, scheduler, options):
    shell.run(f"calendar add closed {options}", exit_code=2)
    assert scheduler.get_calendar_names() == []


def test_job_show(shell, scheduler):
    start = offset_now(days=1)
    job = JobDetail(
        Work, "job", job_data_map={"since": start}, timeout="90s", retry=Retry(2), on_success="next"
    )
    scheduler.schedule_job(job, SimpleTrigger(start=start, interval=timedelta(hours=1)))
    details = shell.run_json("job show job")
    assert details["job_data_map"] == {"since": start.isoformat()}
    assert (details["class"], details["timeout"], details["retry"]["attempts"]) == (WORK, 90, 2)
    assert (details["on_success"], details["next_fire_time"]) == (["DEFAULT.next"], start.isoformat())
    assert ["Timeout:", "1m", "30s"] in shell.run_table("job show job")


def test_job_add_and_show_deadline_isolation_and_limits(shell):
    shell.run(f"job add nightly {WORK} --every 1d --deadline 4h --isolated")
    details = shell.run_json("job show nightly")
    assert (details["deadline"], details["isolated"]) == (4 * 3600, True)
    assert ["Deadline:", "4h"] in shell.run_table("job show nightly")

    limit = Limit("crm", concurrency=2, key="tenant")
    line = f"job add sync {WORK} -d tenant=acme --fairness-key tenant --limit"
    assert "NAME,OPTION=VALUE" in shell.run(f"{line} rate=10/s", exit_code=2).stderr
    assert "concurrency" in shell.run(f"{line} crm,concurrency=two", exit_code=2).stderr
    shell.run(f"{line} crm,concurrency=2,key=tenant")
    details = shell.run_json("job show sync")
    assert ([Limit(**values) for values in details["limits"]], details["fairness_key"]) == ([limit], "tenant")
    assert "crm (concurrency 2 per tenant)" in shell.run("job show sync").stdout
