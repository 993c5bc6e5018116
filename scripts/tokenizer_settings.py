"""Record what AutoTokenizer makes of the files beside tokenizer.json, and of those that stand for it.

A case is a small vocabulary from internal/text/tokenizer/testdata with settings: first some chosen ones,
then seeded random ones. `tokenizer_settings.py FILE COUNT` writes COUNT random cases to FILE in
place of the committed sample.

Needs what tokenizer_answers.py needs, and sentencepiece, protobuf and tiktoken.
"""

import base64
import io
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizer_answers import HARD_TEXTS, LLAMA3_WORDS, ROOT, answers, write_lines
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

DATA = ROOT / "internal/text/tokenizer/testdata"
Files = dict[str, Any]  # by name: a path below DATA, or JSON to write

FAMILIES = "gpt2 pythia smollm2 llama3 qwen deepseek llama2 mistral gemma added_token_flags"
VOCABULARIES: dict[str, Files] = {
    **{family: {"tokenizer.json": f"{family}/tokenizer.json"} for family in FAMILIES.split()},
    "merges": {"vocab.json": "other/vocab.json", "merges.txt": "other/merges.txt"},
    "pieces": {"tokenizer.model": "other/plain.model"},
    "user_pieces": {"tokenizer.model": "other/user.model"},
    "mapped_pieces": {"tokenizer.model": "other/mapped.model"},
    "ranks": {"tokenizer.model": "other/ranks.model"},
    "tiktoken": {"tiktoken.model": "other/ranks.model"},
    "tekken": {"tekken.json": "other/tekken.json"},
}
MODEL_TYPES = """gpt2 gpt_bigcode opt gptj gpt_neox phi llama mistral ministral starcoder2 qwen2 qwen3 phi3 smollm3
    granite gemma gemma2 gemma3_text gemma3 mixtral qwen3_moe granitemoe qwen3_5 qwen3_5_text qwen3_5_moe
    qwen3_5_moe_text qwen3_next gemma4 gemma4_text nemotron nemotron_h granitemoehybrid granitemoeshared mamba mamba2
    deepseek_v2 deepseek_v3 glm glm4 glm4_moe glm4_moe_lite kimi_k25 kimi_linear mistral3 ministral3 minimax_m2
    qwen2_moe"""
CLASSES = """GPT2Tokenizer GPT2TokenizerFast CodeGenTokenizer GPTNeoXTokenizer Qwen2Tokenizer Qwen3_5Tokenizer
    LlamaTokenizer LlamaTokenizerFast CodeLlamaTokenizer GemmaTokenizer PreTrainedTokenizerFast TokenizersBackend"""
TOKENS = ["<s>", "</s>", "<|endoftext|>", "<|im_end|>", "<think>", "[INST]", "<|halt|>", "<new> one", "the"]
TEXTS = ["<s>hi</s>yo", " we  1 <|halt|> sail , n't <think>\n<|im_end|> at<unk>the e\u0301 dawn<user>x  "]


def train_pieces(name: str, **options: Any) -> None:
    model = io.BytesIO()
    lines = (ROOT / "LICENSE").read_text().splitlines() + HARD_TEXTS
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, model_type="bpe", minloglevel=2, **options
    )
    (DATA / "other" / name).write_bytes(model.getvalue())


def write_vocabularies() -> None:
    """Write the forms other than tokenizer.json."""
    other = DATA / "other"
    other.mkdir(exist_ok=True)
    llama: dict[str, Any] = {"vocab_size": 500, "byte_fallback": True, "character_coverage": 0.99}
    llama |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    train_pieces("plain.model", **llama)
    train_pieces("user.model", **llama, user_defined_symbols=["<user>", "\n"], control_symbols=["[INST]"], bos_id=-1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # the model records the path of its rules
        Path("rules.tsv").write_text("65 301\tE9\nFB01\t66 69\nA0\t20\n9\t20\n200B\t\n61\t41\n")
        train_pieces("mapped.model", vocab_size=250, normalization_rule_tsv="rules.tsv")
        os.chdir(ROOT)

    model = json.loads((DATA / "gpt2/tokenizer.json").read_text())["model"]
    (other / "vocab.json").write_text(json.dumps(model["vocab"], ensure_ascii=False, separators=(",", ":")) + "\n")
    (other / "merges.txt").write_text("#version: 0.2\n" + "\n".join(model["merges"]) + "\n")

    byte_of = {char: byte for byte, char in bytes_to_unicode().items()}
    ranks = [base64.b64encode(bytes(byte_of[c] for c in token)).decode() for token in list(model["vocab"])[1:]]
    (other / "ranks.model").write_text("".join(f"{token} {rank}\n" for rank, token in enumerate(ranks)))
    tekken = {
        "config": {"pattern": LLAMA3_WORDS, "default_vocab_size": 400, "default_num_special_tokens": 6},
        "vocab": [{"token_bytes": token} for token in ranks[:420]],
        "special_tokens": [{"rank": i, "token_str": text} for i, text in enumerate(["<unk>", "<s>", "</s>", "[INST]"])],
    }
    (other / "tekken.json").write_text(json.dumps(tekken, separators=(",", ":")) + "\n")


def case(vocabulary: str, model_type: str, **settings: Any) -> Files:
    files = {**VOCABULARIES[vocabulary], "config.json": {"model_type": model_type}}
    return files | {"tokenizer_config.json": settings} if settings else files


INFILLING = case("llama2", "llama", tokenizer_class="CodeLlamaTokenizer")


def chosen_cases() -> list[Files]:
    strips = {"2": {"content": "</s>", "special": True, "rstrip": True}}
    corrupt = {"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True}
    return [
        case("llama2", "llama", tokenizer_class="LlamaTokenizer", legacy=False),
        case("llama2", "llama", tokenizer_class="LlamaTokenizer", legacy=True),
        case("llama2", "llama", tokenizer_class="LlamaTokenizer", add_prefix_space=False),
        case("llama2", "phi3", tokenizer_class="LlamaTokenizer", added_tokens_decoder=strips),
        case("llama2", "llama", added_tokens_decoder={"1": {"content": "<s>", "special": True, "normalized": True}}),
        INFILLING,
        case("smollm2", "llama", tokenizer_class="GPT2Tokenizer"),
        case("smollm2", "gpt2", eos_token={"__type": "AddedToken", "content": "<|endoftext|>", "lstrip": True}),
        case("smollm2", "granite", tokenizer_class="GPT2Tokenizer"),
        case("deepseek", "llama", tokenizer_class="LlamaTokenizerFast"),
        case("deepseek", "qwen2", tokenizer_class="LlamaTokenizerFast"),
        case("qwen", "qwen3", split_special_tokens=True),
        case("gpt2", "gpt2", clean_up_tokenization_spaces=True),
        case("gpt2", "gpt2", clean_up_tokenization_spaces=True, **corrupt),
        case("merges", "gpt2"),
        case("merges", "opt", add_bos_token=True, bos_token="</s>"),
        case("pieces", "llama", tokenizer_class="LlamaTokenizer", add_bos_token=True),
        case("user_pieces", "gemma"),
        *[case(name, "llama") for name in ["pieces", "user_pieces", "mapped_pieces", "ranks", "tekken"]],
        case("tiktoken", "llama", added_tokens_decoder={"601": {"content": "<|halt|>", "special": True}}),
    ]


def random_case(rng: random.Random) -> Files:
    def token(**more: Any) -> dict[str, Any]:
        flags = rng.sample(["lstrip", "rstrip", "normalized", "single_word"], rng.randint(0, 2))
        return {"content": rng.choice(TOKENS), **{flag: rng.random() < 0.7 for flag in flags}, **more}

    def some(members: dict[str, Any], share: float) -> dict[str, Any]:
        return {key: value for key, value in members.items() if rng.random() < share}

    def special() -> Any:
        return rng.choice([rng.choice(TOKENS), token(__type="AddedToken", special=rng.random() < 0.5)])

    switches = ["legacy", "add_prefix_space", "add_bos_token", "add_eos_token"]
    ids = rng.sample([1, 2, 5, *range(598, 606)], rng.randint(0, 4))
    added = {
        i: token(special=rng.random() < 0.5, content=text) for i, text in zip(ids, rng.sample(TOKENS, 4), strict=False)
    }
    settings = {
        **some({"tokenizer_class": rng.choice(CLASSES.split())}, 0.8),
        **some({switch: rng.random() < 0.5 for switch in switches}, 0.4),
        **some({"split_special_tokens": True, "auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, 0.08),
        **some({"added_tokens_decoder": added}, 0.5),
        **some(
            {name: rng.choice([special(), special(), None]) for name in ["bos_token", "eos_token", "pad_token"]}, 0.4
        ),
        **some({"image_token": rng.choice(TOKENS), "additional_special_tokens": [special(), special()]}, 0.25),
        **some({"extra_special_tokens": rng.choice([{}, [], [special()], {"boi_token": rng.choice(TOKENS)}])}, 0.25),
    }
    older = {
        "special_tokens_map.json": some(
            {"eos_token": token(), "additional_special_tokens": rng.sample(TOKENS, 2)}, 0.6
        ),
        "added_tokens.json": {text: 700 + i for i, text in enumerate(rng.sample(TOKENS, 2))},
    }
    return case(rng.choice(list(VOCABULARIES)), rng.choice(MODEL_TYPES.split()), **settings) | some(older, 0.4)


def record(files: Files, rng: random.Random) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            if isinstance(content, str):
                shutil.copy(DATA / content, Path(folder, name))
            else:
                Path(folder, name).write_text(json.dumps(content))
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if tokenizer.vocab_size < 10:
        raise ValueError("the class does not read the files, and has a placeholder vocabulary")
    recorded = answers(tokenizer, TEXTS, 4, rng)
    if files == INFILLING:  # last, since it changes the tokenizer
        recorded += answers(tokenizer, ["def f(<FILL_ME>", "def f(<FILL_ME>):\n  x"], 0, rng)[:2]
    return {"files": files, "answers": recorded}


def main() -> None:
    rng = random.Random(1)
    os.environ["TIKTOKEN_CACHE_DIR"] = ""  # it would keep a copy of each file
    if sys.argv[1:]:
        target, count, cases = Path(sys.argv[1]), int(sys.argv[2]), []
    else:
        write_vocabularies()
        target, count, cases = DATA / "settings.json", 100, [record(files, rng) for files in chosen_cases()]
    while len(cases) < count:
        try:
            cases.append(record(random_case(rng), rng))
        except Exception as error:  # tokenizers raises no narrower type
            print("transformers refuses a case:", str(error).partition("\n")[0][:100], file=sys.stderr)
    write_lines(target, cases)


if __name__ == "__main__":
    main()
