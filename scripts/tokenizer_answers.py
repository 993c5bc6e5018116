"""Record what transformers' AutoTokenizer does, for the tests of internal/text/tokenizer.

With no arguments, write the answers of the small tokenizers in internal/text/tokenizer/testdata,
one in the configuration of each real family, and train any that is missing. Given the
folders of checkpoints, write answers.json there instead.

Needs transformers 5.27 and tokenizers 0.23.
"""

import json
import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, TokenizersBackend

ROOT = Path(__file__).resolve().parent.parent

HARD_TEXTS = [
    "",
    " ",
    "we sail at dawn",
    " leading and trailing  ",
    "I'm sure THEY'LL say it'ſ John's, 'tis",
    "a🦩龘b 👩‍👩‍👧 🇮🇪",
    "1234567 3.14159 ٣٤٥ ½ Ⅷ x²",
    "def f(x):\n\tif x:\r\n        return [x ** 2]\n\n\n",
    "cafe\u0301 café Å ﬁn ｆｕｌｌ 한글 \u1112\u1161\u11ab",
    "你好，世界。こんにちはカタカナ",
    "Привет, мир! مرحبا नमस्ते สวัสดี",
    "nul\x00 bell\x07 \x04\x1c\x1f\x7f \x85\xa0\xad\u2028\u3000\u200b\ufeff\ufffd",
    "▁marked ▁▁ Ġ Ċ <0x41> <0xZZ>",
    "$5+3=<8>|~^ ...!!! --> </div> </b> a/b\n/",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    "the                               License",
    "camelCaseHTTPServer snake_case",
]

# Characters from Unicode 10 to 17, and runs of marks too long for its stream-safe format.
UNICODE_TEXTS = [
    "a\U0002ebf0b \U00010d4a\U00010d70's \u1c89x a\U00010940b 一\U0002ebf0\U000323b0二",
    "1\U00010d40\U00010d412 3\U00011de0\U00011de14 a\u2e43b\u2e4ac\u1b4ed",
    "e\u0301\U0001f9a9 \U00011935\U00011930 \U00011938 \u32ff a\u0345\u1df6\u0334\u0301 \U000105d2\u0307",
    "a" + "\u0315\u0301\u0323" * 14 + "b \u034f \u1112\u1161\u11ab",
]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_WORDS = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]


def train(tokenizer: Tokenizer, specials: Sequence[str], **options: Any) -> None:
    trainer = trainers.BpeTrainer(special_tokens=list(specials), show_progress=False, **options)
    licence = (ROOT / "LICENSE").read_text().splitlines(keepends=True)
    tokenizer.train_from_iterator(licence + HARD_TEXTS * 12, trainer)


def byte_level(
    splits: Sequence[Any], specials: Sequence[str], normalizer: Any = None, use_regex: bool = False, **model: Any
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**model))
    last = pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence([*splits, last]) if splits else last
    tokenizer.post_processor = processors.ByteLevel()
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, specials, vocab_size=600, initial_alphabet=pre.ByteLevel.alphabet())
    return tokenizer


def sentencepiece(normalizer: Any, splitter: Any, strip: bool = True, byte_fallback: bool = True) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitter
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + ([decoders.Strip(" ", left=1)] if strip else []))
    specials = ["<unk>", "<s>", "</s>"]
    byte_tokens = [f"<0x{b:02X}>" for b in range(256)] if byte_fallback else []
    # A small alphabet leaves the rarer characters to the byte tokens.
    train(tokenizer, specials + byte_tokens, vocab_size=600, limit_alphabet=60, max_token_length=12)
    # Training can only make the byte tokens special. In a real file they are plain.
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][: len(specials)]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.post_processor = frame(tokenizer, "<s> $A")
    return tokenizer


def frame(tokenizer: Tokenizer, template: str) -> Any:
    specials = [(token, tokenizer.token_to_id(token)) for token in template.split() if token != "$A"]
    return processors.TemplateProcessing(single=template, special_tokens=specials)


def isolate(pattern: str) -> Any:
    return pre.Split(Regex(pattern), "isolated")


def gpt2() -> Tokenizer:
    """Written as the oldest files are: no model type, and each merge as one string."""
    return byte_level([], ["<|endoftext|>"], use_regex=True)


def pythia() -> Tokenizer:
    tokenizer = byte_level([], ["<|endoftext|>", "<|padding|>"], normalizers.NFC(), use_regex=True)
    tokenizer.add_tokens([AddedToken(" " * n, normalized=True) for n in range(24, 1, -1)])
    return tokenizer


def smollm2() -> Tokenizer:
    return byte_level([pre.Digits(individual_digits=True)], ["<|im_start|>", "<|im_end|>"], use_regex=True)


def llama3() -> Tokenizer:
    spec = json.loads(byte_level([isolate(LLAMA3_WORDS)], [], ignore_merges=True).to_str())
    spec["model"]["merges"] = spec["model"]["merges"][:-100]  # leaves tokens that only ignore_merges reaches
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>"])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame(tokenizer, "<|begin_of_text|> $A")])
    return tokenizer


def qwen() -> Tokenizer:
    tokenizer = byte_level([isolate(LLAMA3_WORDS.replace("{1,3}", ""))], [], normalizers.NFC())
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def deepseek() -> Tokenizer:
    splits = [isolate(pattern) for pattern in DEEPSEEK_WORDS]
    tokenizer = byte_level(splits, ["<｜begin▁of▁sentence｜>"], normalizers.Sequence([]))
    tokenizer.add_tokens([AddedToken("<｜User｜>", normalized=True)])
    return tokenizer


def llama2() -> Tokenizer:
    tokenizer = sentencepiece(normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None)
    tokenizer.add_tokens([AddedToken("<|user|>", normalized=True)])
    return tokenizer


def mistral() -> Tokenizer:
    tokenizer = sentencepiece(None, pre.Metaspace(prepend_scheme="first", split=False))
    tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    return tokenizer


def gemma() -> Tokenizer:
    tokenizer = sentencepiece(normalizers.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous"), strip=False)
    tokenizer.add_special_tokens(["<start_of_turn>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n", "\n\n", "▁▁", "</b>"]])
    return tokenizer


def added_token_flags() -> Tokenizer:
    """No family: every flag of an added token, an EOS, and Metaspace as the decoder."""
    tokenizer = sentencepiece(normalizers.NFKC(), pre.Metaspace(), byte_fallback=False)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = frame(tokenizer, "<s> $A </s>")
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True),
            AddedToken("<both>long", normalized=True),
            AddedToken("sai", single_word=True),
            AddedToken("ﬁn", normalized=True),
        ]
    )
    return tokenizer


def split_behaviors() -> Tokenizer:
    """No family: every behavior of a split, with a step after ByteLevel as in Falcon."""
    tokenizer = byte_level([], [], normalizers.NFD())
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split("\t", "removed"),
            pre.Split(Regex("[^x]+"), "merged_with_next", invert=True),
            pre.Split("a", "merged_with_previous"),
            pre.Punctuation("contiguous"),
            pre.ByteLevel(add_prefix_space=True, use_regex=False),
            pre.Digits(individual_digits=False),
        ]
    )
    return tokenizer


FAMILIES: list[Callable[[], Tokenizer]] = [
    *[gpt2, pythia, smollm2, llama3, qwen, deepseek, llama2, mistral, gemma],
    *[added_token_flags, split_behaviors],
]


def texts(tokenizer: Any, splices: int, rng: random.Random) -> list[str]:
    """Random splices of the hard texts with added tokens and spaces."""
    added = [token.content for _, token in sorted(tokenizer.added_tokens_decoder.items())]
    added = [text for text in added if text != "<FILL_ME>"]  # which changes Code Llama's tokenizer for good

    def piece() -> str:
        text = rng.choice(HARD_TEXTS + UNICODE_TEXTS)
        start = rng.randint(0, len(text))
        part = text[start : start + rng.randint(1, 14)]
        return rng.choice([part, part, rng.choice(added or [part]), rng.choice([" ", "  ", "\n"])])

    return ["".join(piece() for _ in range(rng.randint(1, 7))) for _ in range(splices)]


def decoded(tokenizer: Any, ids: list[int]) -> dict[str, Any]:
    return {
        "ids": ids,
        "decoded": tokenizer.decode(ids, skip_special_tokens=False),
        "decoded_without_special": tokenizer.decode(ids, skip_special_tokens=True),
    }


def answers(tokenizer: Any, fixed: Sequence[str], splices: int, rng: random.Random) -> list[dict[str, Any]]:
    """Encode texts, and then decode id lists that no text encodes to, made by dropping some of a text's ids."""
    whole = [
        {"text": text, **decoded(tokenizer, tokenizer(text).input_ids)}
        for text in [*fixed, *texts(tokenizer, splices, rng)]
    ]
    cut = [[token for token in answer["ids"] if rng.random() < 0.7] for answer in whole[::5]]
    return whole + [decoded(tokenizer, ids) for ids in cut]


def write_lines(path: Path, values: Sequence[Any]) -> None:
    lines = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values]
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def write_answers(folder: Path, tokenizer: Any, splices: int) -> None:
    write_lines(folder / "answers.json", answers(tokenizer, HARD_TEXTS + UNICODE_TEXTS, splices, random.Random(1)))


def write_family(family: Callable[[], Tokenizer], folder: Path) -> None:
    spec = json.loads(family().to_str())
    if family is gpt2:
        del spec["model"]["type"]
        spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    folder.mkdir(parents=True)
    compact = json.dumps(spec, ensure_ascii=False, separators=(",", ":"))
    (folder / "tokenizer.json").write_text(compact + "\n", encoding="utf-8")


def main() -> None:
    for name in sys.argv[1:]:
        write_answers(Path(name), AutoTokenizer.from_pretrained(name), splices=2000)
    if not sys.argv[1:]:
        for family in FAMILIES:
            folder = ROOT / "internal/text/tokenizer/testdata" / family.__name__
            if not folder.exists():  # training breaks ties at random
                write_family(family, folder)
            write_answers(folder, TokenizersBackend.from_pretrained(folder), splices=80)


if __name__ == "__main__":
    main()
