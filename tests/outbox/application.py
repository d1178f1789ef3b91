"""A program that uses one form of the outbox: `python -m tests.outbox.application PLAN_AS_JSON`.

The plan has `form`, `port` and `database`, and optionally:

    transactions  a list of {"steps": [[operation, argument], ...], "end": "commit" | "rollback" | "kill"};
                  the argument of the operation "savepoint" is a nested transaction
    kill_at       "after_commit" or "after_send", at which the process sends itself SIGKILL
    relay         "explicit" starts a relay, and "automatic" does not; both keep the process alive
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress

from redquartz import JobDetail, SimpleTrigger
from redquartz.outbox.relay import Relay
from tests.outbox.jobs import record_label
from tests.support.servers import HOST

READY_MESSAGE = "The transactions have ended."


class RollbackRequested(Exception):
    pass


def kill_process(*args):
    os.kill(os.getpid(), signal.SIGKILL)


def end_transaction(transaction):
    if transaction.get("end") == "rollback":
        raise RollbackRequested
    if transaction.get("end") == "kill":
        kill_process()


def apply_step(integration, session, operation, argument):
    session_arguments = [] if session is None else [session]
    if operation == "enqueue":
        record_label.using(transaction=session).enqueue_on_commit(argument)
    elif operation == "trigger":
        integration.trigger_on_commit(*session_arguments, argument, {"label": f"triggered {argument}"})
    elif operation == "delete":
        integration.delete_on_commit(*session_arguments, argument)
    else:
        job = JobDetail(record_label, argument, job_data_map={"label": f"scheduled {argument}"})
        integration.schedule_on_commit(*session_arguments, job, SimpleTrigger())


def install_kill_point(plan, table_class):
    if plan.get("kill_at") == "after_commit":
        Relay.send_committed = kill_process
    elif plan.get("kill_at") == "after_send":
        table_class.delete_messages = kill_process


def run_django(plan):
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import transaction as transactions

    database = {"HOST": HOST, "PORT": plan["port"], "NAME": plan["database"], "USER": "postgres"}
    settings.configure(
        INSTALLED_APPS=["redquartz.integrations.django"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
    )
    django.setup()
    call_command("migrate", verbosity=0)
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)

    import redquartz.integrations.django as integration
    from redquartz.outbox.django_table import DjangoOutboxTable

    def run_transaction(transaction):
        with suppress(RollbackRequested), transactions.atomic():
            for operation, argument in transaction["steps"]:
                if operation == "savepoint":
                    run_transaction(argument)
                else:
                    apply_step(integration, None, operation, argument)
            end_transaction(transaction)

    install_kill_point(plan, DjangoOutboxTable)
    for transaction in plan.get("transactions", []):
        run_transaction(transaction)
    if plan.get("relay") == "explicit":
        integration.setup(integration.get_scheduler())
    print(READY_MESSAGE, flush=True)
    if "relay" in plan:
        signal.pause()


def run_sqlalchemy_steps(session, transaction):
    import redquartz.integrations.sqlalchemy as integration

    for operation, argument in transaction["steps"]:
        if operation == "savepoint":
            with suppress(RollbackRequested), session.begin_nested():
                run_sqlalchemy_steps(session, argument)
        else:
            apply_step(integration, session, operation, argument)
    session.flush()
    end_transaction(transaction)


def prepare_sqlalchemy(plan):
    """Create the table, and return the database URL."""
    import sqlalchemy as sa

    import redquartz.integrations.sqlalchemy as integration
    from redquartz.outbox.sqlalchemy_table import _EngineOutboxTable

    url = f"postgresql+psycopg://postgres@{HOST}:{plan['port']}/{plan['database']}"
    integration.add_outbox_table(sa.MetaData()).create(sa.create_engine(url), checkfirst=True)
    install_kill_point(plan, _EngineOutboxTable)
    return url


def run_sqlalchemy(plan):
    from sqlalchemy import create_engine, orm

    from redquartz.integrations.sqlalchemy import start_relay

    engine = create_engine(prepare_sqlalchemy(plan), pool_size=1, max_overflow=0)
    with orm.Session(engine) as session:
        for transaction in plan.get("transactions", []):
            with suppress(RollbackRequested), session.begin():
                run_sqlalchemy_steps(session, transaction)
    if plan.get("relay") == "explicit":
        start_relay(engine)
    print(READY_MESSAGE, flush=True)
    if "relay" in plan:
        signal.pause()


async def run_async_sqlalchemy(plan):
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    from redquartz.integrations.sqlalchemy import start_relay

    engine = create_async_engine(prepare_sqlalchemy(plan), pool_size=1, max_overflow=0)
    async with AsyncSession(engine) as session:
        for transaction in plan.get("transactions", []):
            with suppress(RollbackRequested):
                async with session.begin():
                    await session.run_sync(run_sqlalchemy_steps, transaction)
    if plan.get("relay") == "explicit":
        start_relay(engine)
    print(READY_MESSAGE, flush=True)
    if "relay" in plan:
        await asyncio.Event().wait()
    await engine.dispose()


FORMS = {
    "django": run_django,
    "sqlalchemy": run_sqlalchemy,
    "async_sqlalchemy": lambda plan: asyncio.run(run_async_sqlalchemy(plan)),
}

if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    FORMS[plan["form"]](plan)
