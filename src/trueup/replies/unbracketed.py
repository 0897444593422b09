"""Replies with no JSON object or array in them: a bare scalar, plain text, an outline."""

from __future__ import annotations

import html
import re

from trueup.replies import prose
from trueup.replies.choose import Choice
from trueup.replies.data import DECODER, shown
from trueup.replies.fit import Fitter
from trueup.replies.keys import has_key_of
from trueup.replies.outline import PAIR, read_outline
from trueup.replies.patterns import lazy
from trueup.replies.shape import Shape, fold
from trueup.replies.syntax import BadSyntax, parse_all

_CHATTER = lazy(
    r"\A(?:sure|certainly|of course|okay|here(?: is| are|[\u2019']s)|sorry|i[\u2019']m sorry"
    r"|i apologi[sz]e|the answer is|(?:final )?answer:)|: *+[\"“*`]|:\n\n|\blet me know\b",
    re.IGNORECASE,
)


def read_disguised(text: str, shape: Shape, fitter: Fitter) -> Choice | None:
    """JSON that is quoted or escaped as a whole, or that lacks its opening brace."""
    body = prose.unframed(text)
    fix = None
    if re.match(r'[\[{\s]+(?:\\n\s*)*\\"', body[:200]):
        try:
            body, fix = DECODER.decode(f'"{body}"'.replace("\n", "\\n")), "double_encoded"
        except ValueError:
            return None
    elif re.match(r"[\[{\s]+&(?:quot|#34);", body[:200]) and '"' not in body:
        body, fix = html.unescape(body), "html_entities"
    elif (key := re.match(r'"(\w+)"\s*:', body)) and fold(key[1]) in shape.names:
        # What follows a prefilled "{". If anything else were lost, a key would be missing.
        body, fix = "{" + body, "opening_brace"
    elif body[:1] == ">" and not re.search(r"\n(?!>)", body):
        body, fix = prose.unframed(re.sub(r"(?m)^> ?", "", body)), "block_quote"
    elif body[:1] == "(" and "array" in shape.kinds:
        fix = "python_literal"
    elif body[:1] not in ('"', "'", "“"):
        return None
    try:
        data, fixes = parse_all(body)
    except BadSyntax:
        return None
    if fix is None and "inner_quotes" in fixes:
        return None
    fitted, notes = fitter.read(data)
    notes.fixes[:0] = [*filter(None, [fix]), *fixes]
    return Choice(fitted, notes, None, _framing(text))


def _framing(text: str) -> tuple[str, ...]:
    return ("fence",) if text.lstrip().startswith("```") else ()


def read_layout(text: str, shape: Shape, fitter: Fitter) -> Choice | None:
    """``key: value`` lines for a record, or bullets for a list."""
    if not shape.kinds & {"array", "record"}:
        return None
    before, body, after = _split(text, shape)
    data = read_outline(body)
    if isinstance(data, list) and "array" not in shape.kinds:
        if not all(isinstance(each, dict) for each in data):
            return None
        members = [member for each in data for member in each.items()]
        data = dict(members) if len(dict(members)) == len(members) else None
    if not data:
        return None
    if isinstance(data, dict) and not has_key_of(data, shape):
        return None
    fitted, notes = fitter.read(data)
    if isinstance(data, list):
        talks = re.search(r"(?i)\b(?:not|need|sorry|unable|please)\b|n.t\b|\?", before)
        talks = talks or re.search(r"\A[^\n]*\Z|\w [-\u2013\u2014] ", body.strip())  # or explains
    else:
        talks = re.search(r"\?\s*\Z", body[-80:]) if len(data) == 1 else None
    if notes.dropped or talks:
        return None  # lines of prose that happen to be laid out like data
    notes.fixes.insert(0, "outline")
    prose.check_context(before, after, False, notes)
    return Choice(fitted, notes, None, _framing(text))


def _split(text: str, shape: Shape) -> tuple[str, str, str]:
    """The text before an outline, the outline, and the text after it."""
    parts = text.split("```")
    if len(parts) == 3 and not any(map(PAIR.match, parts[2].strip().split("\n"))):
        return parts[0], parts[1].partition("\n")[2], parts[2]
    body = prose.unframed(text)
    start, _, last = body.rpartition("\n\n")
    after = last if re.match(r"(?i)let me know|(?:i )?hope th", last) else ""
    first, _, rest = (start if after else body).partition("\n")
    label = PAIR.match(first)
    if first.rstrip("* ").endswith(":") and not (label and fold(label[2]) in shape.names):
        return first, rest, after
    return "", f"{first}\n{rest}", after


def read_scalar(text: str, fitter: Fitter) -> Choice | None:
    """A number, a boolean or a choice that has a line to itself or is stated as the answer."""
    tagged = re.findall(r"<answer>([^<]{1,200})</answer>", text)
    body = tagged[0] if len(tagged) == 1 else prose.unframed(text)
    lines = [(*fitter.read(line.data), line) for line in prose.scalar_lines(body)]
    fitting = [each for each in lines if not each[1].fails]
    chosen = next((each for each in fitting if each[2].apart), None)
    if chosen is None:
        return None
    fitted, notes, line = chosen
    # What comes before may be working. Another value after it may be the real answer.
    words = dict.fromkeys(re.findall(r"-?\d+(?:[.,]\d+)*|\w{2,}", line.after))
    rivals = [each[:2] for each in fitting] + [fitter.read(prose.plain(word)) for word in words]
    if any(other != fitted and not found.fails for other, found in rivals):
        return None
    prose.check_context(line.before, line.after, False, notes)
    notes.fixes.insert(0, "bare_value")
    return Choice(fitted, notes, None, _framing(text))


def read_text(text: str, fitter: Fitter) -> Choice | None:
    """Unquoted text, where a string was asked for."""
    body = prose.unframed(text)
    cut_short = body[:1] == '"' and (body.count('"') - body.count('\\"')) % 2
    if not body or cut_short or body == "null" or re.match(r'[\[{]\s*+(?:["\[{]|\Z)', body):
        return None
    fitted, notes = fitter.read(body)
    notes.fixes.insert(0, "bare_value")
    if prose.REFUSAL.search(body) or _CHATTER.search(body) or "```" in text or body[0] == '"':
        message = "It is not clear which part is the answer. Send only that, as a JSON string."
        notes.reject("unquoted_text", message, (), shown(body))
    return Choice(fitted, notes, None, ())
