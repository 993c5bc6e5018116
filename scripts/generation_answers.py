"""Write what transformers generates with the tiny Llama under each of some generation_config.json files.

    python scripts/generation_answers.py

The tokens go to internal/runtime/engine/testdata/generation.json.
"""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
MODEL = ROOT / "testdata" / "models" / "llama"
ANSWERS = ROOT / "internal" / "runtime" / "engine" / "testdata" / "generation.json"
PROMPT = [0, 17, 41, 23]
END = 1  # the config's and the tokenizer's, which aloft takes whatever the file says


def answer(settings: dict[str, Any]) -> dict[str, Any]:
    """Save the settings beside the model, and generate with no others."""
    text = json.dumps({"max_new_tokens": 16, "eos_token_id": END} | settings)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(MODEL, scratch, dirs_exist_ok=True)
        Path(scratch, "generation_config.json").write_text(text)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(scratch, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(scratch)
    tokens = model.generate(torch.tensor([PROMPT]), tokenizer=tokenizer)[0, len(PROMPT) :]
    return {"file": text, "prompt": PROMPT, "tokens": tokens.tolist()}


def main() -> None:
    """Choose settings that affect the tokens which the model generates without them."""
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    plain = answer({})
    usual = plain["tokens"]
    texts = transformers.AutoTokenizer.from_pretrained(MODEL).batch_decode([[token] for token in usual])
    cases: list[dict[str, Any]] = [
        {"max_new_tokens": 5},
        {"suppress_tokens": [usual[0], usual[3], 100_000]},
        {"suppress_tokens": list(range(300)) * 2, "begin_suppress_tokens": list(range(300, 315))},
        {"begin_suppress_tokens": [usual[0], usual[2]], "sequence_bias": [[[usual[0]], 2.5]]},
        {"bad_words_ids": [usual[1:3], [usual[5]]]},
        {"sequence_bias": [[[usual[0]], -3.0], [[7], 3.5]], "repetition_penalty": 1.5},
        {"sequence_bias": [[usual[2:4], -math.inf]]},
        {"eos_token_id": [END, usual[2]], "bad_words_ids": [[usual[2]], [5, 6]]},
        {"eos_token_id": [END, usual[2]], "min_new_tokens": 6},
        {"eos_token_id": [END, usual[1], usual[2]], "min_length": len(PROMPT) + 2},
        {"stop_strings": next(text for text in texts[2:] if text.isalpha()), "min_new_tokens": 16},
    ]
    lines = [json.dumps(case) for case in [plain, *map(answer, cases)]]
    ANSWERS.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
