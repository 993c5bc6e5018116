"""Record how transformers renders chat templates, for the tests of internal/text/chat and internal/text/reply.

Every *.jinja in the folder (by default internal/text/chat/testdata) is rendered for each of the
conversations below, and answers.json is written there.

Made with transformers 5.27.1.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

NOW = datetime(2026, 3, 7, 9, 5, tzinfo=UTC)
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

TIDE = {
    "type": "function",
    "function": {
        "name": "tide",
        "description": 'x<y & z, "quoted" and it\'s é 🦩\n\t\\ \x7f\x08\u2028',
        "parameters": {
            "type": "object",
            "properties": {
                "z": {"type": "number", "description": "Depth", "default": 1.0, "maximum": 1e16, "minimum": -1e-05},
                "a": {"type": "string", "description": "It's a port", "anyOf": [{"const": "Cork"}, {"const": None}]},
                "when": {
                    "type": "object",
                    "description": "A time",
                    "properties": {"days": {"type": "array", "items": {"type": "integer"}, "default": []}},
                },
            },
            "required": ["a"],
            "additionalProperties": False,
        },
    },
}
MOON = {
    "type": "function",
    "function": {
        "name": "moon",
        "description": "Phases",
        "parameters": {
            "type": "object",
            "properties": {
                "days": {"type": "array", "description": "When", "items": {"type": "string"}},
                "unit": {"type": "string", "description": "How", "enum": ["percent", "name"], "default": "name"},
            },
            "required": ["days"],
        },
    },
}
ARGUMENTS = {"z": 2.0, "a": "Cork <é>", "when": {"days": [1, 9007199254740993], "none": {}}, "big": 1234567.5}
CALL = {"id": "call12345", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}


def say(role: str, content: Any, **fields: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **fields}


CONTINUED = {"add_generation_prompt": False, "continue_final_message": True}
CONVERSATIONS: dict[str, dict[str, Any]] = {
    "single": {"messages": [say("user", "ping")]},
    "system": {"messages": [say("system", "Be brief."), say("user", "ping", name=None)]},
    "turns": {
        "messages": [
            say("system", "Be brief."),
            say("user", "  {{ 1 + 1 }} é🦩\r\n"),
            say("assistant", "<think>\nHm.\n</think>\n\nTwo."),
            say("user", "Why?"),
        ],
        "args": {"think": False, "enable_thinking": False},
    },
    "finished": {"messages": [say("user", "ping"), say("assistant", "pong")], "add_generation_prompt": False},
    "continued": {"messages": [say("user", "ping"), say("assistant", "po")], **CONTINUED},
    "continued_after_spaces": {"messages": [say("user", "ping"), say("assistant", "It is \n ")], **CONTINUED},
    "continued_question": {"messages": [say("user", "Tides in  ")], **CONTINUED},
    "documents": {"messages": [say("user", "Tides?")], "documents": [{"title": "Cork", "text": "4.2 m at noon"}]},
    "late_system": {"messages": [say("user", "ping"), say("system", "Be brief.")]},
    "tools": {"messages": [say("user", "Tides?")], "tools": [TIDE]},
    "system_and_tools": {"messages": [say("system", "Be brief."), say("user", "Tides?")], "tools": [TIDE, MOON]},
    "tool_result": {
        "messages": [
            say("user", "Tides?"),
            say("assistant", "", tool_calls=[CALL]),
            say("tool", "4.2 m", tool_call_id="call12345", name="tide"),
        ],
        "tools": [TIDE],
    },
    "two_calls": {
        "messages": [
            say("user", "Tides?"),
            say("assistant", "", reasoning_content="Two ports.", tool_calls=[CALL, CALL | {"id": "call67890"}]),
            say("tool", "4.2 m", tool_call_id="call12345"),
            say("tool", '{"m": 6}', tool_call_id="call67890"),
            say("assistant", "Brest is higher.", reasoning="6 > 4.2"),
            say("user", "Why?"),
        ],
        "tools": [TIDE],
    },
}


def render(template: str, conversation: dict[str, Any]) -> str | None:
    """Return the prompt, or None if the template refuses the conversation or breaks on it."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)
    try:
        prompt = tokenizer.apply_chat_template(
            conversation["messages"],
            tools=conversation.get("tools"),
            add_generation_prompt=conversation["add_generation_prompt"],
            continue_final_message=conversation.get("continue_final_message", False),
            documents=conversation.get("documents"),
            chat_template=template,
            tokenize=False,
            **conversation.get("args", {}),
        )
    except (TemplateError, TypeError, ValueError, AttributeError):
        return None
    return str(prompt)


def main() -> None:
    default = Path(__file__).resolve().parent.parent / "internal/text/chat/testdata"
    folder = Path(sys.argv[1]) if sys.argv[1:] else default
    conversations = {name: {"add_generation_prompt": True, **c} for name, c in CONVERSATIONS.items()}
    with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: NOW):
        prompts = {
            path.name: {name: render(path.read_text(encoding="utf-8"), c) for name, c in conversations.items()}
            for path in sorted(folder.glob("*.jinja"))
        }
    answers = {
        "now": NOW.isoformat(),
        "special_tokens": SPECIAL_TOKENS,
        "conversations": conversations,
        "prompts": prompts,
    }
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main()
