"""Record how the openai-harmony package writes prompts and parses replies, for the tests of internal/text/reply.

The package downloads the o200k_base vocabulary, or reads o200k_base.tiktoken from the folder in
TIKTOKEN_ENCODINGS_BASE.

Made with openai-harmony 0.0.8.
"""

import json
import random
from pathlib import Path
from typing import Any

import openai_harmony as harmony
from openai_harmony import Message, Role

DATE = "2026-03-07"
ENCODING = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)


def function(name: str, **fields: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, **fields}}


def say(role: str, content: Any, **fields: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **fields}


def call(number: int, name: str, arguments: str) -> dict[str, Any]:
    return {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number: int, content: str) -> dict[str, Any]:
    return say("tool", content, tool_call_id=f"call_{number}")


TIDE = function(
    "tide",
    description='Gives the "tides".\nOf é and 🦩.\n',
    parameters={
        "type": "object",
        "properties": {
            "port": {"type": "string", "description": "Where"},
            "unit": {"type": "string", "enum": ["m", "ft"], "default": "m"},
            "when": {"type": "object", "properties": {"days": {"type": "array", "items": {"type": "integer"}}}},
        },
        "required": ["port"],
    },
)
MOON = function("moon.phase")
ASK = say("user", "Tides?")
CORK = call(1, "tide", '{"port":"Cork <é>","when":{"days":[1, 2.0]}}')
CALLED = [ASK, say("assistant", None, reasoning_content="Look it up.", tool_calls=[CORK]), result(1, '"4.2" m\n')]
ANSWERED = [*CALLED, say("assistant", "4.2 m.", reasoning_content="Say it."), say("user", "And the moon?")]
PHASE = [say("assistant", "", reasoning_content="Again.", tool_calls=[call(2, "moon.phase", "{}")]), result(2, "full")]


def random_schema(r: random.Random, depth: int) -> dict[str, Any]:
    shapes: list[dict[str, Any]] = [
        {},
        {"type": r.choice(["string", "number", "integer", "boolean", "null", "array", "object"])},
        {"type": r.sample(["string", "integer", "null"], 2)},
        {"type": "string", "enum": r.choice([["a", "b"], ["a", None], []])},
        {"anyOf": [{"type": "string"}, {"type": "null"}]},
    ]
    if depth:
        shapes += [
            random_object(r, depth - 1),
            {"type": "array", "items": random_schema(r, depth - 1)},
            *[{"oneOf": [random_schema(r, depth - 1) for _ in range(r.randint(1, 3))]}] * 2,
        ]
    notes = {
        "description": r.choice(["One", "Two\nlines"]),
        "title": "Title",
        "default": r.choice(['a"b', 1.5, None, False, {"a": [1, "é"]}]),
        "examples": r.choice([["x", 1], []]),
        "nullable": r.choice([True, False]),
    }
    return r.choice(shapes) | {key: value for key, value in notes.items() if r.random() < 0.3}


def random_object(r: random.Random, depth: int) -> dict[str, Any]:
    names = r.sample(["z", "items", "type", "a b"], r.randint(0, 4))
    properties = {name: random_schema(r, depth) for name in names}
    return {"type": "object", "properties": properties, "required": names[::2]}


CONVERSATIONS: dict[str, dict[str, Any]] = {
    "single": {"messages": [ASK]},
    "system": {"messages": [say("system", "Be brief."), ASK], "effort": "high"},
    "parts": {"messages": [say("user", [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}])]},
    "late_system": {"messages": [ASK, say("assistant", " Yes\n"), say("system", "Be brief."), ASK], "effort": "low"},
    "tools": {"messages": [say("system", "Be brief."), ASK], "tools": [TIDE, MOON]},
    "schema": {"messages": [say("system", "Be brief."), ASK], "schema": {"type": "object", "title": "é"}},
    "result": {"messages": CALLED, "tools": [TIDE]},
    "second_turn": {"messages": ANSWERED, "tools": [TIDE, MOON]},
    "call_in_second_turn": {"messages": [*ANSWERED, *PHASE], "tools": [TIDE, MOON]},
    "preamble_and_two_calls": {
        "messages": [
            ASK,
            say("assistant", "Wait.", reasoning_content="Both.", tool_calls=[CORK, call(2, "moon.phase", "{}")]),
            result(2, "full"),
            result(1, "4.2 m"),
        ],
        "tools": [TIDE, MOON],
    },
    "random_tools": {
        "messages": [ASK],
        "tools": [function(f"f{i}", parameters=random_object(random.Random(i), 2)) for i in range(60)],
    },
}

ANALYSIS = "<|channel|>analysis<|message|> Think,\n\nand think. <|end|><|start|>assistant"
ARGUMENTS = '<|message|>{"port": "Cork é", "when": {"days": [1]}}<|call|>'
REPLIES = [
    "<|channel|>final<|message|>Hello.<|return|>",
    ANALYSIS + "<|channel|>final<|message|>\n <b>4.2</b> m 🦩\n<|return|>",
    ANALYSIS + ANALYSIS + '<|channel|>final <|constrain|>json<|message|>{"m": 4.2}<|return|>',
    ANALYSIS + "<|channel|>commentary to=functions.tide <|constrain|>json" + ARGUMENTS,
    ANALYSIS + "<|channel|>commentary to=functions.tide<|constrain|>json" + ARGUMENTS,
    ANALYSIS + "<|channel|>analysis to=functions.tide code" + ARGUMENTS,
    ANALYSIS + " to=functions.tide<|channel|>commentary json" + ARGUMENTS,
    " to=functions.moon.phase<|channel|>commentary <|constrain|>json<|message|>{}<|call|>",
    ANALYSIS + "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    "<|channel|>commentary to=functions.tide" + ARGUMENTS,
    "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>final<|message|>Done.<|return|>",
    "<|channel|>analysis to=python code<|message|>print(1)<|call|>",
    "<|channel|>analysis<|message|>Cut sh",
]


def assistant(channel: str, text: str) -> Message:
    return Message.from_role_and_content(Role.ASSISTANT, text).with_channel(channel)


def opening(conversation: dict[str, Any], instructions: str | None) -> list[Message]:
    system = harmony.SystemContent.new().with_conversation_start_date(DATE)
    system = system.with_reasoning_effort(harmony.ReasoningEffort(conversation.get("effort", "medium").capitalize()))
    messages = [Message.from_role_and_content(Role.SYSTEM, system)]
    developer = harmony.DeveloperContent.new()
    if "schema" in conversation:  # The package has no field for it, and the format's guide puts it here.
        schema = json.dumps(conversation["schema"], ensure_ascii=False, separators=(",", ":"))
        instructions = f"{instructions}\n\n# Response Formats\n\n## answer\n\n{schema}"
    if instructions:
        developer = developer.with_instructions(instructions)
    if functions := [tool["function"] for tool in conversation.get("tools", [])]:
        developer = developer.with_function_tools(
            [harmony.ToolDescription.new(f["name"], f.get("description", ""), f.get("parameters")) for f in functions]
        )
    if instructions or functions:
        messages.append(Message.from_role_and_content(Role.DEVELOPER, developer))
    return messages


def calling(turn: dict[str, Any], results: dict[str, str], *, under_way: bool) -> list[Message]:
    messages = [assistant("analysis", turn["reasoning_content"])] if under_way else []
    if turn["content"]:
        messages.append(assistant("commentary", turn["content"]))
    for each in turn["tool_calls"]:
        name = "functions." + each["function"]["name"]
        made = assistant("commentary", each["function"]["arguments"])
        answer = Message.from_author_and_content(harmony.Author.new(Role.TOOL, name), results[each["id"]])
        messages.append(made.with_recipient(name).with_content_type("<|constrain|>json"))
        messages.append(answer.with_channel("commentary").with_recipient("assistant"))
    return messages


def render(conversation: dict[str, Any]) -> str:
    """Return the prompt of a chat.

    The reasoning of answered turns is left out here, as the format's guide asks. The package's own option for that
    leaves out only the first turn's, and none while a later turn calls tools.
    """
    turns = list(conversation["messages"])
    messages = opening(conversation, turns.pop(0)["content"] if turns[0]["role"] == "system" else None)
    results = {turn["tool_call_id"]: turn["content"] for turn in turns if turn["role"] == "tool"}
    for i, turn in enumerate(turns):
        content = turn["content"]
        if "tool_calls" in turn:
            answered = any(later["role"] == "assistant" and "tool_calls" not in later for later in turns[i:])
            messages += calling(turn, results, under_way=not answered)
        elif turn["role"] == "assistant":
            messages.append(assistant("final", content))
        elif turn["role"] == "system":
            instructions = harmony.DeveloperContent.new().with_instructions(content)
            messages.append(Message.from_role_and_content(Role.DEVELOPER, instructions))
        elif turn["role"] == "user":
            text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
            messages.append(Message.from_role_and_content(Role.USER, text))
    tokens = ENCODING.render_conversation_for_completion(harmony.Conversation.from_messages(messages), Role.ASSISTANT)
    prompt = str(ENCODING.decode(tokens))
    if ENCODING.encode(prompt, allowed_special="all") != tokens:
        raise ValueError(f"the text alone does not give the package's tokens: {prompt}")
    return prompt


def parse(reply: str) -> dict[str, Any]:
    tokens = ENCODING.encode(reply, allowed_special="all")
    messages = ENCODING.parse_messages_from_completion_tokens(tokens, Role.ASSISTANT)
    return {
        "text": reply,
        "messages": [
            {"channel": m.channel, "recipient": m.recipient, "text": m.to_dict()["content"][0]["text"]}
            for m in messages
        ],
    }


def main() -> None:
    answers = {
        "date": DATE,
        "ends": sorted(ENCODING.decode([token]) for token in ENCODING.stop_tokens_for_assistant_actions()),
        "conversations": {name: c | {"prompt": render(c)} for name, c in CONVERSATIONS.items()},
        "replies": [parse(reply) for reply in REPLIES],
    }
    path = Path(__file__).resolve().parent.parent / "internal/text/reply/testdata/harmony.json"
    path.write_text(json.dumps(answers, ensure_ascii=False, separators=(",", ":")).replace('},{"t', '},\n{"t') + "\n")


if __name__ == "__main__":
    main()
