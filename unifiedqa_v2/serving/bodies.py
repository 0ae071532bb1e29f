"""A request's body as questions, and the description of both bodies for OpenAPI."""

import json
from typing import Any

import pydantic
from fastapi import HTTPException

from unifiedqa_v2.answering.answers import Answer
from unifiedqa_v2.datasets.user_files import examples_from_rows
from unifiedqa_v2.datasets.user_files.limits import OverLimit
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.datasets.user_files.values import JSON
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.serving import limits

# To ignore these would be to answer from something other than what was meant.
_NAMING_FILES = ("documents", "model")


class Row(pydantic.BaseModel):
    """A question. Any other layout that a file may have will do too."""

    question: str
    options: list[str] = []
    context: str | list[str] = ""
    title: str = ""
    format: Format | None = None
    id: str | int | None = None


def read_body(body: bytes, settings: FileSettings) -> tuple[list[Example], bool]:
    """The questions, and whether they came as a list."""
    try:
        rows = JSON.decode(body.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise HTTPException(400, f"the body is not valid JSON at {place}: {error.msg}") from None
    except RecursionError:
        raise HTTPException(400, "the body's JSON is nested too deeply") from None
    except ValueError as error:
        raise HTTPException(400, f"the body is not valid JSON in UTF-8: {error}") from None
    is_list = isinstance(rows, list)
    rows = rows if is_list else [rows]
    if len(rows) > limits.ROWS:
        raise HTTPException(413, f"the list is over the limit of {limits.ROWS:,} rows")
    for name in _NAMING_FILES:
        if any(isinstance(row, dict) and name in row for row in rows):
            raise HTTPException(422, f"a request cannot name {name}; the server's own are used")
    try:
        examples = [*examples_from_rows(rows, settings)]
    except UserError as error:
        raise HTTPException(413 if isinstance(error, OverLimit) else 422, str(error)) from None
    for number, example in enumerate(examples, 1):
        if len(example.options) > limits.OPTIONS:
            cause = f"question {number}: options is over the limit of {limits.OPTIONS} items"
            raise HTTPException(413, cause)
    return examples, is_list


def described() -> tuple[dict[str, Any], dict[str, Any]]:
    """The operation's bodies, and the schemas that they refer to."""
    schemas: dict[str, Any] = {}

    def content(kind: Any) -> dict[str, Any]:
        schema = pydantic.TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs"))
        return {"application/json": {"schema": schema}}

    causes = {
        400: "The body is not JSON",
        401: "The token is missing or wrong",
        403: "The call comes from another site's page",
        413: "The request is over a limit",
        422: "A field is wrong, and `detail` names it",
        503: "The model is not ready, or the queue is full",
    }
    answers = {"description": "In the order of the rows", "content": content(Answer | list[Answer])}
    return {
        "requestBody": {"required": True, "content": content(Row | list[Row])},
        "responses": {"200": answers} | {str(x): {"description": y} for x, y in causes.items()},
    }, schemas
