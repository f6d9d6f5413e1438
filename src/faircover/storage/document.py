"""Files of strict JSON."""

import json
import os
from pathlib import Path
from typing import Any

from faircover.core.errors import InputError
from faircover.storage.atomic import atomic_path


def write_document(
    path: str | os.PathLike[str], document: dict[str, Any], *, private: bool = False
) -> None:
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    with atomic_path(path, private=private) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_document(path: str | os.PathLike[str], kind: str = "a saved predictor") -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not {kind}, or is truncated: it is not valid JSON ({error})"
        ) from error
