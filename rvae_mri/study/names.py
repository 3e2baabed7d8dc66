"""What the name of a file or a series says about the image. Only whole words count, in any letter case."""

import re
from functools import lru_cache

from rvae_mri.contrasts import CONTRASTS

LESION_MASK = "lesion_mask"
BRAIN_MASK = "brain_mask"
BARE_MASK = "mask"
PERFUSION = "perfusion"  # or CT
OTHER = "other"  # recognised, and of no use: enhanced scans, phase images, tissue maps
MASKS = (LESION_MASK, BRAIN_MASK, BARE_MASK)


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONTRAST_OF = {token: contrast.name for contrast in CONTRASTS.values() for token in contrast.tokens}
_LESION = _set("lesion lesions lesionmask wmh consensus gold groundtruth truth gt ot")
_OUTLINE = _set("seg segm segmentation segmentations label labels roi manualsegmentation")
_MASK = _set("mask masks msk brainmask")
_BRAIN = _set("brain brainmask bet icv")
_ANATOMY = _set(
    "wm gm csf tissue pve pvc dseg probseg aseg aparc svreg hemi cerebrum ventricles skull head face deface"
)
_PERFUSION = _set("cbf cbv rcbf rcbv mtt ttp tmax pwi 4dpwi ct ncct cta ctp")
_OTHER_SCANS = _set("t1c t1ce t1gd t1post t1wks t2star t2starw gado")
_NOT_PLAIN = _set("ce gd gad gado post postcontrast km phase pha ph imag mip mnip localizer scout fa colfa")
_NOT_THIS = {"t1": _set("c map rho"), "t2": _set("star hemo fl2d fl3d gre ffe map"), "adc": _set("exp")}
_DESCRIPTIVE = _set("2d 3d ax axial tra sag cor mr mri mni brain img image raw orig preprocessed reg n4 w")

_TELLING = frozenset(_CONTRAST_OF) | _LESION | _OUTLINE | _MASK | _PERFUSION | _OTHER_SCANS
_GLUED = re.compile(
    rf"(?:[23]d|ax|sag|cor)?(t[12]w?(?=flair))?({'|'.join(sorted(_TELLING))})(?:[23]d)?(mni)?"
)
_PHRASES = (
    (re.compile(r"(?<![a-z])(?:dark[\W_]?fluid|da[\W_]fl)(?![a-z])"), "_flair_"),
    (re.compile(r"(?<![a-z0-9])(?:to|space)[\W_]+(?:t[12]w?|flair|dwi)(?![a-z0-9])"), "_"),
    (re.compile(r"\+\s*c(?![a-z])"), "_ce_"),
    (re.compile(r"\*"), "_star_"),
)
_WORD = re.compile(r"[^\W_]+")
_BIDS_NAME = re.compile(r"sub-[^_]+((?:_[a-z]+-[^_]+)*)_([^\W_]+)")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The name's words in lower case, with usual compounds such as `3DT1` and `FLAIRmni` taken apart."""
    name = name.lower()
    for phrase, meaning in _PHRASES:
        name = phrase.sub(meaning, name)
    found: list[str] = []
    for word in _WORD.findall(name):
        glued = _GLUED.fullmatch(word)
        found.extend(filter(None, glued.groups()) if glued else [word])
    return tuple(found)


@lru_cache(maxsize=4096)
def role(name: str) -> str | None:
    """A contrast, a kind of mask, `PERFUSION`, `OTHER`, or None if the name does not tell."""
    if bids := _BIDS_NAME.fullmatch(name):
        return _bids_role(dict(pair.split("-", 1) for pair in bids[1].lower().split("_")[1:]), bids[2])
    found = words(name)
    if kind := _mask_role(found):
        # BrainSuite names the brain mask of SCAN `SCAN.mask`.
        dotted = kind == BARE_MASK and name.lower().endswith(".mask") and contrast_in(name)
        return BRAIN_MASK if dotted else kind
    return _scan_role(found)


def contrast_in(name: str) -> str | None:
    """The first contrast that the name mentions, whatever the image is."""
    return next((_CONTRAST_OF[word] for word in words(name) if word in _CONTRAST_OF), None)


def label(name: str) -> str:
    """The part of a name that may be a subject's id: what precedes its telling words, or else follows."""
    spans = [(match, words(match[0])) for match in _WORD.finditer(name)]
    telling = [index for index, (_, found) in enumerate(spans) if _TELLING.intersection(found)]
    for part in (spans[: telling[0]], spans[telling[-1] + 1 :]) if telling else (spans,):
        own = [match for match, found in part if not _DESCRIPTIVE.issuperset(found)]
        if own:
            return name[part[0][0].start() : own[-1].end()]
    return ""


def without(name: str, prefix: str) -> str:
    """The name less a prefix, if that ends where a word does."""
    rest = name[len(prefix) :]
    return rest[1:] if name.startswith(prefix) and rest and not rest[0].isalnum() else name


def trimmed(name: str) -> str:
    """The name less the descriptive words that end it: `p1` of `p1_ax_brain`."""
    own = [word.end() for word in _WORD.finditer(name) if word[0].lower() not in _DESCRIPTIVE]
    return name[: own[-1]] if own else name


def is_vocabulary(name: str) -> bool:
    """Whether every word of the name describes an image, so that none can be an id."""
    return all(word in _TELLING or word in _DESCRIPTIVE for word in words(name))


def _mask_role(found: tuple[str, ...]) -> str | None:
    if _LESION.intersection(found):
        last_word_is_a_scan = found[-1] in _CONTRAST_OF and not (_MASK | _OUTLINE).intersection(found)
        return None if last_word_is_a_scan and not is_vocabulary("_".join(found)) else LESION_MASK
    if not _MASK.intersection(found) and not _OUTLINE.intersection(found):
        return None
    if _ANATOMY.intersection(found):
        return OTHER
    if _OUTLINE.intersection(found) or {"tumor", "tumour", "stroke"}.intersection(found):
        return LESION_MASK
    return BRAIN_MASK if _BRAIN.intersection(found) else BARE_MASK


def _scan_role(found: tuple[str, ...]) -> str | None:
    named = list(dict.fromkeys(_CONTRAST_OF[word] for word in found if word in _CONTRAST_OF))
    if not named:
        return PERFUSION if _PERFUSION.intersection(found) else OTHER if _OTHER_SCANS & {*found} else None
    if {"t1", "flair"} <= {*named} or {"pd", "t2"} <= {*named}:
        return OTHER
    # FLAIR and SWI are kinds of T2, and ADC is made from DWI: the narrower word wins.
    contrast = next((narrow for narrow in ("flair", "swi", "adc") if narrow in named), named[0])
    vetoed = (_NOT_PLAIN | _OTHER_SCANS | _NOT_THIS.get(contrast, frozenset())).intersection(found)
    return OTHER if vetoed else contrast


def _bids_role(entities: dict[str, str], suffix: str) -> str | None:
    """In BIDS the suffix says what an image is, and `acq-FLAIR` or `space-T1w` does not."""
    if suffix.lower() == "msk":
        return LESION_MASK
    if suffix.lower() in {"mask", "roi", "seg", "dseg"}:
        what = {entities.get("label"), entities.get("desc")}
        if what & {"l", *_LESION}:
            return LESION_MASK
        if "brain" in what:
            return BRAIN_MASK
        if "label" in entities:
            return OTHER
    if "ce" in entities or entities.get("part", "mag") != "mag":
        return OTHER
    return role(suffix)
