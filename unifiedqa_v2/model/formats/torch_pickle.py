"""Reads `pytorch_model.bin` without PyTorch, and without running anything that it names.

Both of PyTorch's layouts hold a pickle that describes tensors, and their raw bytes. The pickle
may name only the few constructors below, and the bytes are mapped, never loaded whole.
"""

import collections
import errno
import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from unifiedqa_v2.errors import UserError

_DTYPES = {
    "FloatStorage": np.dtype("<f4"),
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
}
_ZIP_MAGIC = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<26xHH")


class _Storage(NamedTuple):
    dtype: np.dtype
    key: str
    size: int


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *fields: _Tensor(*fields[:4])
        if module == "torch" and name in _DTYPES:
            return name
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not part of a tensor")

    def persistent_load(self, identity: Any) -> _Storage:
        _, storage_type, key, _, size, *_ = identity
        return _Storage(_DTYPES[storage_type], key, size)


class TorchFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                zipped = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
                file.seek(0)
                self.tensors, self.starts = _index_zip(file) if zipped else _index_legacy(file)
            storages = [tensor.storage for tensor in self.tensors.values()]
            end = max(self.starts[s.key] + s.size * s.dtype.itemsize for s in storages)
            if end > path.stat().st_size:
                raise ValueError(f"it is cut off, and should have {end:,} bytes")
            # Reads no data, but shows now that each tensor lies inside its storage.
            for name in self.tensors:
                self.read(name, ())
        # A pickle that is damaged can fail in nearly any way.
        except Exception as error:
            # Damage can ask for an impossible offset. Any other error number is the disk's own.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            cause = ascii(str(error) or type(error).__name__)[1:-1][:200]
            raise UserError(f"{path} is not a readable file of PyTorch weights: {cause}") from None

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {str(name): tuple(tensor.shape) for name, tensor in self.tensors.items()}

    def read(self, name: str, index: tuple[slice, ...]) -> np.ndarray:
        storage, offset, shape, strides = self.tensors[name]
        mapped = np.memmap(self.path, storage.dtype, "r", self.starts[storage.key], storage.size)
        width = storage.dtype.itemsize
        # Unlike as_strided, this constructor checks that the view stays inside the buffer.
        view = np.ndarray(
            shape, storage.dtype, mapped, offset * width, [s * width for s in strides]
        )
        return view[index]


def _index_zip(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, int]]:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    starts = {}
    for name, entry in entries.items():
        if name.startswith("data/"):
            if entry.compress_type != zipfile.ZIP_STORED:
                raise ValueError("its tensors were compressed after PyTorch saved them")
            file.seek(entry.header_offset)
            name_and_extra = sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
            starts[name.removeprefix("data/")] = file.tell() + name_and_extra
    return _Unpickler(archive.open(entries["data.pkl"])).load(), starts


def _index_legacy(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, int]]:
    """Before PyTorch 1.6: five pickles, then each storage after an 8-byte count."""
    _magic, _protocol, _system, tensors, keys = (_Unpickler(file).load() for _ in range(5))
    storages = {tensor.storage.key: tensor.storage for tensor in tensors.values()}
    starts, position = {}, file.tell()
    for key in keys:
        starts[key] = position + 8
        position = starts[key] + storages[key].size * storages[key].dtype.itemsize
    return tensors, starts
