#!/usr/bin/env python3
"""Write a GGUF file of random weights in the shape of a Llama-style config.json, for compare_cpu.py.

It needs the packages gguf and numpy. The file is f16 and has no tokenizer: it suits llama-bench,
llama-batched-bench and llama-quantize.
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()

    config = json.loads(args.config.read_bytes())
    hidden, mlp, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_dim = config.get("head_dim") or hidden // heads
    random = np.random.default_rng(0)
    out = gguf.GGUFWriter(args.output, "llama")

    def matrix(name: str, rows: int, cols: int) -> None:
        out.add_tensor(f"{name}.weight", (random.standard_normal((rows, cols), np.float32) * 0.02).astype(np.float16))

    def gain(name: str) -> None:
        out.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))

    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(hidden)
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(mlp)
    out.add_head_count(heads)
    out.add_head_count_kv(kv_heads)
    out.add_key_length(head_dim)
    out.add_value_length(head_dim)
    out.add_rope_dimension_count(head_dim)
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_vocab_size(vocab)
    out.add_tokenizer_model("no_vocab")
    matrix("token_embd", vocab, hidden)
    gain("output_norm")
    if not config.get("tie_word_embeddings"):
        matrix("output", vocab, hidden)
    for layer in range(config["num_hidden_layers"]):
        gain(f"blk.{layer}.attn_norm")
        matrix(f"blk.{layer}.attn_q", heads * head_dim, hidden)
        matrix(f"blk.{layer}.attn_k", kv_heads * head_dim, hidden)
        matrix(f"blk.{layer}.attn_v", kv_heads * head_dim, hidden)
        matrix(f"blk.{layer}.attn_output", hidden, heads * head_dim)
        gain(f"blk.{layer}.ffn_norm")
        matrix(f"blk.{layer}.ffn_gate", mlp, hidden)
        matrix(f"blk.{layer}.ffn_up", mlp, hidden)
        matrix(f"blk.{layer}.ffn_down", hidden, mlp)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main()
