"""Finds the stored set that a declaration is a version of.

An explicit name decides it. Without one, two applications in one namespace must not prune each other's
jobs, and a process that imported only part of an application must not prune the other part.
"""

import logging
import sys
from collections import Counter
from collections.abc import Mapping
from itertools import chain, count
from typing import NamedTuple

from redquartz.client import Store
from redquartz.declared.declaration import Declaration
from redquartz.declared.job_code import find_loaded_code
from redquartz.stored_code import read_class_names
from redquartz_common.model.module_names import list_module_names
from redquartz_common.store.declared_sets import DeclaredSetStore
from redquartz_common.store.schema.manifest import JobManifest, SetRecord

log = logging.getLogger("redquartz.declared")

DEFAULT_SET_NAME = "default"


class ResolvedSet(NamedTuple):
    name: str
    unloaded_sources: frozenset[str] = frozenset()
    """Sources of the stored set that this process has not loaded. Their jobs are not pruned."""
    warning: str = ""


def _list_loaded_sources() -> set[str]:
    return {*sys.modules.copy(), *list_module_names("__main__")}


def _select_unnamed_sets(records: Mapping[str, SetRecord]) -> dict[str, SetRecord]:
    return {
        name: record for name, record in records.items() if name == DEFAULT_SET_NAME or not record.is_named
    }


def _find_related_set(
    declaration: Declaration, set_store: DeclaredSetStore, candidates: Mapping[str, SetRecord]
) -> str | None:
    """Return the set with the most jobs in common, or else one with a common source and package."""
    if not candidates:
        return None
    for name, _ in Counter(set_store.find_owners(declaration.entries).values()).most_common():
        if name in candidates:
            return name
    packages = declaration.packages
    for name, record in candidates.items():
        is_other_code = packages and record.packages and packages.isdisjoint(record.packages)
        if not (declaration.sources.isdisjoint(record.sources) or is_other_code):
            return name
    return None


def _resolve_new_set(declaration: Declaration, records: Mapping[str, SetRecord]) -> ResolvedSet:
    names = chain([DEFAULT_SET_NAME], (f"{DEFAULT_SET_NAME}-{number}" for number in count(2)))
    name = next(name for name in names if name not in records)
    if name == DEFAULT_SET_NAME or not declaration.entries:
        return ResolvedSet(name)
    return ResolvedSet(
        name,
        warning=f"These schedules have nothing in common with the set {DEFAULT_SET_NAME!r} (from "
        f"{', '.join(records[DEFAULT_SET_NAME].sources[:3])}), so they form the separate set {name!r}. "
        f"If they replace it, prune it: apply a file that contains only [jobs], with "
        f"--set {DEFAULT_SET_NAME}.",
    )


def resolve_set(declaration: Declaration, set_store: DeclaredSetStore) -> ResolvedSet:
    """Return the set that `declaration` replaces, or a new one."""
    if declaration.name is not None:
        return ResolvedSet(declaration.name)
    records = set_store.read_records()
    name = _find_related_set(declaration, set_store, _select_unnamed_sets(records))
    if name is None:
        return _resolve_new_set(declaration, records)
    stored_sources = set(records[name].sources)
    may_be_partial = declaration.is_implicit or not declaration.entries
    if not may_be_partial or stored_sources.isdisjoint(declaration.sources):
        return ResolvedSet(name)
    return ResolvedSet(name, frozenset(stored_sources - declaration.sources - _list_loaded_sources()))


def find_removed_set(store: Store, set_name: str | None) -> Declaration | None:
    """Return an empty declaration for the set that this process's modules declared earlier, if any.

    Many programs are called `app` or `main`, so a matching module name is not enough: the set must be
    named, or the code of its jobs must still be defined in this process.
    """
    set_store = DeclaredSetStore(store.session)
    records = set_store.read_records()
    for name in _select_unnamed_sets(records) if set_name is None else records.keys() & {set_name}:
        stored_sources = set(records[name].sources)
        loaded_sources = stored_sources & _list_loaded_sources()
        manifests = set_store.read_manifests(name) if loaded_sources else {}
        job_sources = {key: JobManifest.parse(manifest).source for key, manifest in manifests.items()}
        job_keys = sorted(key for key, source in job_sources.items() if source in loaded_sources)
        code_names = set(read_class_names(store.catalog, job_keys))
        if not code_names:
            continue
        if all(map(find_loaded_code, code_names)) if set_name is None else loaded_sources == stored_sources:
            return Declaration((), {}, loaded_sources, set_name, is_implicit=True)
        log.warning(
            "This process declares no schedules, but %d job(s) of the set %r, such as %r, came from a module "
            "named %s. They stay active, because they may belong to another program. To prune the set, use "
            "`redquartz apply SOURCE... --set %s` with all of its sources.",
            len(job_keys),
            name,
            job_keys[0],
            job_sources[job_keys[0]],
            name,
            extra={"event": "set_warning"},
        )
    return None
