"""Three prompts and a regular expression, on 20 support messages.

trueup bench compare.py --html report.html
"""

import re

from tickets import FILE, Ticket, asking, metric

from trueup.evals import Variant

RULES = """\
Classify this support message.
category is billing for payments and invoices, shipping for parcels and delivery, technical for \
bugs and errors, and account for logins and profiles.
urgent is true only if the writer needs help at once.
order_id is a code such as Z-0000 in the message, or null if there is none."""

SHOWN = """\
Classify this support message. For example:
"Refund order Z-0001 now!" is {"category": "billing", "urgent": true, "order_id": "Z-0001"}
"A button is broken, no hurry." is {"category": "technical", "urgent": false, "order_id": null}
"When will my box come?" is {"category": "shipping", "urgent": false, "order_id": null}
"I cannot sign in, help!" is {"category": "account", "urgent": true, "order_id": null}"""


def no_model(example, ctx):
    order = re.search(r"[A-Z]-\d{4}", example["text"])
    return Ticket(category="billing", urgent="!" in example["text"], order_id=order and order[0])


variants = [
    Variant("plain", asking("Classify this support message."), incumbent=True),
    Variant("rules", asking(RULES), hypothesis="Defining the fields helps."),
    Variant("shown", asking(SHOWN), hypothesis="A small model follows examples better than rules."),
    Variant("no model", no_model, hypothesis="A regular expression gets most of it."),
]
examples = FILE
__all__ = ["examples", "metric", "variants"]
