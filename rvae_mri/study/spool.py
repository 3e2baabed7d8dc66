"""What is costly to read and will be wanted again, kept on disk so that memory does not grow with a study."""

import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO

import numpy as np

from rvae_mri.geometry import Array, Box, bounding_box


class Spool:
    """Bytes by key, in a temporary file that has no name and so ends with the process, even if killed."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: IO[bytes] | None = None
        self._spans: dict[object, tuple[int, int]] = {}

    def get(self, key: object) -> bytes | None:
        with self._lock:
            if not self._file or key not in self._spans:
                return None
            start, length = self._spans[key]
            self._file.seek(start)
            return self._file.read(length)

    def put(self, key: object, content: bytes) -> None:
        """Keep it, unless the spool would then take over a fifth of the disk's room."""
        with self._lock:
            if not self._file:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, 2)
            if 4 * (start + len(content)) < shutil.disk_usage(self._folder or tempfile.gettempdir()).free:
                self._spans[key] = start, self._file.write(content)


class ScanSpool(Spool):
    """Decoded voxels, in their file's own type and without their empty margins."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._layouts: dict[str, tuple[tuple[int, ...], np.dtype, Box]] = {}

    def keep(self, key: str, data: Array) -> None:
        box = bounding_box(data != 0)
        self._layouts[key] = data.shape, data.dtype, box
        self.put(key, data[box].tobytes("F"))

    def recall(self, key: str) -> Array | None:
        if (content := self.get(key)) is None:
            return None
        shape, dtype, box = self._layouts[key]
        data = np.zeros(shape, dtype, order="F")
        data[box] = np.frombuffer(content, dtype).reshape(data[box].shape, order="F")
        return data
