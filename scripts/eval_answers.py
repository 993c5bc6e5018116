"""Record transformers' perplexity, KL divergence and top-1 agreement in float32, for the tests of internal/tools/eval.

    python scripts/eval_answers.py

The text is this repository's LICENSE.
"""

import json
import math
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
import torch
import transformers
from same_rounding import logits

ROOT = Path(__file__).resolve().parent.parent
ANSWERS = ROOT / "internal" / "tools" / "eval" / "testdata" / "answers.json"
WINDOW = 512

Report = dict[str, float]

# A model, its reference and the window. The last window of each is a short one.
CASES = [
    ("testdata/models/gpt2", None, 64),
    ("testdata/models/llama", None, 100),
    ("testdata/models/llama", "testdata/models/gpt2", 256),
    ("openai-community/gpt2", None, 1024),
    ("distilbert/distilgpt2", "openai-community/gpt2", WINDOW),
]


def cut_into_windows(model: str, text: Path, size: int, revision: str | None = None) -> list[torch.Tensor]:
    """Cut a text as aloft eval does: without overlap, and with the tokenizer's BOS before each window."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision)
    ids = tokenizer(text.read_text(encoding="utf-8-sig"), add_special_tokens=False, verbose=False).input_ids
    opening = [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]
    room = size - len(opening)
    windows = [opening + ids[start : start + room] for start in range(0, len(ids), room)]
    return [torch.tensor(window) for window in windows if len(window) > 1]


def measure(
    windows: list[torch.Tensor], predictions: Iterable[torch.Tensor], references: Iterable[torch.Tensor]
) -> Report:
    """Compare two models' logits over the windows, under the names that aloft eval --json gives."""
    loss = divergence = agreements = 0.0
    for window, predicted, expected in zip(windows, predictions, references, strict=True):
        model, reference = (each[:-1].double().log_softmax(-1) for each in (predicted, expected))
        loss += torch.nn.functional.nll_loss(model, window[1:], reduction="sum").item()
        divergence += torch.nn.functional.kl_div(model, reference, reduction="sum", log_target=True).item()
        agreements += (model.argmax(-1) == reference.argmax(-1)).sum().item()
    tokens = sum(len(window) - 1 for window in windows)
    return {
        "tokens": tokens,
        "perplexity": math.exp(loss / tokens),
        "kl_divergence": divergence / tokens,
        "top1_agreement": agreements / tokens,
    }


class Checkpoint:
    """A hub name, or a folder of this repository."""

    def __init__(self, name: str) -> None:
        self.path, self.revision = str(ROOT / name), None
        if not Path(self.path).is_dir():
            self.path, self.revision = name, Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
        self.source = {"name": name, "revision": self.revision}
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            self.path, revision=self.revision, dtype=torch.float32
        )

    def perplexity(self, windows: list[torch.Tensor]) -> float:
        """Use the model's own loss, which is a mean over a window."""
        losses = [self.model(window[None], labels=window[None]).loss.item() for window in windows]
        counts = [len(window) - 1 for window in windows]
        return math.exp(sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts))


def answer(name: str, reference_name: str | None, size: int) -> dict[str, object]:
    """Run one case."""
    checkpoint = Checkpoint(name)
    windows = cut_into_windows(checkpoint.path, ROOT / "LICENSE", size, checkpoint.revision)
    case: dict[str, object] = {"transformers": transformers.__version__, "window": size, "model": checkpoint.source}
    if reference_name is None:
        report = {"tokens": sum(len(window) - 1 for window in windows), "perplexity": checkpoint.perplexity(windows)}
        return case | {"report": report}
    reference = Checkpoint(reference_name)
    expected = [logits(reference.model, window) for window in windows]
    report = measure(windows, (logits(checkpoint.model, window) for window in windows), expected)
    report["reference_perplexity"] = measure(windows, expected, expected)["perplexity"]
    return case | {"reference": reference.source, "report": report}


def main() -> None:
    """Write the answers, a case to a line."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    lines = ",\n".join(json.dumps(answer(*case)) for case in CASES)
    ANSWERS.write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
