"""Finds the modules that define a Django project's jobs and tasks."""

import re
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from django.apps import AppConfig, apps
from django.conf import settings

from redquartz.django_settings import get_setting

_MODULE_NAMES = ("jobs", "tasks")
_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
_OWN_PACKAGE = "redquartz"
_TASK_BACKEND_PREFIX = "redquartz.integrations.django."


def _is_third_party(app: AppConfig) -> bool:
    """Return whether `app` comes from an installed distribution other than that of the settings module."""
    import_root = Path(app.path).parents[app.name.count(".")]
    if not any(import_root.glob("*.dist-info")) and import_root.name not in _INSTALL_DIRECTORIES:
        return False
    app_package, project_package = (
        name.partition(".")[0] for name in (app.name, settings.SETTINGS_MODULE or "")
    )
    distributions = metadata.packages_distributions()
    app_distributions = set(distributions.get(app_package, ()))
    return bool(app_distributions) and app_distributions.isdisjoint(distributions.get(project_package, ()))


def _uses_task_backend() -> bool:
    backends = getattr(settings, "TASKS", {}).values()
    return any(backend.get("BACKEND", "").startswith(_TASK_BACKEND_PREFIX) for backend in backends)


def _is_written_for_redquartz(spec: ModuleSpec) -> bool:
    """Return whether a third party's module imports Red Quartz or, with our backend, django.tasks."""
    packages = rf"{_OWN_PACKAGE}|django\.tasks" if _uses_task_backend() else _OWN_PACKAGE
    import_statement = re.compile(rf"^\s*(from|import)\s+({packages})\b".encode(), re.MULTILINE)
    paths = [
        path for directory in spec.submodule_search_locations or () for path in Path(directory).rglob("*.py")
    ]
    if not paths and spec.has_location and spec.origin:
        paths = [Path(spec.origin)]
    return any(import_statement.search(path.read_bytes()) for path in paths)


def list_job_modules() -> list[str]:
    """Return the JOBS setting, else the `jobs` and `tasks` modules of the installed apps.

    A third party's module is included only if it was written for Red Quartz. Other libraries use the same
    module names, and every public function of a loaded module becomes runnable.
    """
    configured = get_setting("JOBS")
    if configured is not None:
        return [configured] if isinstance(configured, str) else list(configured)
    return [
        spec.name
        for app in apps.get_app_configs()
        if hasattr(app.module, "__path__") and app.name != __package__
        for module_name in _MODULE_NAMES
        if (spec := find_spec(f"{app.name}.{module_name}"))
        and (not _is_third_party(app) or _is_written_for_redquartz(spec))
    ]
