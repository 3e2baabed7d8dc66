"""What became of each subject in a job."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from rvae_mri.progress import Progress

if TYPE_CHECKING:
    from rvae_mri.outputs.folder import SubjectRecord

Item = TypeVar("Item")


@dataclass(frozen=True)
class Outcome:
    """The ids that are done, and by id why others failed, or got their maps but could not be scored."""

    done: tuple[str, ...] = ()
    failed: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Any] | None = None
    unscored: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence["SubjectRecord"]) -> "Outcome":
        done = tuple(record.subject for record in records if record.status == "ok")
        return cls(done, {record.subject: record.message for record in records if record.status != "ok"})


def counted(items: Iterable[Item], label: str, total: int, progress: Progress) -> Iterator[Item]:
    progress(label, 0, total)
    for done, item in enumerate(items, 1):
        progress(label, done, total)
        yield item
