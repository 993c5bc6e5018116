"""An agent on LiteLLM."""

import json
import os
from typing import Any

from tides import KEY, MAX_TOKENS, MAX_TURNS, MODEL, QUESTION, TOOLS, URL, Answer, report, schema_of

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # otherwise the import downloads a list of prices
import litellm  # noqa: E402

litellm.telemetry = False
litellm.suppress_debug_info = True  # about a model that is not in that list
tools = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": schema_of(tool)}}
    for name, tool in TOOLS.items()
]
messages: list[Any] = [{"role": "user", "content": QUESTION}]
for _ in range(MAX_TURNS):
    chunks = litellm.completion(
        api_base=f"{URL}/v1",
        api_key=KEY,
        model=f"openai/{MODEL}",
        messages=messages,
        tools=tools,
        response_format=Answer,
        temperature=0,
        max_tokens=MAX_TOKENS,
        stream=True,
        stream_options={"include_usage": True},
    )
    message = litellm.stream_chunk_builder(list(chunks)).choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        result = TOOLS[call.function.name](**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
report(None if message.tool_calls else Answer.model_validate_json(message.content))
