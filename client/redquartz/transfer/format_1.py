"""Converts the lines of an export of format 1 to the current format, with the store's migration rules."""

from collections.abc import Iterator
from typing import Any

import msgspec

from redquartz.transfer.values import fields_from_json, fields_to_json
from redquartz_common.iterables import convert_pairs_to_dict
from redquartz_common.model.runs import FAILURE_OUTCOMES
from redquartz_common.store.migration.format_1 import RunInfo, convert_dead_entry, convert_run
from redquartz_common.store.schema.run_record import NO_VALUE, OPTIONAL_FIELDS, encode_headers

_Line = dict[str, Any]


def _upgrade_run(item: _Line) -> _Line:
    # The identity and the times are copied from `item`, so only placeholders are converted.
    info = RunInfo(
        generation_id=NO_VALUE,
        flags=item["flags"].encode(),
        due=b"0",
        attempt=b"%d" % item["attempt"],
        crashes=b"%d" % item["crashes"],
        previous=NO_VALUE,
        next=NO_VALUE,
        run_id_suffix=item["tag"].encode(),
    )
    run = convert_run(b"", b"", b"0", info, None)
    run.headers = encode_headers(item["headers"])
    fields = fields_to_json(convert_pairs_to_dict(run.to_fields()))
    return item | {
        "origin": run.origin,
        "is_running": item["state"] == "running",
        "is_waiting_for_workflow": False,
        "release_at": item["retry_at"],
        "fields": {name: value for name, value in fields.items() if name in OPTIONAL_FIELDS},
    }


def upgrade_line(text: bytes) -> Iterator[bytes]:
    """Yield the lines that replace `text`. A failed result also becomes an entry of the failures stream."""
    line = msgspec.json.decode(text, type=_Line)
    if line.get("runs"):
        line["runs"] = list(map(_upgrade_run, line["runs"]))
    elif line["type"] == "dead":
        line["fields"] = fields_to_json(convert_dead_entry(fields_from_json(line["fields"])))
    elif line["type"] == "result" and line["fields"]["outcome"] in FAILURE_OUTCOMES:
        yield msgspec.json.encode(line | {"type": "failure"})
    yield msgspec.json.encode(line)
