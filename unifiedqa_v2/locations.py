"""Where the bundled cards and gin files, prepared data and caches live."""

import os
from pathlib import Path

import platformdirs
from etils import epath

from unifiedqa_v2.errors import UserError

_PACKAGE = Path(__file__).parent
# A wheel carries the data folders inside the package; a checkout has them beside it.
_BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

CARDS_DIR = _BUNDLED / "tasks"
GIN_DIR = _BUNDLED / "gin"


def user_path(name: str | os.PathLike[str]) -> epath.Path:
    """A local or a gs:// path, as a user typed it."""
    scheme, is_url, _ = os.fspath(name).partition("://")
    if is_url and scheme != "gs":
        raise UserError(f"{name}: a path is local, or starts with gs://")
    return epath.Path(name).expanduser()


def data_dir(chosen: str | os.PathLike[str] | None = None) -> epath.Path:
    """The folder of prepared datasets and token caches."""
    default = os.environ.get("UQA_DATA_DIR") or platformdirs.user_data_dir("unifiedqa_v2")
    return user_path(chosen or default)


def cache_dir() -> Path:
    """A local folder for what can be made again, such as compiled programs."""
    return Path(os.environ.get("UQA_CACHE_DIR") or platformdirs.user_cache_dir("unifiedqa_v2"))
