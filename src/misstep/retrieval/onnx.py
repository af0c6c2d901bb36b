"""An embedding model in ONNX form, from the Hugging Face hub or a folder."""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from misstep.core.errors import InputError
from misstep.core.values import decode, digest, well_formed

MOST_TOKENS = 256

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_NEEDS = "an embedding model needs tokenizer.json, and model.onnx or onnx/model.onnx"


class OnnxModel:
    def __init__(self, name: str) -> None:
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise InputError("this retriever needs an extra: pip install 'misstep[embeddings]'")
        find = _finder(name)
        weights, tokenizer = next(filter(None, map(find, _WEIGHTS)), None), find("tokenizer.json")
        if weights is None or tokenizer is None:
            raise InputError(f"{name}: {_NEEDS}")
        self._files = weights.absolute(), tokenizer, find("1_Pooling/config.json")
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
def _load(weights: Path, tokenizer_file: Path, pooling_file: Path | None) -> tuple[Any, Any, bool]:
    """Called at the first text that the cache of vectors lacks."""
    import onnxruntime
    import tokenizers

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        pooling = decode(pooling_file.read_bytes()) if pooling_file else {}
    except Exception as error:  # both libraries raise types of their own
        raise InputError(f"cannot load the model at {weights}: {error}") from None
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(MOST_TOKENS)
    return session, tokenizer.compile(), bool(pooling.get("pooling_mode_cls_token"))


def _finder(name: str) -> Callable[[str], Path | None]:
    folder = Path(name).expanduser()
    if folder.is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise InputError(f"the embedding model {name!r} is neither a folder nor OWNER/REPO")
    return _hub_finder(name)


def _hub_finder(repository: str) -> Callable[[str], Path | None]:
    """A model that is already in the hub's cache is used without going online."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub

    def cached(file: str) -> Path | None:
        path = hub.try_to_load_from_cache(repository, file)
        return Path(path) if isinstance(path, str) else None

    if not (any(map(cached, _WEIGHTS)) and cached("tokenizer.json")):
        try:
            files = hub.list_repo_files(repository)
            weights = next((file for file in _WEIGHTS if file in files), "")
            for file in ("1_Pooling/config.json", "tokenizer.json", f"{weights}_data", weights):
                if weights and file in files:
                    hub.hf_hub_download(repository, file)
        except Exception as error:  # the client raises many unrelated types
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(f"cannot download {repository} from Hugging Face: {cause}") from None
    return cached
