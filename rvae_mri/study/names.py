"""What the name of a file or a series says about the image. Only whole words count, in any letter case."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rvae_mri.contrasts import CONTRASTS

LESION_MASK = "lesion_mask"
BRAIN_MASK = "brain_mask"
BARE_MASK = "mask"
PERFUSION = "perfusion"  # or CT
OTHER = "other"  # recognised, and of no use: enhanced T1, phase images, outlines of anatomy
MASKS = (LESION_MASK, BRAIN_MASK, BARE_MASK)


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONTRAST_OF = {token: c.name for c in CONTRASTS.values() for token in (c.name, *c.tokens)}
_LESION = _set("lesion lesions wmh abwmh consensus gold groundtruth truth gt ot")
_DISEASE = _set("tumor tumour glioma stroke infarct edema oedema bleed haemorrhage hemorrhage contusion")
_OUTLINE = _set("seg segm segmentation segmentations label labels roi manualsegmentation")
_MASK = _set("mask masks msk brainmask")
_BRAIN = _set("brain brainmask bet icv")
_ANATOMY = _set(
    "wm gm csf tissue pve pvc dseg probseg aseg aparc svreg hemi cerebrum skull head face deface "
    "vent ventricle ventricles hippocampus thalamus cerebellum brainstem cortex cc nawm nwmh"
)
_DRAWING = _set(
    "rater reader expert annotation annotations corrected edited drawn bin binary whole total true ground "
    "registered resampled native space desc derivatives"
)
_PERFUSION = _set("cbf cbv rcbf rcbv mtt ttp tmax pwi 4dpwi ct ncct cta ctp")
_ENHANCED = _set("ce gd gad gado post postcontrast km")
_NOT_A_SCAN = _set("phase pha ph imag mip mnip localizer scout fa colfa")
_NOT_THIS = {"t1": _set("map rho"), "t2": _set("map"), "adc": _set("exp")}
# Scans that are not the plain contrast: their name, the words beside the plain one's, and their own words.
# Each is `OTHER` unless the table of contrasts has a row of that name.
_VARIANTS = {
    "t1": ("t1ce", _ENHANCED | {"c"}, _set("t1c t1ce t1gd t1post t1wks gado")),
    "t2": ("t2star", _set("star hemo fl2d fl3d gre ffe"), _set("t2star t2starw")),
}
_VARIANT_OF = {word: name for name, _, own in _VARIANTS.values() for word in own}
_DESCRIPTIVE = _set(
    "2d 3d ax axial tra sag cor mr mri mni brain img image raw orig preprocessed reg n4 w final manual"
)

_TELLING = frozenset({*_CONTRAST_OF, *_VARIANT_OF}) | _LESION | _OUTLINE | _MASK | _PERFUSION


def _any_of(found: Iterable[str]) -> str:
    return "|".join(sorted(found))


_GLUED = re.compile(rf"(?:[23]d|ax|sag|cor)?(t[12]w?(?=flair))?({_any_of(_TELLING)})(?:wi?|[23]d)?(mni)?")
_GLUED_MASK = re.compile(
    rf"(?P<before>{_any_of(_CONTRAST_OF)})?(?P<what>lesions?|wmh|{_any_of(_DISEASE)})?"
    rf"(?P<kind>mask|seg|roi)?(?P<after>{_any_of(_CONTRAST_OF)})?"
)
_PHRASES = (
    (re.compile(r"(?<![a-z])(?:dark[\W_]?fluid|da[\W_]fl)(?![a-z])"), "_flair_"),
    (re.compile(r"(?<![a-z0-9])(?:to|space)[\W_]+(?:t[12]w?|flair|dwi)(?![a-z0-9])"), "_"),
    (re.compile(r"(?<![a-z0-9])label-l(?![a-z0-9])"), "label_lesion"),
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
    return tuple(part for word in _WORD.findall(name) for part in _parts(word) if part)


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


def is_enhanced(name: str) -> bool:
    return bool(_ENHANCED.intersection(words(name)))


def other_subject_matter(mask: str, known: str) -> list[str]:
    """The words for what a mask outlines, if that may be no lesion: `putamen` in `p1_putamen_seg`.

    No list of anatomy is whole, so any longer word counts that is not among the `known` ones of its scans.
    """
    found = words(mask)
    if (_LESION | _DISEASE).intersection(found):
        return []
    usual = _TELLING | _DESCRIPTIVE | _DRAWING | {*words(known)}
    return [word for word in found if word.isalpha() and len(word) > 3 and word not in usual]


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


def _parts(word: str) -> tuple[str | None, ...]:
    if glued := _GLUED.fullmatch(word):
        return glued.groups()
    if (glued := _GLUED_MASK.fullmatch(word)) and (glued["what"] or glued["kind"]):
        return glued.group("before", "after", "what", "kind")  # a name that ends in a contrast is a scan's
    return (word,)


def _mask_role(found: tuple[str, ...]) -> str | None:
    if _LESION.intersection(found):
        last_word_is_a_scan = found[-1] in _CONTRAST_OF and not (_MASK | _OUTLINE).intersection(found)
        return None if last_word_is_a_scan and not is_vocabulary("_".join(found)) else LESION_MASK
    if not _MASK.intersection(found) and not _OUTLINE.intersection(found):
        return None
    if _ANATOMY.intersection(found):
        return OTHER
    if _OUTLINE.intersection(found) or _DISEASE.intersection(found):
        return LESION_MASK
    return BRAIN_MASK if _BRAIN.intersection(found) else BARE_MASK


def _scan_role(found: tuple[str, ...]) -> str | None:
    named = list(dict.fromkeys(_CONTRAST_OF[word] for word in found if word in _CONTRAST_OF))
    variant = next((_VARIANT_OF[word] for word in found if word in _VARIANT_OF), None)
    if not named and _PERFUSION.intersection(found):
        return PERFUSION
    if not named and not variant:
        return None
    if {"t1", "flair"} <= {*named} or {"pd", "t2"} <= {*named} or _NOT_A_SCAN.intersection(found):
        return OTHER
    # FLAIR and SWI are kinds of T2, and ADC is made from DWI: the narrower word wins.
    contrast = next((narrow for narrow in ("flair", "swi", "adc") if narrow in named), variant or named[0])
    if _NOT_THIS.get(contrast, frozenset()).intersection(found):
        return OTHER
    if contrast in _VARIANTS and _VARIANTS[contrast][1].intersection(found):
        contrast = _VARIANTS[contrast][0]
    return _CONTRAST_OF.get(contrast, OTHER)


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
    if entities.get("part", "mag") != "mag":
        return OTHER
    return role(f"{suffix}_ce" if "ce" in entities else suffix)
