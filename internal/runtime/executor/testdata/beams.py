"""Writes beams.json: transformers' beam search on a model that is a table of logits.

Usage: python beams.py > beams.json
"""

import itertools
import json
import random
from typing import Any

import torch
import transformers
from transformers import GPT2Config, GPT2LMHeadModel

VOCAB = 11


def table_model(table: torch.Tensor) -> Any:
    """Returns a model whose logits are table[token before the last, last token]."""
    config = GPT2Config(vocab_size=VOCAB, n_embd=4, n_layer=1, n_head=1, bos_token_id=None, eos_token_id=None)
    model: Any = GPT2LMHeadModel(config)

    def look_up(_module: Any, _args: Any, inputs: dict[str, Any], output: Any) -> None:
        ids = inputs["input_ids"]
        output.logits = table[ids[:, -2], ids[:, -1]].unsqueeze(1)

    model.register_forward_hook(look_up, with_kwargs=True)
    return model.eval()


def draw_case(rng: random.Random, width: int, stopping: bool | str, length_penalty: float) -> dict[str, Any]:
    return {
        "prompt": [rng.randrange(VOCAB) for _ in range(rng.choice([2, 5, 17]))],
        "num_beams": width,
        "early_stopping": stopping,
        "length_penalty": length_penalty,
        "max_new_tokens": rng.choice([1, 6, 12, 24]),
        "eos_token_id": rng.sample(range(VOCAB), rng.choice([1, 1, 2])),
        "min_new_tokens": rng.choice([0, 0, 1]),
        "repetition_penalty": rng.choice([1.0, 1.0, 1.3]),
        "no_repeat_ngram_size": rng.choice([0, 0, 3]),
    }


def search(model: Any, case: dict[str, Any]) -> dict[str, Any]:
    settings = {key: value for key, value in case.items() if key != "prompt"}
    prompt = torch.tensor([case["prompt"]])
    result = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        num_return_sequences=case["num_beams"],
        pad_token_id=VOCAB,
        use_cache=False,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    outputs = [[token for token in row if token != VOCAB] for row in result.sequences[:, prompt.shape[1] :].tolist()]
    return {**case, "outputs": outputs, "scores": [round(score, 5) for score in result.sequences_scores.tolist()]}


def main() -> None:
    rng = random.Random(1)
    table = [[[round(rng.gauss(0, 1.5), 4) for _ in range(VOCAB)] for _ in range(VOCAB)] for _ in range(VOCAB)]
    model = table_model(torch.tensor(table))
    stoppings: list[bool | str] = [False, True, "never"]
    grid = itertools.product([2, 4], stoppings, [-0.5, 0.0, 1.0, 2.0], range(5))
    cases = [search(model, draw_case(rng, width, stopping, penalty)) for width, stopping, penalty, _ in grid]
    lines = ",\n".join(json.dumps(case) for case in cases)
    print(f'{{"transformers": "{transformers.__version__}",\n"table": {json.dumps(table)},\n"cases": [\n{lines}\n]}}')


if __name__ == "__main__":
    main()
