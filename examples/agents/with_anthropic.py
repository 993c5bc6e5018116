"""An agent on Anthropic's SDK."""

from typing import Any

import anthropic
from tides import KEY, MAX_TOKENS, MAX_TURNS, MODEL, QUESTION, TOOLS, URL, Answer, report, schema_of

client = anthropic.Anthropic(base_url=URL, api_key=KEY)
tools: list[Any] = [
    {"name": name, "description": tool.__doc__, "input_schema": schema_of(tool)} for name, tool in TOOLS.items()
]
messages: list[Any] = [{"role": "user", "content": QUESTION}]
for _ in range(MAX_TURNS):
    with client.messages.stream(
        model=MODEL,
        messages=messages,
        tools=tools,
        output_format=Answer,
        max_tokens=MAX_TOKENS,
        extra_body={"temperature": 0},
    ) as stream:
        message = stream.get_final_message()
    if message.stop_reason != "tool_use":
        break
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": TOOLS[block.name](**block.input)}
        for block in message.content
        if block.type == "tool_use"
    ]
    messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
report(message.parsed_output)
