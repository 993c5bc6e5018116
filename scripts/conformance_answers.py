"""Record what transformers generates in float32, for the tests of internal/runtime/conformance.

    python scripts/conformance_answers.py [NAME ...]

Every prompt runs alone, so that no padding enters an answer.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
ANSWERS = ROOT / "internal" / "runtime" / "conformance" / "testdata"

Json = dict[str, Any]


@dataclass
class Source:
    """A hub name, or a folder of this repository."""

    model: str
    # Whether to record penalties, bans and beams too.
    controls: bool = False
    # A model of gigabytes gets fewer and shorter cases, and a test that must be asked for.
    large: bool = False
    # A system message, for a template whose default one contains today's date.
    system: str = ""


SOURCES = {
    "tiny-gpt2": Source("testdata/models/gpt2", controls=True),
    "tiny-llama": Source("testdata/models/llama"),
    "distilgpt2": Source("distilbert/distilgpt2"),
    "gpt2": Source("openai-community/gpt2", controls=True),
    "smollm2": Source("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "pythia": Source("EleutherAI/pythia-70m"),
    "granite-moe": Source("ibm-granite/granite-3.1-1b-a400m-instruct", large=True, system="Be brief."),
    "granite-4": Source("ibm-granite/granite-4.0-350m", large=True, system="Be brief."),
    "phi": Source("microsoft/phi-1_5", large=True),
}

PROMPTS = [
    "The lighthouse keeper climbed the stairs and",
    "A",
    "What is the capital of Australia?",
    "def fibonacci(n):\n    if n < 2:\n",
    "1, 1, 2, 3, 5, 8, 13,",
    "Il était une fois, près de la mer,",
    "Die Würde des Menschen ist",
    "東京は日本の",
    "Привет! Как дела?",
    "Flamingos 🦩 stand on one leg because",
    '{"name": "Ada", "born": 1815, "fields": [',
    "   three spaces,\ta tab\r\nand a line break",
    "She said, “I don't think we'll make it,” and",
    "SELECT name, COUNT(*) FROM voyages WHERE",
    "# Packing list\n\n- rope\n- compass\n-",
    "Write a short poem about rain.",
    "BREAKING NEWS: SCIENTISTS DISCOVER",
    "If x = 3.14159 and y = 2x + 1e-3, then",
    "ha " * 20,
    "The harbour was quiet that morning. Two ferries lay at the pier with their engines off, a crane stood over "
    "an empty barge, and the only sound came from a radio in the ticket office, which said that the storm "
    "would come by",
]
GREEDY_TOKENS = 64
LARGE_PROMPTS = PROMPTS[2:6]
LARGE_TOKENS = 24
# Skip the first prompt: after it two of gpt2's best tokens are 1e-4 apart, so rounding decides which beam survives.
CONTROL_PROMPTS = PROMPTS[2], PROMPTS[15]
CONTROL_TOKENS = 24


class Recorder:
    """One model, and the cases that it answers."""

    def __init__(self, model: str, revision: str | None) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model, revision=revision, dtype=torch.float32)
        self.model.generation_config = transformers.GenerationConfig()  # no end token, no default

    def generate(self, prompt_ids: list[int], **settings: Any) -> Any:
        """Run transformers' own loop."""
        ids = torch.tensor([prompt_ids])
        return self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
            output_scores=True,
            **settings,
        )

    def greedy(self, index: int, text: str, tokens: int, system: str) -> Json:
        """Continue a prompt. Every other one goes through the chat template, if there is one."""
        case: Json = {"prompt": text}
        prompt_ids = self.tokenizer(text).input_ids
        if self.tokenizer.chat_template and index % 2:
            opening = [{"role": "system", "content": system}] if system else []
            case = {"messages": [*opening, {"role": "user", "content": text}]}
            prompt_ids = self.tokenizer.apply_chat_template(case["messages"], add_generation_prompt=True).input_ids
        result = self.generate(prompt_ids, max_new_tokens=tokens)
        output_ids = result.sequences[0, len(prompt_ids) :].tolist()
        logprobs = [
            step[0].log_softmax(-1)[token].item() for step, token in zip(result.logits, output_ids, strict=True)
        ]
        return case | {"prompt_ids": prompt_ids, "output_ids": output_ids, "logprobs": [round(x, 5) for x in logprobs]}

    def controlled(self, prompt_ids: list[int], settings: Json) -> Json:
        """Generate under settings, which keep transformers' names. Beam search returns all its hypotheses."""
        settings = {"max_new_tokens": CONTROL_TOKENS} | settings
        result = self.generate(
            prompt_ids, pad_token_id=0, num_return_sequences=settings.get("num_beams", 1), **settings
        )
        outputs = result.sequences[:, len(prompt_ids) :].tolist()
        end = settings.get("eos_token_id")
        outputs = [ids[: ids.index(end) + 1] if end in ids else ids for ids in outputs]
        case = {"prompt_ids": prompt_ids, "settings": settings, "outputs": outputs}
        if "num_beams" in settings:
            case["scores"] = [round(x, 5) for x in result.sequences_scores.tolist()]
        return case

    def controls(self, text: str) -> list[Json]:
        """Try each control with tokens from the plain answer, so that it has something to change."""
        prompt_ids = self.tokenizer(text).input_ids
        plain = self.controlled(prompt_ids, {})["outputs"][0]
        end = plain[8]
        settings: list[Json] = [
            {"repetition_penalty": 1.3},
            {"repetition_penalty": 0.7},
            {"no_repeat_ngram_size": 1},
            {"no_repeat_ngram_size": 2},
            {"bad_words_ids": [plain[3:5], [plain[10]]]},
            {"sequence_bias": [[[plain[1]], -4.0], [[plain[12]], 1.5]]},
            {"eos_token_id": end},
            {"eos_token_id": end, "min_new_tokens": 12},
        ]
        for width in 2, 4:
            beams: Json = {"num_beams": width, "length_penalty": 1.0, "early_stopping": False}
            # A token of the best beam makes hypotheses end at different lengths.
            ending = beams | {"eos_token_id": self.controlled(prompt_ids, beams)["outputs"][0][8]}
            settings += [
                beams,
                beams | {"repetition_penalty": 1.3, "no_repeat_ngram_size": 3},
                ending | {"length_penalty": 0.0},
                ending | {"early_stopping": True},
                ending | {"length_penalty": 2.0, "early_stopping": "never"},
            ]
        return [self.controlled(prompt_ids, each) for each in settings]


def record(name: str, source: Source) -> None:
    """Write one model's answers, a case to a line."""
    folder = ROOT / source.model
    revision = (
        None if folder.is_dir() else Path(huggingface_hub.hf_hub_download(source.model, "config.json")).parent.name
    )
    recorder = Recorder(source.model if revision else str(folder), revision)
    prompts, tokens = (LARGE_PROMPTS, LARGE_TOKENS) if source.large else (PROMPTS, GREEDY_TOKENS)
    groups = {
        "greedy": [recorder.greedy(index, text, tokens, source.system) for index, text in enumerate(prompts)],
        "controls": [case for text in CONTROL_PROMPTS if source.controls for case in recorder.controls(text)],
    }
    head: Json = {"model": source.model, "revision": revision, "large": source.large}
    head["transformers"] = transformers.__version__
    fields = [f'"{key}": {json.dumps(value)}' for key, value in head.items()]
    for key, cases in groups.items():
        lines = ",\n".join(json.dumps(case, separators=(",", ":"), ensure_ascii=False) for case in cases)
        fields.append(f'"{key}": [\n{lines}\n]')
    (ANSWERS / f"{name}.json").write_text("{\n" + ",\n".join(fields) + "\n}\n", encoding="utf-8")


def main() -> None:
    """Record the named models, or all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SOURCES))
    torch.set_num_threads(1)
    for name in parser.parse_args().names or SOURCES:
        record(name, SOURCES[name])


if __name__ == "__main__":
    main()
