"""Validate, with Python's jsonschema, the documents that random walks wrote under the token masks of some schemas.

go test ./internal/text/grammar -run JSONSchemaBench -v -outputs /tmp/outputs.jsonl
python scripts/check_schema_outputs.py /tmp/outputs.jsonl  # needs jsonschema[format-nongpl] and regress
"""

import argparse
import functools
import json
import re
import sys
import types
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema
import referencing
import regress


@functools.cache
def compiled(pattern: str) -> Any:
    try:
        return regress.Regex(pattern, "u")
    except regress.RegressError:  # JavaScript takes needless escapes only without that flag
        return regress.Regex(pattern)


def multiple_of(validator: Any, divisor: float, number: Any, schema: Any) -> Iterator[Exception]:
    """Divide the decimals, as the standard asks. jsonschema divides floats, so it finds 0.07 no multiple of 0.01."""
    if validator.is_type(number, "number") and Fraction(getattr(number, "text", number)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{number} is not a multiple of {divisor}")


def read_nullable(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite OpenAPI's "nullable", which aloft reads and jsonschema does not, as the type "null"."""
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    return schema


class Float(float):
    """A float that keeps its spelling."""

    def __init__(self, text: str) -> None:
        self.text = text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outputs", type=Path)
    # The standard's patterns are JavaScript's, and jsonschema has no setting for that.
    javascript = types.SimpleNamespace(search=lambda pattern, text: compiled(pattern).find(text), compile=re.compile)
    jsonschema._keywords.re = jsonschema._utils.re = javascript

    checked = invalid = unreadable = 0
    for line in parser.parse_args().outputs.read_bytes().splitlines():
        entry = json.loads(line, object_hook=read_nullable)
        draft = jsonschema.validators.validator_for(entry["schema"], default=jsonschema.Draft202012Validator)
        draft = jsonschema.validators.extend(draft, {"multipleOf": multiple_of})
        # An empty registry keeps the validator from fetching a remote $ref.
        validator = draft(entry["schema"], format_checker=draft.FORMAT_CHECKER, registry=referencing.Registry())
        for document in entry["documents"] or []:
            try:
                error = jsonschema.exceptions.best_match(validator.iter_errors(json.loads(document, parse_float=Float)))
            except Exception as problem:
                unreadable += 1
                print(f"{entry['name']}: the validator failed: {problem!r:.200}")
                continue
            checked += 1
            if error:
                invalid += 1
                print(f"{entry['name']}: {error.json_path!a:.100}: {error.validator}: {error.message[-200:]!a}")
    print(f"{invalid} of {checked} documents are invalid, and the validator failed on {unreadable} more")
    sys.exit(1 if invalid or not checked else 0)


if __name__ == "__main__":
    main()
