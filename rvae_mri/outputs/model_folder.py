"""A model folder: when its model may be replaced without `--overwrite`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rvae_mri.config import Settings
from rvae_mri.errors import ModelError, OverwriteError
from rvae_mri.files import sweep
from rvae_mri.model_card import CARD_NAME, ModelCard
from rvae_mri.outputs.destination import CACHE, claim, exclusive
from rvae_mri.parallel import parallel_map
from rvae_mri.study import Study
from rvae_mri.study.identity import is_among

CHECKPOINT = "checkpoint.safetensors"


@contextmanager
def training_in(
    folder: Path, study: Study, asked: Settings, started_from: str | None, *, overwrite: bool
) -> Iterator[ModelCard | None]:
    """Hold the folder for a training, and yield the model that it has, if that was trained alike."""
    names = (CARD_NAME, "weights-*.safetensors", CHECKPOINT, CACHE)
    claim(folder, "model", names, study, recognised=_card(folder) is not None)
    with exclusive(folder, "training"):
        card = _card(folder)
        if why := _unlike(folder, card, asked, started_from, study):
            if not overwrite:
                raise OverwriteError(f"{folder} holds a model that would be lost, with its results: {why}.")
            card = None
        sweep(folder)
        yield card


def require_same_cohort(folder: Path, card: ModelCard, study: Study, workers: int | None) -> None:
    """A study may grow, and some scans may change. It may not be another, or have shrunk."""
    total = card.training.subject_count
    kept = sum(parallel_map(lambda subject: is_among(subject, card.training.sets[0]), study, workers))
    if kept < total and (len(study) < total or 2 * kept < total):
        raise OverwriteError(
            f"{folder} holds a model that would be lost: it was trained on {total} subjects, and the "
            f"study {study.root.name} has {kept or 'none'} of them."
        )


def _card(folder: Path) -> ModelCard | None:
    try:
        return ModelCard.read(folder)
    except ModelError:
        return None


def _unlike(folder: Path, card: ModelCard | None, asked: Settings, start: str | None, study: Study) -> str:
    if card is None:
        return "it is damaged, or from a newer version" if (folder / CARD_NAME).exists() else ""
    found, contrasts = card.differences(asked, start), card.settings.preparation.contrasts
    if not found and contrasts != study.contrasts:
        found = [f"the contrasts are {', '.join(contrasts)} there but {', '.join(study.contrasts)} here"]
    return "; ".join(found)
