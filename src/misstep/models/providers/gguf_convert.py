"""Converting Granite's published weights to a Q8_0 GGUF file, with NumPy alone."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

_LAYER_PARTS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "shared_mlp.output_linear": "ffn_down",
}


def convert(folder: Path, target: Path) -> None:
    """Write the weights and tokenizer in `folder` to the GGUF file `target`."""
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, folder, config)
    for name, weights in _tensors(_Safetensors(folder / "model.safetensors"), config):
        if weights.ndim == 1:
            writer.add_tensor(f"{name}.weight", weights)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(f"{name}.weight", gguf.quants.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _Safetensors:
    """A memory-mapped file of BF16 tensors, which are read as float32."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            self.index = json.loads(file.read(size))
        self.data = np.memmap(path, np.uint8, "r", offset=8 + size)

    def __getitem__(self, name: str) -> Weights:
        entry = self.index[f"model.{name}.weight"]
        start, end = entry["data_offsets"]
        widened = np.array(self.data[start:end].view("<u2"), np.uint32)
        widened <<= 16  # BF16 is the top half of a float32
        return widened.view(np.float32).reshape(entry["shape"])


def _tensors(source: _Safetensors, config: dict[str, Any]) -> Iterator[tuple[str, Weights]]:
    yield "token_embd", source["embed_tokens"]  # tied, so it is the output matrix too
    yield "output_norm", source["norm"]
    for number in range(config["num_hidden_layers"]):
        theirs, ours = f"layers.{number}", f"blk.{number}"
        for part, name in _LAYER_PARTS.items():
            yield f"{ours}.{name}", source[f"{theirs}.{part}"]
        for letter, heads in (("q", "num_attention_heads"), ("k", "num_key_value_heads")):
            projection = source[f"{theirs}.self_attn.{letter}_proj"]
            yield f"{ours}.attn_{letter}", _interleaved(projection, config[heads])
        gate, up = np.split(source[f"{theirs}.shared_mlp.input_linear"], 2)
        yield f"{ours}.ffn_gate", gate
        yield f"{ours}.ffn_up", up


def _interleaved(weights: Weights, heads: int) -> Weights:
    """Reorder each head's rows: llama.cpp rotates neighbouring pairs, not the two halves."""
    halves = weights.reshape(heads, 2, len(weights) // heads // 2, -1)
    return halves.swapaxes(1, 2).reshape(weights.shape)


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        text = tokens[added["id"]] = added["content"]
        control = added["special"] or (text.startswith("<|") and text.endswith("|>"))
        kinds[added["id"]] = gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list([tokens[number] for number in range(config["vocab_size"])])
    writer.add_token_types([kinds[number] for number in range(config["vocab_size"])])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text(encoding="utf-8"))
