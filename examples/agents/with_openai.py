"""An agent on OpenAI's SDK, through chat completions."""

from typing import Any

import openai
from tides import KEY, MAX_TOKENS, MAX_TURNS, MODEL, QUESTION, TOOLS, URL, Answer, report, schema_of

client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
tools: list[Any] = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": schema_of(tool), "strict": True},
    }
    for name, tool in TOOLS.items()
]
messages: list[Any] = [{"role": "user", "content": QUESTION}]
for _ in range(MAX_TURNS):
    with client.chat.completions.stream(
        model=MODEL, messages=messages, tools=tools, response_format=Answer, temperature=0, max_tokens=MAX_TOKENS
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        arguments: Any = call.function.parsed_arguments
        messages.append({"role": "tool", "tool_call_id": call.id, "content": TOOLS[call.function.name](**arguments)})
report(message.parsed)
