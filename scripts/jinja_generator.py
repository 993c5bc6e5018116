"""Generate small Jinja templates from a seed, for jinja_answers.py.

Expressions are drawn by type, so that most templates render. One operand in forty has another type, to
compare what fails too.
"""

import random
import re
from pathlib import Path
from typing import Any

TESTDATA = Path(__file__).resolve().parent.parent / "internal/text/chat/jinja/testdata"
VARIABLES: dict[str, Any] = {
    "s": " It's <b>é日本</b>, a-b_c\tßΣ 12 ",
    "t": "one two,three\n\nfour\r\n",
    "n": 7,
    "big": -(2**70) - 3,
    "f": 2.0,
    "ns_": [3, -1, 2, 3, 0],
    "ss": ["b", "A", "é", "a", ""],
    "d": {"z": 1, "a": [1.5, None, True], "items": {"type": "x"}, "B": 'q"\\\u2028'},
    "ms": [
        {"role": "user", "content": "Hi", "k": 2, "f": {"name": "b"}},
        {"role": "Assistant", "content": " yo\n", "k": 1, "f": {"name": "a"}},
        {"role": "user", "content": "", "k": 2, "f": {"name": "C"}, "extra": None},
    ],
    "x": "given",
}

TYPES = ["text", "int", "float", "bool", "list", "dict", "missing"]
SPACES = ["", "", " ", "\n", "\n  ", " \n\t\n ", "\r\n"]


def read_grammar() -> dict[tuple[str, str], list[str]]:
    """Return the alternatives of each symbol and operator. An indented line continues a rule."""
    text = (TESTDATA / "grammar.txt").read_text(encoding="utf-8")
    rules = re.findall(r"(?m)^(\w+) (\+?=)(.*(?:\n .*)*)", text)
    return {(symbol, operator): [part.strip() for part in body.split("¦")] for symbol, operator, body in rules}


GRAMMAR = read_grammar()


def expand(rng: random.Random, symbol: str, depth: int) -> str:
    leaves, branches = GRAMMAR[symbol, "="], GRAMMAR.get((symbol, "+="), [])
    nests = bool(branches) and depth > 0 and rng.random() < 0.75
    rule = rng.choice(branches if nests else leaves)

    def operand(match: re.Match[str]) -> str:
        # A slice of a number fails, unless jinja2 can fold it into a constant. aloft's always fails.
        mistyped = match[1] in TYPES and not rule.startswith("[", match.end()) and rng.random() < 1 / 40
        return expand(rng, rng.choice(TYPES) if mistyped else match[1], depth - nests)

    return re.sub("«(.*?)»", operand, rule)


def add_whitespace(rng: random.Random, source: str) -> str:
    """Put spaces around the tags, and marks of whitespace control inside them."""
    source = re.sub(r"\{[{%#](?= )", lambda m: rng.choice(SPACES) + m[0] + rng.choice(["", "", "-", "+"]), source)
    source = re.sub(r"(?<= )[%#]\}", lambda m: rng.choice(["", "", "-", "+"]) + m[0] + rng.choice(SPACES), source)
    return re.sub(r"(?<= )\}\}", lambda m: rng.choice(["", "-"]) + m[0] + rng.choice(SPACES), source)


def mutate(rng: random.Random, source: str) -> str:
    """Drop, repeat or replace a token, which mostly leaves a mistake that both parsers must refuse."""
    tokens = re.findall(r"(?s)\w+|.", source)
    at = rng.randrange(len(tokens))
    token = rng.choice(["", tokens[at] * 2, rng.choice(tokens), rng.choice(tokens)])
    tokens[at] = token.replace("*", "+")  # a new ** could give Python a power that it never finishes
    return "".join(tokens)


def generate(rng: random.Random) -> str:
    if rng.random() < 0.15:
        return mutate(rng, generate(rng))
    if rng.random() < 0.7:
        return "{{ " + expand(rng, rng.choice(["text", "text", "text", *TYPES[1:6]]), rng.randint(1, 3)) + " }}"
    source = "{% set ns = namespace(v=0) %}" + expand(rng, "body", rng.randint(1, 2)) + "{{ x }}{{ ns.v }}"
    return add_whitespace(rng, source) if rng.random() < 0.4 else source
