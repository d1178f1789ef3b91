"""Each job name refers to one piece of code, in every process."""

import gc
import importlib
import subprocess
import sys

import pytest

from redquartz import (
    CronTrigger,
    DeclaredSet,
    InvalidValueError,
    Job,
    JobDetail,
    Scheduler,
    job_name,
    scheduled,
    stored_code,
    task,
)
from redquartz.declared.decorator import list_decorated_entries
from redquartz_common.errors import JobLoadError
from redquartz_worker.job_handlers import JobHandlerRegistry
from redquartz_worker.job_loader import load_modules
from tests.declared.support import list_job_names

IMPORTS = "import functools\nfrom redquartz import *\nYEARLY = CronTrigger('@yearly')\n"
DECORATOR_WITHOUT_WRAPS = "def timed(f):\n    def wrapper(): return f()\n    return wrapper\n"
CONFLICT_MESSAGE = r"both known as .*functools.wraps.*job_data_map.*@job_name"


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Return a function that writes a module to the working directory. It is unloaded after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    package_names = set()

    def write_module(name, text):
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(IMPORTS + text)
        importlib.invalidate_caches()
        package_names.update({name.partition(".")[0]} - sys.modules.keys())
        return name

    yield write_module
    for name in [name for name in sys.modules if name.partition(".")[0] in package_names]:
        del sys.modules[name]


@pytest.fixture
def run_script(process_group, tmp_path):
    def run_script(script):
        options = {
            "cwd": tmp_path,
            "env": process_group.build_environment(),
            "capture_output": True,
            "text": True,
        }
        process = subprocess.run([sys.executable, script], check=False, **options)
        assert process.returncode == 0, process.stderr
        return process.stderr

    return run_script


def run_declared_jobs():
    return {entry.key.removeprefix("DEFAULT."): entry.job.job_class() for entry in list_decorated_entries()}


def make_function(region):
    def sync():
        return region

    return sync


def make_class(region):
    class Sync(Job):
        def execute(self, context):
            return region

    return Sync


@pytest.mark.parametrize(
    "text",
    [
        DECORATOR_WITHOUT_WRAPS
        + "@scheduled(YEARLY, name='a')\n@timed\ndef a(): ...\n"
        + "@scheduled(YEARLY, name='b')\n@timed\ndef b(): ...",
        DECORATOR_WITHOUT_WRAPS
        + "@scheduled(YEARLY)\n@timed\ndef a(): ...\n@scheduled(YEARLY)\n@timed\ndef b(): ...",
        "for r in 'ab':\n    @scheduled(YEARLY, name=r)\n    def sync(r=r): ...",
        "@scheduled(YEARLY)\ndef copy(): ...\n@scheduled(YEARLY)\ndef copy(): ...",
        "@scheduled(YEARLY)\nclass Copy(Job):\n    def execute(self, context): ...\n" * 2,
        "@job_name('x')\n@scheduled(YEARLY)\ndef a(): ...\n@job_name('x')\n@scheduled(YEARLY)\ndef b(): ...",
    ],
    ids=["wrappers", "unnamed wrappers", "loop", "def", "class", "job_name"],
)
def test_duplicate_name_in_module_is_rejected(write_module, text):
    with pytest.raises(JobLoadError, match=CONFLICT_MESSAGE):
        DeclaredSet.load(write_module("conflicting", text))


def test_shadowing_function_does_not_replace_declared_one(write_module):
    name = write_module("shadowed", "@scheduled(YEARLY)\ndef copy(): return 1\ndef copy(): return 2")
    assert JobHandlerRegistry(load_modules([name])).code_by_name["shadowed:copy"]() == 1


def test_foreign_wrapper_needs_wraps_or_explicit_name(write_module):
    write_module("timing", DECORATOR_WITHOUT_WRAPS)
    job = "@scheduled(YEARLY, name='mail')\n@timed\ndef mail(): return 7"
    name = write_module("named", f"from timing import timed\n@job_name('mail')\n{job}")
    assert JobHandlerRegistry(load_modules([name])).code_by_name["mail"]() == 7
    with pytest.raises(InvalidValueError, match=r"timing:timed.<locals>.wrapper.*functools.wraps"):
        DeclaredSet.load(write_module("bare", f"from timing import timed\n{job}"))


@pytest.mark.parametrize("factory", [make_function, make_class])
def test_factory_name_is_reserved_while_in_use(scheduler, factory):
    first = JobDetail(factory("eu"), "eu", durable=True)
    with pytest.raises(InvalidValueError, match=CONFLICT_MESSAGE):
        JobDetail(factory("us"))
    scheduler.add_job(first)
    del first
    with pytest.raises(InvalidValueError, match=CONFLICT_MESSAGE):
        JobDetail(factory("us"))
    scheduler.add_job(JobDetail(factory("eu"), "equivalent", durable=True))
    scheduler.add_job(JobDetail(job_name(f"us-{factory.__name__}")(factory("us")), "us", durable=True))
    scheduler.start()
    assert [scheduler.trigger_job(key).result(30) for key in ("eu", "equivalent", "us")] == ["eu", "eu", "us"]

    scheduler.delete_jobs(["eu", "equivalent"])
    scheduler.add_job(JobDetail(factory("asia"), "asia", durable=True))
    assert scheduler.trigger_job("asia").result(30) == "asia"


def test_local_code_is_released_at_shutdown(server, namespace):
    jobs = []
    for region in ("eu", "us"):

        @scheduled(name=region)
        def local(region=region):
            return region

        with Scheduler(server.url, namespace + region) as scheduler:
            jobs.append(JobDetail(make_class(region), "job", durable=True))
            scheduler.add_job(jobs[-1])
            scheduler.start()
            assert list_job_names(scheduler) == sorted([region, "job"])
            assert [scheduler.trigger_job(key).result(30) for key in ("job", region)] == [region, region]


def test_repeated_declaration_replaces_job():
    for region in ("eu", "us"):
        scheduled(CronTrigger("@yearly"))(make_function(region))
    assert run_declared_jobs() == {"sync": "us"}


def test_reload_replaces_code_in_use(write_module, scheduler):
    text = (
        "@scheduled(YEARLY, name='v{0}')\ndef f(): return {0}\n"
        "@job_name('g')\n@scheduled(YEARLY)\ndef g(): return {0}"
    )
    loaded = importlib.import_module(write_module("reloaded", text.format(1)))
    scheduler.add_job(job := JobDetail(loaded.f, "job", durable=True))
    write_module("reloaded", text.format(2))
    importlib.reload(loaded)
    assert run_declared_jobs() == {"v2": 2, "g": 2} and job.job_class() == 2


def test_repeated_notebook_cell_replaces_code_in_use(scheduler):
    notebook = {"__name__": "__main__"}
    for value in (1, 2):
        exec(
            f"{IMPORTS}@scheduled(YEARLY)\ndef cell(): return {value}\njob = JobDetail(cell, durable=True)",
            notebook,
        )
        scheduler.add_job(notebook["job"])
    assert run_declared_jobs() == {"cell": 2}


def test_class_without_execute_is_rejected():
    class Typo(Job):
        def exectue(self, context): ...

    for register in (JobDetail, scheduled()):
        with pytest.raises(InvalidValueError, match=r"Typo defines no execute.*'exectue'"):
            register(Typo)


def test_script_in_package_has_importable_name(write_module, run_script, process_group, scheduler, tmp_path):
    write_module("shop.__init__", "")
    main = "if __name__ == '__main__':\n    with Scheduler() as s: s.start(False)\n"
    write_module("shop.jobs", f"@scheduled(YEARLY)\ndef report(): return 7\n{main}")
    run_script("shop/jobs.py")
    assert scheduler.get_job_detail("report").class_name == "shop.jobs:report"
    for source, directory in [("shop/jobs.py", tmp_path), ("jobs", tmp_path / "shop")]:
        worker = process_group.start_worker(modules=[source], cwd=directory)
        assert scheduler.trigger_job("report").result(30) == 7
        worker.stop()


@pytest.mark.parametrize("name", ["app", "shop.app"])
def test_imported_script_declares_jobs_once(write_module, run_script, scheduler, name):
    write_module("shop.__init__", "")
    main = "if __name__ == '__main__':\n    import app\n    with Scheduler() as s: s.start(False)\n"
    write_module(name, f"@scheduled(YEARLY)\ndef report(): ...\n{main}")
    run_script(f"{name.replace('.', '/')}.py")
    assert list_job_names(scheduler) == ["report"]


def test_removing_last_decorator_prunes_or_warns(write_module, run_script, scheduler):
    def start_app(text, options=""):
        write_module("app", f"{text}\nwith Scheduler() as s: s.start(False, {options})")
        return run_script("app.py")

    start_app("@scheduled(YEARLY)\ndef report(): ...")
    assert "'DEFAULT.report', came from a module named app" in start_app("def other(): ...")
    assert list_job_names(scheduler) == ["report"]
    assert start_app("def report(): ...") == "" and list_job_names(scheduler) == []
    start_app("@scheduled(YEARLY)\ndef report(): ...")
    assert list_job_names(scheduler) == ["report"]
    assert start_app("", "set_name='default'") == "" and list_job_names(scheduler) == []


def test_package_loads_namespace_subpackages(write_module, tmp_path):
    write_module("pack.__init__", "")
    write_module("pack.sub.deep.more", "@scheduled(YEARLY)\ndef more(): return 1")
    for skipped in ("pack.tests.test_it", "pack.env.lib.six", "pack.my-scripts.wipe"):
        write_module(skipped, "raise SystemExit")
    (tmp_path / "pack/env/pyvenv.cfg").touch()
    (tmp_path / "pack/sub/loop").symlink_to(tmp_path / "pack/sub")
    DeclaredSet.load("pack")
    assert run_declared_jobs() == {"more": 1}


def test_standard_library_module_is_rejected(write_module):
    with pytest.raises(JobLoadError, match="standard library"):
        load_modules(["calendar"])
    with pytest.raises(JobLoadError, match=r"calendar.py: the module 'calendar' already exists"):
        load_modules([write_module("calendar", "")])
    write_module("json.__init__", "")
    with pytest.raises(JobLoadError, match="the module 'json' already exists"):
        load_modules([write_module("json.jobs", "")])


def test_class_definition_does_no_io_or_garbage_collection(scheduler, monkeypatch):
    job = JobDetail(make_class("eu"), "eu", durable=True)
    scheduler.add_job(job)
    calls = []
    monkeypatch.setattr(gc, "collect", lambda: calls.append("gc"))
    monkeypatch.setattr(stored_code, "read_class_names", lambda *args: calls.append("redis") or [])

    make_class("us")
    assert job.job_class().execute(None) == "eu"
    del job
    make_class("asia")
    assert calls == []
    JobDetail(make_class("asia"))
    assert calls == ["redis"]


def yield_rows():
    yield 1


async def yield_rows_async():
    yield 1


class YieldRows(Job):
    def execute(self, context):
        yield 1


@pytest.mark.parametrize("code", [yield_rows, yield_rows_async, YieldRows])
def test_generator_function_is_rejected(code):
    with pytest.raises(InvalidValueError, match="generator function, so calling it would not run its body"):
        JobDetail(code)


def test_enqueued_task_releases_its_name_when_unreferenced(scheduler):
    def create_task(region):
        @task(name="sync")
        def sync_region():
            return region

        return sync_region

    for region in ("eu", "us"):
        scheduler.enqueue(create_task(region).bind())
