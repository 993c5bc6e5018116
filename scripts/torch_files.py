"""Have torch.save write the files in internal/weights/checkpoint/testdata, and a model's shards in testdata/saved.

    python scripts/torch_files.py

The tensors are views of every kind. tensors.safetensors has the same numbers, contiguous.
"""

import json
import shutil
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
FILES = ROOT / "internal" / "weights" / "checkpoint" / "testdata"
MODEL, SAVED = ROOT / "testdata" / "models" / "llama-tied", ROOT / "testdata" / "saved" / "llama-tied"


def views() -> Any:  # noqa: ANN401
    """Return a state dict in which most tensors share one storage."""
    whole = torch.randn(6, 10)
    labelled: Any = whole.half()
    labelled.label = "an attribute"
    state: Any = OrderedDict(
        whole=whole,
        again=whole,
        rows=whole[2:5],
        columns=whole[:, 3:7],
        transposed=whole.T,
        every_other=whole[1::2, ::3],
        repeated=whole[4].expand(3, 10),
        permuted=whole.view(2, 3, 10).permute(2, 0, 1),
        parameter=torch.nn.Parameter(whole.bfloat16()),
        labelled=labelled,
        doubles=torch.randn(4, 3, dtype=torch.float64).T,
        fp8=whole.to(torch.float8_e4m3fn)[1:, 2:],
        words=torch.randint(-(2**31), 2**31, (3, 4), dtype=torch.int32).T,
        codes=torch.randint(-128, 128, (300,), dtype=torch.int8)[-5:],
        scalar=whole[3, 3],
        empty=whole[:0],
        mask=whole > 0,
        steps=2**40,
        loss=0.5,
    )
    state._metadata = {"": {"version": 1}}  # noqa: SLF001
    return state


def write_tensors() -> None:
    """Write the same tensors in each form, and files that hold more than tensors."""
    state = views()
    torch.save(state, FILES / "archive.bin")
    torch.save(dict(state), FILES / "protocol-5.bin", pickle_protocol=5)
    torch.save(state, FILES / "stream.bin", _use_new_zipfile_serialization=False)
    tensors = {name: t.detach() for name, t in state.items() if isinstance(t, torch.Tensor)}
    tensors["doubles"] = tensors["doubles"].float()
    plain = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    safetensors.torch.save_file(plain, FILES / "tensors.safetensors")
    torch.save(torch.nn.Linear(1, 1), FILES / "module.bin")
    torch.save({"state_dict": {"w": torch.ones(1)}}, FILES / "nested.bin")
    torch.save({"w": torch.ones(1)._neg_view()}, FILES / "negated.bin")  # noqa: SLF001


def write_model() -> None:
    """Save a tiny checkpoint as transformers 4 did, in two shards, and load it again."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    state = model.state_dict()
    shards = {name: f"pytorch_model-0000{1 + ('layers.1' in name)}-of-00002.bin" for name in state}
    for shard in set(shards.values()):
        own = OrderedDict((name, t) for name, t in state.items() if shards[name] == shard)
        torch.save(own, SAVED / shard)
    (SAVED / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}, indent=2))
    shutil.copy(MODEL / "config.json", SAVED)
    torch.testing.assert_close(transformers.AutoModelForCausalLM.from_pretrained(SAVED).state_dict(), state)


def main() -> None:
    """Write them all."""
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    for folder in FILES, SAVED:
        folder.mkdir(parents=True, exist_ok=True)
    write_tensors()
    write_model()


if __name__ == "__main__":
    main()
