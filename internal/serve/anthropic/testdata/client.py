"""Drives the Messages API with the official anthropic package.

Arguments: URL, key, and the JSON fields under which the model reasons and then asks for the tides of Cork and Brest.
"""

import json
import sys
from typing import Any, Literal

import anthropic
import pydantic

url, key, script = sys.argv[1:]
client: Any = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)
question: list[Any] = [{"role": "user", "content": "Tides?"}]


class Tide(pydantic.BaseModel):
    port: Literal["Cork", "Brest"]


asking: dict[str, Any] = {
    "model": "tiny",
    "tools": [{"name": "tide", "input_schema": Tide.model_json_schema()}],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
}
scripted = {**asking, "max_tokens": 2000, "extra_body": json.loads(script)}


def typed(answer: Any) -> Any:
    """The package builds its objects without checking them against its own types."""
    return type(answer).model_validate(answer.to_dict())


def summary(message: Any) -> list[Any]:
    parts = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [message.stop_reason, *(getattr(block, parts[block.type]) for block in message.content)]


whole = typed(client.messages.create(**scripted, messages=question))
assert summary(whole) == ["tool_use", "Two ports.", "Wait.", {"port": "Cork"}, {"port": "Brest"}], whole
for event in client.messages.create(**scripted, messages=question, stream=True):
    typed(event)
with client.messages.stream(**scripted, messages=question) as stream:
    streamed = stream.get_final_message()
assert summary(streamed) == summary(whole) and streamed.content[0].signature == whole.content[0].signature, streamed
assert streamed.usage.cache_read_input_tokens > 0, streamed
assert streamed.usage.input_tokens + streamed.usage.cache_read_input_tokens == whole.usage.input_tokens, streamed

results = [{"type": "tool_result", "tool_use_id": block.id, "content": "4.2 m"} for block in streamed.content[2:]]
history = [*question, {"role": "assistant", "content": streamed.content}, {"role": "user", "content": results}]
usage = client.messages.create(**asking, messages=history, max_tokens=1).usage
counted = client.messages.count_tokens(**asking, messages=history).input_tokens
assert counted == usage.input_tokens + usage.cache_read_input_tokens > whole.usage.input_tokens, (counted, usage)

parsed = client.messages.parse(
    model="tiny", messages=question, max_tokens=200, output_format=Tide, extra_body={"seed": 1}
)
assert isinstance(parsed.parsed_output, Tide), parsed
beta = client.beta.messages.create(**scripted, messages=question, betas=["interleaved-thinking-2025-05-14"])
assert summary(beta) == summary(whole), beta
assert [model.id for model in client.models.list()] == ["tiny"]

refusals: list[Any] = [
    (anthropic.AuthenticationError, client.with_options(api_key="wrong"), {}),
    (anthropic.NotFoundError, client, {"model": "other"}),
    (anthropic.BadRequestError, client, {"stop_sequences": [""]}),
]
for refusal, caller, fields in refusals:
    try:
        caller.messages.create(**scripted | fields, messages=question)
    except refusal as error:
        assert anthropic.types.ErrorResponse.model_validate(error.body) and error.request_id, error
    else:
        raise AssertionError(f"no {refusal}")
