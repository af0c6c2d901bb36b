"""An embedding model in ONNX form, from the Hugging Face hub or a folder."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from misstep.core.errors import InputError
from misstep.core.values import JsonObject, decode, digest, well_formed
from misstep.models import hub

USUAL_TOKENS = 256  # of a text, unless the model names its own limit

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_SETTINGS = ("1_Pooling/config.json", "sentence_bert_config.json")
_NEEDS = "an embedding model needs tokenizer.json, and model.onnx or onnx/model.onnx"


class OnnxModel:
    def __init__(self, name: str) -> None:
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise InputError(
                "an embedding model needs the `embeddings` extra: "
                "run pip install '.[embeddings]' in Misstep's checkout"
            )
        find = _finder(name)
        weights, tokenizer = next(filter(None, map(find, _WEIGHTS)), None), find("tokenizer.json")
        if weights is None or tokenizer is None:
            raise InputError(f"{name}: {_NEEDS}")
        self._files = weights.absolute(), tokenizer, *map(find, _SETTINGS)
        stat = weights.stat()
        self.identity = digest([str(weights.resolve()), stat.st_size, stat.st_mtime_ns])

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        # One at a time: on a CPU, padding a batch costs more than batching saves.
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> list[float]:
        import numpy as np  # comes with the extra

        session, tokenizer, by_first_token = _load(*self._files)
        ids = np.array([tokenizer.encode(well_formed(text)).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        inputs = {i.name: known.get(i.name, np.zeros_like(ids)) for i in session.get_inputs()}
        output = session.run(None, inputs)[0][0]
        if output.ndim > 1:  # a vector for each token
            output = output[0] if by_first_token else output.mean(axis=0)
        return list(output.tolist())


@lru_cache(maxsize=2)
def _load(
    weights: Path, tokenizer_file: Path, *settings_files: Path | None
) -> tuple[Any, Any, bool]:
    """Called at the first text that the cache of vectors lacks."""
    import onnxruntime
    import tokenizers

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        settings: JsonObject = {}
        for file in filter(None, settings_files):
            settings |= decode(file.read_bytes())
        truncation = tokenizers.Truncation(settings.get("max_seq_length") or USUAL_TOKENS)
    except Exception as error:  # both libraries raise types of their own
        raise InputError(f"cannot load the model at {weights}: {error}") from None
    tokenizer.padding, tokenizer.truncation = None, truncation
    return session, tokenizer.compile(), bool(settings.get("pooling_mode_cls_token"))


def _finder(name: str) -> Callable[[str], Path | None]:
    folder = Path(name).expanduser()
    if folder.is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    if not re.fullmatch(hub.REPOSITORY_NAME, name):
        raise InputError(f"the embedding model {name!r} is neither a folder nor OWNER/REPO")
    cached = partial(hub.cached, name)
    if not (any(map(cached, _WEIGHTS)) and cached("tokenizer.json")):
        _download(name)
    return cached


def _download(repository: str) -> None:
    """The weights come last, so that their presence shows that the rest is there."""
    files = hub.list_files(repository)
    if weights := next((file for file in _WEIGHTS if file in files), None):
        for file in (*_SETTINGS, "tokenizer.json", f"{weights}_data", weights):
            if file in files:
                hub.download(repository, file)
