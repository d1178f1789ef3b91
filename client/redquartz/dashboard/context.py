"""The state of a dashboard application, and the context of one request to it."""

from collections.abc import Collection
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from redquartz.audit import record_change
from redquartz.dashboard.auth import Access, is_https
from redquartz.dashboard.filters import FILTERS
from redquartz.dashboard.forecast_cache import ForecastCache
from redquartz.dashboard.messages import split_message
from redquartz.inspection import Inspector
from redquartz.scheduler import Scheduler
from redquartz_common import VERSION
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey
from redquartz_common.timing import parse_timezone, to_ms

API_PREFIX = "/api/v1"
EDITS_DISABLED_MESSAGE = (
    "Editing is off, because an edit can run any job class. "
    "Start the dashboard with `--allow-edits`, or pass `allow_edits=True`."
)
NO_VERSION = "none"
"""The expected version of a definition that must not exist yet."""
ANY_VERSION = "*"
"""The expected version of a definition that must exist."""
_NOTICE_COOKIE = "redquartz_notice"
_NOTICE_COOKIE_LIFETIME_S = 30
_MAX_NOTICE_LENGTH = 300
_MAX_INTEGER_DIGITS = 9


@cache
def _load_templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(FILTERS)
    # Compiling them at start keeps that time out of the first request.
    for name in templates.list_templates():
        templates.get_template(name)
    return templates


class DashboardState:
    def __init__(self, scheduler: Scheduler, page_paths: Collection[str], allow_edits: bool) -> None:
        self.scheduler = scheduler
        self.page_paths = page_paths
        self.allow_edits = allow_edits
        self.forecasts = ForecastCache(scheduler)
        self.templates = _load_templates()


class RequestContext:
    def __init__(self, state: DashboardState, request: Request) -> None:
        self.state, self.request = state, request
        self.scheduler, self.inspector = state.scheduler, Inspector(state.scheduler)
        self.access = Access.NONE
        self.has_session = False
        self.body = b""
        self.form = QueryParams()
        root_path: str = request.scope.get("root_path", "").rstrip("/")
        self.prefix = quote(root_path)
        self.path: str = request.scope["path"].removeprefix(root_path) or "/"

    @property
    def is_api_request(self) -> bool:
        return f"{self.path}/".startswith(f"{API_PREFIX}/")

    @property
    def expects_json(self) -> bool:
        return self.is_api_request or self.request.headers.get("accept") == "application/json"

    @property
    def can_read(self) -> bool:
        return self.access is not Access.NONE

    @property
    def can_act(self) -> bool:
        return self.access is Access.FULL

    @property
    def can_edit(self) -> bool:
        return self.can_act and self.state.allow_edits

    @property
    def cookie_path(self) -> str:
        return self.prefix or "/"

    @property
    def client_address(self) -> str:
        return self.request.client.host if self.request.client else "an unknown address"

    @property
    def return_path(self) -> str:
        """The page named by the parameter `back`, else the requested page. It is never another site."""
        current_path = f"{self.path}?{self.request.scope['query_string'].decode('latin-1')}"
        path, _, query = (self.get_text("back") or current_path).partition("?")
        if path not in self.state.page_paths:
            return "/"
        return f"{path}?{urlencode(parse_qsl(query))}".removesuffix("?")

    async def read_body(self, max_bytes: int) -> None:
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise HTTPException(413, f"The request body is larger than the limit of {max_bytes:,} bytes.")
        self.body = bytes(body)
        if not self.is_api_request:
            self.form = QueryParams(self.body.decode(errors="replace"))

    def require_edits(self) -> None:
        if not self.can_act:
            raise HTTPException(403, "This dashboard is read-only.")
        if not self.can_edit:
            raise HTTPException(403, EDITS_DISABLED_MESSAGE)

    def get_text(self, name: str) -> str:
        """Return a form field, else a query parameter, else an empty string."""
        return self.form.get(name, self.request.query_params.get(name, ""))

    def get_texts(self, name: str) -> list[str]:
        return self.form.getlist(name) or self.request.query_params.getlist(name)

    def get_job_key(self, name: str) -> str:
        return str(JobKey.of(self.get_text(name)))

    def get_integer(self, name: str, default: int = 0) -> int:
        text = self.get_text(name) or str(default)
        if not (text.isascii() and text.isdecimal() and len(text) <= _MAX_INTEGER_DIGITS):
            raise InvalidValueError(f"{name} must be a whole number, not {text[:40]!r}.")
        return int(text)

    def get_choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        text = self.get_text(name)
        if text and text not in choices:
            raise InvalidValueError(f"{name} must be one of {', '.join(choices)}, not {text[:40]!r}.")
        return text or default

    def get_time(self, name: str) -> datetime | None:
        """Parse an ISO 8601 time. One without an offset is in the zone that the parameter `tz` names."""
        if not (text := self.get_text(name)):
            return None
        timezone = parse_timezone(self.get_text("tz")) if self.get_text("tz") else None
        try:
            instant = datetime.fromisoformat(text)
            instant = instant if instant.tzinfo else instant.replace(tzinfo=timezone)
            to_ms(instant)
        except (ValueError, OverflowError):
            raise InvalidValueError(
                f"{name} is {text[:40]!r}, which is not a time with an offset, such as 2030-01-31T02:00Z."
            ) from None
        return instant

    def get_expected_version(self) -> str | None:
        """Return the version that the form field `version` or a conditional header requires, if any."""
        headers = self.request.headers
        if headers.get("if-none-match") == "*":
            return NO_VERSION
        # A compressing proxy marks the ETag as weak.
        return self.form.get("version") or headers.get("if-match", "").removeprefix("W/").strip('"') or None

    def build_url(self, path: str, /, **query: object) -> str:
        """Build the URL of a page. Keys are query parameters, where slashes and dots have no meaning."""
        parameters = {name: str(value) for name, value in query.items() if value}
        return f"{self.prefix}{path}?{urlencode(parameters)}".removesuffix("?")

    def build_current_url(self, **changes: object) -> str:
        """Build the URL of the requested page with some parameters replaced."""
        return self.build_url(self.path, **{**self.request.query_params, **changes})

    def record_change(self, action: str, target: str, detail: str = "") -> None:
        """Add a change to the audit log, naming the user if the host application authenticated one."""
        user = self.request.scope.get("user")
        user_name = getattr(user, "display_name", None) or getattr(user, "username", None)
        record_change(
            self.scheduler,
            action=action,
            target=target,
            detail=detail,
            source="api" if self.is_api_request else "dashboard",
            actor=f"{user_name} ({self.client_address})" if user_name else self.client_address,
        )

    def build_redirect(self, url: str | None = None, notice: str = "") -> Response:
        """Redirect to `url` or to `return_path`. The next page shows `notice` once."""
        response = RedirectResponse(url or self.prefix + self.return_path, 303)
        if notice:
            response.set_cookie(
                _NOTICE_COOKIE,
                quote(notice[:_MAX_NOTICE_LENGTH], safe=""),
                max_age=_NOTICE_COOKIE_LIFETIME_S,
                path=self.cookie_path,
                secure=is_https(self.request),
                httponly=True,
            )
        return response

    def render_page(self, template_name: str, status_code: int = 200, **values: Any) -> Response:
        # An error page must render without Redis, so it has no relative times and no links to jobs.
        reads_redis = status_code == 200 and self.can_read
        is_job_key = cache(lambda text: reads_redis and self.inspector.keys.has_key("job", text))
        notice = unquote(self.request.cookies.get(_NOTICE_COOKIE, "")) if self.can_read else ""
        html = self.state.templates.get_template(f"{template_name}.html").render(
            context=self,
            url=self.build_url,
            status_code=status_code,
            namespace=self.scheduler.namespace if self.can_read else "",
            version=VERSION,
            edits_disabled_message=EDITS_DISABLED_MESSAGE,
            now=self.inspector.get_time() if reads_redis else None,
            split_message=partial(split_message, is_job_key=is_job_key),
            notice=notice,
            **values,
        )
        response = HTMLResponse(html, status_code)
        if notice:
            response.delete_cookie(_NOTICE_COOKIE, self.cookie_path)
        return response
