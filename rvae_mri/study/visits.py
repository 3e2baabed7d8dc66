"""Which subjects are visits of one person, going by their folders and ids."""

import re
from collections import Counter
from collections.abc import Collection

from rvae_mri.study.folders import Key

MOST_VISITS = 12

_VISIT = (
    r"ses-(.+)|(?:session|visit|timepoint|tp)[-_ ]?\d+"
    r"|baseline|follow[-_ ]?up[-_ ]?\d*|(?:pre|post)(?:[-_ ]?op)?"
)
_ENDS_IN_VISIT = re.compile(rf"(.+?)[-_ ]({_VISIT})", re.IGNORECASE)
# As a folder of its own, more is taken for a visit than at the end of an id, such as `ms_study1`.
_SESSION = re.compile(rf"{_VISIT}|(?:study|time)[-_ ]?\d+|v\d|(?:19|20)\d\d-?[01]\d-?[0-3]\d", re.IGNORECASE)
_BRATS_VISIT = re.compile(r"(BraTS-[A-Z]+-\d{5})-(\d{3})")
# These name a visit in one study and a person in the next.
_TIME = r"months?|weeks?|years?|days?|mo|wk|yr|[dmwy]"
_NUMBERED = re.compile(
    rf"(.+?)([-_ /])((?:scan|exam|mri?|fu|[tv]|{_TIME})[-_ ]?\d{{1,2}}|\d{{1,2}}(?:{_TIME})|bl|\d{{1,2}})",
    re.IGNORECASE,
)
_GROUP = re.compile(
    r"(?:.*/)?(?:site|cent(?:er|re)|hospital|scanner|batch|group|cohort|wave|part|fold|set)[-_ ]?\d*",
    re.IGNORECASE,
)


def is_session(name: str) -> bool:
    return bool(_SESSION.fullmatch(name))


def find_visits(keys: Collection[Key]) -> tuple[dict[Key, tuple[str, str]], list[Key]]:
    """The person and the session of each key, and the keys that may be visits but count as people."""
    visits = {key: _stated(key) or ("_".join(key), "") for key in keys}
    numbered = {
        key: match for key in keys if not visits[key][1] and (match := _NUMBERED.fullmatch("/".join(key)))
    }
    stems, labels = (Counter(match[group] for match in numbered.values()) for group in (1, 3))
    doubtful = []
    for key, match in numbered.items():
        stem, separator, label = match.groups()
        if stems[stem] > MOST_VISITS or _GROUP.fullmatch(stem):
            continue
        after_an_id, worded, is_folder = stem[-1].isdigit(), not label.isdigit(), separator == "/"
        if after_an_id and (worded or is_folder):
            visits[key] = stem.replace("/", "_"), label
        elif stems[stem] > 1 and (after_an_id or is_folder or labels[label] > 1):
            doubtful.append(key)
    return visits, doubtful


def _stated(key: Key) -> tuple[str, str] | None:
    if len(key) > 1 and (session := _SESSION.fullmatch(key[-1])):
        return "_".join(key[:-1]), session[1] or session[0]
    if visit := _ENDS_IN_VISIT.fullmatch("_".join(key)):
        return visit[1], visit[3] or visit[2]
    if visit := _BRATS_VISIT.fullmatch(key[-1]):
        return visit[1], visit[2]
    return None
