import pytest

from trueup.replies import answer_text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a</think>\n\nLima", "Lima"),
        ("<think>a</think><thinking>b</thinking>Lima", "Lima"),
        ("Peru, so Lima.\n</think>\n\nLima", "Lima"),
        ("Peru, so Lima.</think>Lima", "Lima"),
        ("Lima\n<think>Or Cusco?</think>", "Lima"),
        ("<think>It is", ""),
        ("<think>a</think>\n", ""),
        ("[THINK]a[/THINK]Lima", "Lima"),
        ("<think>a</think>Use the <think> tag.", "Use the <think> tag."),
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
            "<|channel|>final<|message|>Lima<|return|>",
            "Lima",
        ),
    ],
)
def test_reasoning_is_removed(text, answer):
    assert answer_text(text) == answer


@pytest.mark.parametrize(
    "text",
    [
        "  Lima\n",
        "1 < 2",
        '{"answer": "Text between <think> and </think> is reasoning."}',
        '{"answer": "It ends.</think>"}',
        'Here it is: {"answer": "It ends.</think>"}',
        "The model closes with </think> and then answers.",
        "It ends with </think>\nand goes on.",
        "Strip `<think>` and `</think>`.",
        "<think> tags hold reasoning.",
        "It writes <think>like this</think> first.",
        "For example:\n```\n<think>\na\n</think>\n```",
        "<analysis>The part that was asked for.</analysis>",
    ],
)
def test_a_reply_that_only_mentions_the_tags_is_unchanged(text):
    assert answer_text(text) == text
