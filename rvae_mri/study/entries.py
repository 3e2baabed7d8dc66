"""What a listing of a study's folder holds, and how a `dataset.json` gives its images their roles."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from rvae_mri.errors import StudyError
from rvae_mri.study import names
from rvae_mri.study.source import Source

_CHANNEL_FILE = re.compile(r"(.+)_(\d{4})")


@dataclass(frozen=True)
class Entry:
    """An image, the folders between the study and it, and its name without a suffix.

    `role` is set where a `dataset.json` states it; the name is then the subject's id. `unusable` says why
    the image is left out whatever its name.
    """

    source: Source
    folders: tuple[str, ...]
    name: str
    role: str | None = None
    unusable: str = ""


@dataclass(frozen=True)
class Gap:
    """A folder in which scans may be missing. It is `blocked` if what it holds could not be seen."""

    folders: tuple[str, ...]
    cause: str
    blocked: bool = True
    has_files: bool = False

    def __str__(self) -> str:
        return f"{'/'.join(self.folders) or 'The folder'} {self.cause}"


@dataclass(frozen=True)
class Description:
    """The `dataset.json` of the Decathlon or of nnU-Net."""

    roles: dict[int, str]
    ignore: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> "Description | None":
        if not any(path.parent.glob("imagesT[rs]")):
            return None
        try:
            stated = json.loads(path.read_bytes())
            channels = stated.get("channel_names") or stated["modality"]
            roles = {int(index): names.role(name) or names.OTHER for index, name in channels.items()}
            ignore = stated.get("labels", {}).get("ignore")
            return cls(roles, () if ignore is None else (int(ignore),))
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise StudyError(
                f"{path} does not give the order of the channels ({error!r}). "
                'It needs, for example, "channel_names": {"0": "FLAIR", "1": "T1"}.'
            ) from error

    def apply(self, entry: Entry) -> list[Entry]:
        path, kind, above = entry.source.path, entry.folders[-1:], entry.folders[:-1]
        if kind in {("labelsTr",), ("labelsTs",)}:
            return [Entry(Source(path, ignore=self.ignore), above, entry.name, names.LESION_MASK)]
        if kind not in {("imagesTr",), ("imagesTs",)}:
            return [entry]
        if (single := _CHANNEL_FILE.fullmatch(entry.name)) and int(single[2]) in self.roles:
            return [Entry(entry.source, above, single[1], self.roles[int(single[2])])]
        return [
            Entry(Source(path, channel if len(self.roles) > 1 else None), above, entry.name, role)
            for channel, role in self.roles.items()
        ]
