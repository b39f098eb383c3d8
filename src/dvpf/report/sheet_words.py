"""What the report's first sheet tells a signatory: what was assessed, on whose rows, and what is left open."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dvpf.audit.measurements import Findings, FunnelMetadata
from dvpf.audit.results import Audit
from dvpf.audit.sections.inversion import INVERSION
from dvpf.report.sheet_figures import joined, lacks_new_photos, plainly, readings

SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_FLAG_OR_CODE = re.compile(r"(?<!\S)--[a-z]|`")
# The verdict's limits that `limits` or the table gives in plainer words. Any other is shown as it stands.
_RETOLD = ("attributes that were not named.", "other populations.", "several records of one person.", "inversion.")


@dataclass(frozen=True)
class Entry:
    level: str  # its class in the style sheet
    title: str
    text: str


def without_advice(message: str) -> str:
    """Drop the sentences that tell an engineer what to type. The first one is the finding, and always stays."""
    finding, *rest = SENTENCE_END.split(message)
    return " ".join([finding, *(sentence for sentence in rest if not _FLAG_OR_CODE.search(sentence))])


def _subject(audit: Audit) -> Entry:
    text = (
        "A model turns each photo, or other record, into a row of numbers. Such a raw row identifies the person, and "
        "also tells attributes such as gender, race and age. "
    )
    if audit.released:
        text += "A funnel changes the row into a template, which should stay useful and tell less."
    else:
        text += "No funnel was assessed, which would make the rows tell less: here the templates are the rows as given."
    return Entry("about", "What was assessed.", text)


def _stored(audit: Audit) -> Entry:
    text = (
        f"Templates of {audit.final.width:,} numbers. Made from faces or voices, they are still biometric data. The "
        "audit did not check whether photos or raw rows are kept as well, and nothing here protects those."
    )
    return Entry("about", "What is stored.", text)


def _training(funnel: FunnelMetadata, enrolled_rows: int) -> Entry:
    provenance = funnel.model_extra or {}
    sources = [*provenance.get("data", ()), *provenance.get("unlabelled", ())]
    text = f"Rows of {joined(sources)}" if sources else "Rows that are not on record"
    if enrolled_rows:
        text += (
            f", and {enrolled_rows:,} rows of the enrolled people (the fitted rows). The funnel therefore tells who "
            "is enrolled, even after they are deleted, and must be guarded as the templates are."
        )
    else:
        text += ". A funnel can tell whose rows trained it, so it must be kept as private as they are."
    return Entry("about", "What the funnel was trained on.", text)


def _attacker(audit: Audit) -> Entry:
    holds = "the templates and the funnel" if audit.funnel and audit.funnel.kind != "table" else "the templates"
    text = f"Someone who has obtained {holds}, and learns from {audit.data.rows['attack']:,} other, labelled rows."
    return Entry("about", "Who the attacker is.", text)


def _rows_of(found: Findings, part: str) -> str:
    data = found.data
    return f"{data.rows[part]:,} rows of {data.names[part]}"


def _whose_rows(audit: Audit) -> Entry:
    whom = {"enrolled": " (the enrolled people)", "later": " (later people, not enrolled at the fit)"}
    leakage = [
        _rows_of(found, "test") + (whom[group] if audit.data.enrolled_rows else "")
        for group, found in audit.groups.items()
    ]
    if any(one.second_data for one in audit.final.leakage.values()):
        leakage.append(f"a second data set, {audit.data.names['second']}")
    matching = [
        f"{one.protocol}, from {audit.data.names[part]}" for part, one in audit.final.utility.scored_pairs().items()
    ]
    text = f"Leakage: {joined(leakage) or 'not measured'}. Matching: {joined(matching) or 'not measured'}."
    if guessers := list(audit.data.model_labelled.values()):
        accuracies = joined([f"{one.least_accuracy:.0%} for {one.attribute}" for one in guessers])
        text += (
            f" The labels are a model's guesses (model-labelled), right perhaps only {accuracies}. True labels "
            "often give higher figures; “at worst” allows for that."
        )
    if public := audit.data.public_data:
        title = "None of these figures was measured on your people."
        return Entry("warning", title, f"The rows are research data ({joined(public)}). {text}")
    return Entry("about", "Whose rows were measured.", text)


def about(audit: Audit) -> Iterator[Entry]:
    yield _subject(audit)
    yield _stored(audit)
    if audit.funnel:
        yield _training(audit.funnel, audit.data.enrolled_rows)
    if audit.groups:
        yield _attacker(audit)
    yield _whose_rows(audit)


def warnings(audit: Audit) -> Iterator[Entry]:
    unknown = [line.title for line in audit.verdict if line.level == "unknown"]
    if lacks_new_photos(audit):
        unknown.append("Matching an enrolled person with a new photo was not measured, and may be worse.")
    if unknown:
        yield Entry("warning", "Not known.", plainly(" ".join(unknown), audit))
    if doubts := dict.fromkeys(doubt for reading in readings(audit) for doubt in reading.doubts):
        yield Entry("warning", "Why leakage may be higher:", f"{'; '.join(doubts)}.")
    for message in dict.fromkeys(map(without_advice, audit.warnings)):
        yield Entry("warning", "Warning.", message)


def _inversion(audit: Audit) -> str:
    text = "Whoever holds the funnel can usually turn a template back into much of the raw row"
    found = INVERSION.of(audit.final)
    if found is None or found.tmr_against_raw is None:
        return f"{text}."
    return f"{text}, which then matches the person's raw rows {found.tmr_against_raw:.0%} of the time."


def limits(audit: Audit) -> Iterator[Entry]:
    text = (
        "A better attacker, or one with more labelled rows, may read more, and more may leak of people who are unlike "
        "those measured. Assume that any attribute that is not listed can be read."
    )
    if not any(one.several_photos for group in audit.groups.values() for one in group.final.leakage.values()):
        text += " A template pooled from several photos tells more than one from a single photo."
    yield Entry("limit", "More may leak.", text)
    if audit.final.linkage:
        text = "A label that is kept still narrows down who it is. Among a few candidates, that may be enough."
        yield Entry("limit", "Small groups.", text)
    else:
        text = "A template that keeps identity hides nothing from someone who already has that person labelled."
        yield Entry("limit", "Known people.", text)
    if audit.funnel:
        yield Entry("limit", "It is not encryption.", _inversion(audit))
    for line in audit.verdict:
        if line.topic == "not_hidden" and not line.title.lower().endswith(_RETOLD):
            yield Entry(line.level, line.title, without_advice(line.text))
