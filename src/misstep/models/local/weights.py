"""Finding the GGUF file that a `local` model name means, and fetching it if need be."""

import re
import sys
from pathlib import Path

from filelock import FileLock

from misstep.core.errors import InputError, unknown
from misstep.files.atomic import draft_of
from misstep.home import cache_folder
from misstep.models import hub

REPOSITORY = "ibm-granite/granite-4.0-350m"  # Apache-2.0
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
FILES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")

_PREFERRED = ("q8_0", "q6_k", "q5_k_m", "q4_k_m")


def gguf_path(name: str) -> Path:
    """`name` is empty for the embedded model, a file, or `OWNER/REPO[:PART OF A FILE NAME]`."""
    if name in ("", REPOSITORY):
        return _embedded()
    path = Path(name).expanduser()
    if not path.is_file():
        if not re.fullmatch(rf"{hub.REPOSITORY_NAME}(?<!\.gguf)(:.+)?", name):
            raise InputError(f"local/{name}: there is no such file, and it is not OWNER/REPO")
        path = _from_hub(name)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is not a GGUF file")
    return path


def _embedded() -> Path:
    target = cache_folder("models") / f"granite-4.0-350m-{REVISION[:8]}-q8_0.gguf"
    if target.exists():
        return target
    from misstep.models.local.convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print(f"Fetching {REPOSITORY} (705 MB, Apache-2.0), once.", file=sys.stderr)
            files = [hub.download(REPOSITORY, file, REVISION) for file in FILES]
            print(f"Converting it to {target}", file=sys.stderr)
            with draft_of(target) as draft:
                convert(files[0].parent, draft)
    return target


def _from_hub(name: str) -> Path:
    repository, _, wanted = name.partition(":")
    chosen = choose_files(repository, hub.list_files(repository), wanted)
    paths = [hub.download(repository, file) for file in chosen]
    return paths[0]


def choose_files(repository: str, files: list[str], wanted: str) -> list[str]:
    """One model among a repository's files: the first file, then its other shards."""
    models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f)
    if not models:
        raise InputError(
            f"{repository} has no GGUF file, and `local` reads no other kind of weights. Name a "
            "repository that has one (such names often end in -GGUF), or serve this model "
            "yourself and pass --model openai/NAME --base-url URL"
        )
    for hint in (wanted.lower(),) if wanted else (*_PREFERRED, ""):
        if fitting := [file for file in models if hint in file.lower()]:
            stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "-0", fitting[0])
            return [file for file in fitting if file.startswith(stem)]
    raise InputError(f"{repository}: {unknown('file', wanted, models)}")
