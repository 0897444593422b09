"""Text to value: the single plausible reading of a reply, or a complaint to send back."""

from trueup.replies.partial import UNCHANGED, PartialReader
from trueup.replies.reader import Reading, parse_reply, read_reply
from trueup.replies.reasoning import answer_text

__all__ = ["UNCHANGED", "PartialReader", "Reading", "answer_text", "parse_reply", "read_reply"]
