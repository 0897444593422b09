"""Reasoning blocks."""


def answer_text(text: str) -> str:
    """The reply without its reasoning blocks."""
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    return text
