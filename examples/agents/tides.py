"""The task that every agent here is given. Each agent's arguments are the server's URL and the model's name."""

import sys
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

URL, MODEL = sys.argv[1:]
KEY = "unused"
QUESTION = "When is high tide in Cork today?"
MAX_TOKENS = 256
MAX_TURNS = 4


class Answer(BaseModel):
    """The time of high tide."""

    hour: int
    minute: int


def high_tide(port: str) -> str:
    """Get the time of today's high tide in a port."""
    print(f"called high_tide({port})")
    return "High tide is at 14:35."


def exchange_rate(currency: str) -> str:
    """Get the price of a currency in euros."""
    print(f"called exchange_rate({currency})")
    return "0.92"


TOOLS: dict[str, Callable[..., str]] = {"high_tide": high_tide, "exchange_rate": exchange_rate}


def schema_of(tool: Callable[..., str]) -> dict[str, Any]:
    """For the clients that do not derive a schema from a function. Every parameter here is a string."""
    names = [name for name in tool.__annotations__ if name != "return"]
    properties = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": properties, "required": names, "additionalProperties": False}


def report(answer: Answer | None) -> None:
    if answer is None:
        sys.exit("the agent gave no answer")
    print(f"answer {answer.hour}:{answer.minute}")
