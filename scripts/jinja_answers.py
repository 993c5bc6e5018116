"""Record how jinja2, as transformers sets it up, renders small templates, for the tests of internal/text/chat/jinja.

Without arguments it answers the lines of constructs.txt and a quick sample from the generator, in
internal/text/chat/jinja/testdata. For a larger comparison:

    python scripts/jinja_answers.py --count 100000 --seed 2 --output $ALOFT_TEST_DATA/jinja/answers.json

Made with transformers 5.27.1 and jinja2 3.1.6 on Python 3.11.
"""

import argparse
import copy
import json
import random
import re
import warnings
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from jinja_generator import TESTDATA, VARIABLES, generate
from transformers.utils.chat_template_utils import _compile_jinja_template

NOW = datetime(2026, 3, 7, 9, 5, 4, 321, tzinfo=UTC)
# Python prints an object's address, which no test can expect.
ADDRESS = re.compile(r"(?i)at(.|%20)0x[0-9a-f]{6}")


def render(source: str) -> str | None:
    """Return the text, or None if the template fails."""
    try:
        return str(_compile_jinja_template(source).render(**copy.deepcopy(VARIABLES)))
    except Exception:  # a template can raise whatever Python can
        return None


def constructs() -> list[str]:
    """Read one template from each line, in which ␤ is a line end and ␍ a carriage return."""
    lines = (TESTDATA / "constructs.txt").read_text(encoding="utf-8").split("\n")
    return [line.replace("␤", "\n").replace("␍", "\r") for line in lines if line and not line.startswith("#")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=TESTDATA / "answers.json")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    sources = dict.fromkeys([*constructs(), *(generate(rng) for _ in range(args.count))])
    warnings.simplefilter("ignore")
    with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: NOW.replace(tzinfo=None)):
        cases = [(source, render(source)) for source in sources]
    rows = [json.dumps(case, ensure_ascii=False) for case in cases if not ADDRESS.search(case[1] or "")]
    head = json.dumps({"now": NOW.isoformat(), "variables": VARIABLES})
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(head[:-1] + ', "cases": [\n' + ",\n".join(rows) + "\n]}\n", encoding="utf-8")
    print(f"{len(rows)} templates, of which {sum(text is None for _, text in cases)} fail")


if __name__ == "__main__":
    main()
