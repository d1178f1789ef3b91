"""The transactional outbox: writes to Redis that take effect if and only if a database transaction commits.

Only `django_table` and `sqlalchemy_table` depend on a database library. Each inserts the rows and
implements `OutboxTable`. The public functions are in `redquartz.integrations`.
"""
