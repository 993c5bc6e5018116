"""Drives tool calls, schemas and responses with the official openai package.

Arguments: URL, and the JSON fields under which the model reasons and then asks for the tides of Cork and Brest.
Without those fields the model writes at random.
"""

import inspect
import json
import sys
from typing import Any, Literal

import openai
import pydantic

client: Any = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="none", max_retries=0)
scripted: dict[str, Any] = {"model": "tiny", "extra_body": json.loads(sys.argv[2])}
question: list[Any] = [{"role": "user", "content": "Tides?"}]


class Tide(pydantic.BaseModel):
    """The height of the tide."""

    port: Literal["Cork", "Brest"]


class Forecast(pydantic.BaseModel):
    tides: list[Tide] = pydantic.Field(min_length=1, max_length=3)
    rising: bool | None
    note: str = pydantic.Field(max_length=12)


def typed(answer: Any) -> Any:
    """The package builds its objects without checking them against its own types."""
    return type(answer).model_validate(answer.to_dict())


def at_random(seed: int) -> dict[str, Any]:
    extras = {"seed": seed, "chat_template_kwargs": {"enable_thinking": False}}
    return {"model": "tiny", "temperature": 1, "extra_body": extras}


both = [Tide(port="Cork"), Tide(port="Brest")]
strict = [openai.pydantic_function_tool(Tide, name="tide")]
loose = [{"type": "function", "function": {"name": "tide", "parameters": Tide.model_json_schema()}}]

# Chat.
for seed in range(4):
    parsed = client.chat.completions.parse(**at_random(seed), messages=question, response_format=Forecast)
    assert isinstance(parsed.choices[0].message.parsed, Forecast), parsed
    named = {"type": "function", "function": {"name": "tide"}}
    parsed = client.chat.completions.parse(**at_random(seed), messages=question, tools=strict, tool_choice=named)
    (call,) = parsed.choices[0].message.tool_calls
    assert call.function.parsed_arguments in both, parsed

whole = typed(client.chat.completions.create(**scripted, messages=question, tools=loose)).choices[0]
assert (whole.finish_reason, whole.message.reasoning_content) == ("tool_calls", "Two ports."), whole
assert [Tide.model_validate_json(call.function.arguments) for call in whole.message.tool_calls] == both
for chunk in client.chat.completions.create(**scripted, messages=question, tools=loose, stream=True):
    typed(chunk)

with client.chat.completions.stream(**scripted, messages=question, tools=strict) as stream:
    done = [(e.index, e.parsed_arguments) for e in stream if e.type == "tool_calls.function.arguments.done"]
    message = stream.get_final_completion().choices[0].message
assert done == list(enumerate(both)), done
assert len({call.id for call in message.tool_calls}) == 2, message

results = [{"role": "tool", "tool_call_id": call.id, "content": "4.2 m"} for call in message.tool_calls]
history = [*question, message, *results]
replayed = client.chat.completions.create(model="tiny", messages=history, tools=strict, max_tokens=1)

# Responses.
for seed in range(4):
    parsed = client.responses.parse(**at_random(seed), input="Tides?", text_format=Forecast)
    assert isinstance(parsed.output_parsed, Forecast), parsed

flat = [{"type": "function", **strict[0]["function"]}]
response = typed(client.responses.create(**scripted, input="Tides?", tools=flat))
assert [item.type for item in response.output] == ["reasoning", "message", "function_call", "function_call"], response
assert response.output_text == "Wait."
for event in client.responses.create(**scripted, input="Tides?", tools=flat, stream=True):
    typed(event)

with client.responses.stream(**scripted, input="Tides?", tools=strict) as stream:
    snapshots = {e.output_index: e.snapshot for e in stream if e.type == "response.function_call_arguments.delta"}
    response = stream.get_final_response()
assert [Tide.model_validate_json(text) for text in snapshots.values()] == both, snapshots
calls = response.output[2:]
assert [call.parsed_arguments for call in calls] == both, response

results = [{"type": "function_call_output", "call_id": call.call_id, "output": "4.2 m"} for call in calls]
history = [*question, *response.output, *results]
response = typed(client.responses.create(model="tiny", input=history, tools=flat, max_output_tokens=1))
assert response.usage.input_tokens == replayed.usage.prompt_tokens, (response.usage, replayed.usage)

# Stored responses.
earlier = client.responses.create(**scripted, input="Tides?", tools=flat)
assert typed(client.responses.retrieve(earlier.id)).output == typed(earlier).output
results = [{**result, "call_id": call.call_id} for result, call in zip(results, earlier.output[2:], strict=True)]
history = [*question, *earlier.output, *results]
asking = {"model": "tiny", "tools": flat, "max_output_tokens": 1}
continued = client.responses.create(**asking, input=results, previous_response_id=earlier.id)
assert continued.usage.input_tokens == client.responses.create(**asking, input=history).usage.input_tokens
client.responses.delete(earlier.id)
try:
    client.responses.retrieve(earlier.id)
except openai.NotFoundError:
    pass
else:
    raise AssertionError("the response was not deleted")

# A custom tool in a namespace.
hour = {"type": "custom", "name": "hour", "format": {"type": "grammar", "syntax": "regex", "definition": "1[0-2]"}}
clock = [{"type": "namespace", "name": "clock", "description": "", "tools": [hour]}]
forced = {"input": "When?", "tools": clock, "tool_choice": {"type": "custom", "name": "hour"}}
events = [typed(event) for event in client.responses.create(**at_random(0), **forced, stream=True)]
(call,) = events[-1].response.output
assert (call.type, call.namespace, call.name) == ("custom_tool_call", "clock", "hour") and 10 <= int(call.input) <= 12

# Every parameter that the package knows is read, or else named as having no effect.
transport = {"extra_headers", "extra_query", "extra_body", "timeout"}
for name in inspect.signature(client.responses.create).parameters.keys() - transport:
    try:
        fields = {"model": "tiny", "input": "a", "max_output_tokens": 1, "extra_body": {name: [[[0.5]]]}}
        headers = client.responses.with_raw_response.create(**fields).headers
    except openai.BadRequestError as error:
        assert error.code != "unknown_parameter" and (error.param or "").startswith(name), error
    else:
        assert headers.get("X-Ignored-Fields") == name, f"{name} was silently ignored"
