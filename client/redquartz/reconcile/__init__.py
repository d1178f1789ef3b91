"""Turns job definitions into store writes, for the API and for declared sets alike.

Planning does no I/O. `match_triggers` assigns the trigger keys, `compute_position` finds each trigger's
next fire time, and `build_plan` assembles one compare-and-set write per job. A `ReconcilePolicy` holds
the rules in which the API and declared sets differ.

The objects that exist once per job are msgspec structs with `gc=False`. They are much cheaper to create than
dataclasses, and the garbage collector does not traverse them, so none may be part of a reference cycle.
"""
