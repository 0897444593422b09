import threading
from contextlib import suppress

import pytest

from support.flows import make_dag, with_items
from trueup import AmbiguousAttemptError, ConfigError, Dag
from trueup.flow import EffectFailed, UnstorableValue
from trueup.store.receipts import Receipts


class Mailer:
    """Ctrl-C in the middle of an effect leaves its outcome as unknown as a kill does."""

    def __init__(self, trouble=None):
        self.sent, self.trouble = [], trouble

    def send(self, text):
        self.sent.append(text)
        trouble, self.trouble = self.trouble, None
        if trouble:
            raise trouble
        return {"id": len(self.sent)}


def mailing(tmp_path, mailer, caller=None, **options):
    dag, _ = make_dag(tmp_path, caller=caller)

    @dag.node
    def notify(ctx):
        receipt = ctx.effect("mail", mailer.send, ctx.params.get("text", "hello"), **options)
        if "pause" in ctx.params:
            ctx.checkpoint("go")
        return receipt

    return dag


def interrupted(tmp_path, **options):
    mailer = Mailer(KeyboardInterrupt)
    dag = mailing(tmp_path, mailer, **options)
    with pytest.raises(KeyboardInterrupt):
        dag.run()
    (run,) = dag.runs()
    assert run.status == "interrupted"
    return dag, mailer, run.run_id


@pytest.mark.parametrize("mode", ["auto", "refresh", "off"])
def test_a_resume_does_not_repeat_an_effect_and_a_new_run_does(tmp_path, mode):
    dag = mailing(tmp_path, mailer := Mailer(), {"mode": mode})
    run = dag.run(params={"pause": True}, force=True)
    dag.approve(run.run_id, "go")
    assert dag.resume(run.run_id).artifacts["notify"] == {"id": 1}
    assert dag.resume(run.run_id).status == "done"
    assert (dag.run().artifacts["notify"], mailer.sent) == ({"id": 2}, ["hello"] * 2)


def test_an_effect_is_keyed_by_item_name_and_arguments(tmp_path):
    dag, sent = Dag(root=tmp_path), []
    with_items(dag, [1, 2])

    @dag.map(over="items")
    def each(item, ctx):
        for name, argument in ("a", "x"), ("a", "x"), ("a", "y"), ("b", "x"):
            ctx.effect(name, sent.append, argument)

    dag.run()
    assert sorted(sent) == list("xxxxyy")


@pytest.mark.parametrize("mode", ["auto", "refresh", "off"])
def test_once_is_for_ever_and_is_the_receipt_that_agents_use(tmp_path, mode):
    dag = mailing(tmp_path, mailer := Mailer(), {"mode": mode}, once="launch")
    assert dag.run().artifacts == dag.run(params={"text": "other"}, force=True).artifacts
    dag.gc(keep=0)
    dag.run()
    assert mailer.sent == ["hello"]
    assert Receipts.local(tmp_path).get("once:launch").outcome == {"id": 1}


def test_items_that_race_for_one_key_share_its_outcome(tmp_path):
    dag, mailer, barrier = Dag(root=tmp_path), Mailer(), threading.Barrier(4, timeout=20)
    with_items(dag, list(range(4)))

    @dag.map(over="items")
    def each(item, ctx):
        barrier.wait()
        return ctx.effect("mail", mailer.send, "hi", once="k")

    assert dag.run().artifacts["each"] == [{"id": 1}] * 4


def test_under_replay_no_effect_runs(tmp_path, monkeypatch):
    dag = mailing(tmp_path, mailer := Mailer())
    monkeypatch.setenv("TRUEUP_MODE", "replay")
    run = dag.run()
    assert (run.status, mailer.sent, list(Receipts.local(tmp_path))) == ("done", [], [])
    assert run.latest["notify"]["effects"][0]["state"] == "skipped"


@pytest.mark.parametrize("options", [{}, {"once": "k"}])
def test_an_unknown_outcome_stops_this_run_and_every_new_one(tmp_path, options):
    dag, mailer, run_id = interrupted(tmp_path, **options)
    other = {"text": "other"}
    for go in (lambda: dag.resume(run_id), dag.run, lambda: dag.run(params=other, force=True)):
        with pytest.raises(AmbiguousAttemptError, match=r"'mail' of notify.*dag\.resolve"):
            go()
    dag.gc(keep=0)
    assert mailer.sent == ["hello"]
    dag.resolve(run_id, "notify", action="retry", reason="it never arrived")
    assert dag.resume(run_id).artifacts["notify"] == {"id": 2}


@pytest.mark.parametrize("through", ["the first run", "the run that it stopped"])
def test_resolved_as_done_it_is_not_repeated_by_either_run(tmp_path, through):
    dag, mailer, first = interrupted(tmp_path)
    with pytest.raises(AmbiguousAttemptError) as caught:
        dag.run()
    second = caught.value.run_id
    run_id = first if through == "the first run" else second
    dag.resolve(run_id, caught.value.target, "done", "it arrived", value={"id": 99})
    assert dag.resume(second).artifacts == dag.resume(first).artifacts == {"notify": {"id": 99}}
    assert mailer.sent == ["hello"]
    assert dag.run().artifacts["notify"] == {"id": 2}


def test_resolved_as_failed_it_fails_with_the_reason(tmp_path):
    dag, mailer, run_id = interrupted(tmp_path)
    for arguments, cause in [
        (("other", "done", "why"), "Name one of: notify:mail"),
        (("notify", "skip", "why"), "retry, done, fail"),
        (("notify", "done", " "), "Give a reason"),
        (("notify", "retry", "why", 1), "only with the action done"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            dag.resolve(run_id, *arguments)
    dag.resolve(run_id, "notify:mail", "fail", "it bounced")
    assert "it bounced" in dag.resume(run_id).failures["notify"]["message"]
    assert mailer.sent == ["hello"]


def test_a_body_cannot_swallow_an_unknown_outcome(tmp_path):
    dag, mailer = Dag(root=tmp_path), Mailer(KeyboardInterrupt)

    @dag.node
    def careless(ctx):
        try:
            return ctx.effect("mail", mailer.send, "hi")
        except Exception:
            return "never mind"

    with pytest.raises(KeyboardInterrupt):
        dag.run()
    with pytest.raises(AmbiguousAttemptError):
        dag.run()


def test_an_effect_that_raised_is_repeated_only_when_asked(tmp_path):
    dag = mailing(tmp_path, mailer := Mailer(TimeoutError("no reply")))
    run = dag.run()
    assert isinstance(run.errors["notify"], EffectFailed)
    assert isinstance(run.errors["notify"].__cause__, TimeoutError)
    assert "TimeoutError: no reply" in dag.resume(run.run_id).failures["notify"]["message"]
    assert mailer.sent == ["hello"]
    dag.resolve(run.run_id, "notify", "retry", "the server is back")
    assert dag.resume(run.run_id).artifacts["notify"] == {"id": 2}


def test_a_value_that_cannot_be_kept_matters_only_if_it_is_used(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("ignores")(lambda ctx: [ctx.effect("e", object), ctx.checkpoint("a")][1])
    dag.node("uses")(lambda ctx: bool(ctx.effect("e", object)) and ctx.checkpoint("b"))
    run = dag.run()
    for name in "ab":
        dag.approve(run.run_id, name)
    with pytest.raises(UnstorableValue, match="'e' of uses was not kept"):
        dag.resume(run.run_id)
    assert dag.get_run(run.run_id).artifacts == {"ignores": True}


def test_arguments_that_are_not_data_are_refused_before_the_effect(tmp_path):
    dag, sent = Dag(root=tmp_path), []
    dag.node("a")(lambda ctx: ctx.effect("mail", sent.append, object()))
    with pytest.raises(UnstorableValue, match="arguments of the effect 'mail' of a"):
        dag.run()
    assert sent == []


@pytest.mark.parametrize(
    ("action", "sent"), [("done", ["0"]), ("retry", ["0", "2"]), ("fail", ["0"])]
)
def test_an_effect_that_comes_back_with_other_arguments_waits_for_a_decision(
    tmp_path, action, sent
):
    answers, mailer = map(str, range(9)), Mailer()
    dag, _ = make_dag(tmp_path, lambda _: next(answers), caller={"mode": "off"})

    @dag.node
    def notify(ctx):
        ctx.effect("mail", mailer.send, ctx.call("Write a mail"))
        ctx.checkpoint("go")

    run_id = dag.run().run_id
    dag.approve(run_id, "go")
    with pytest.raises(AmbiguousAttemptError, match="'mail' of notify before, with other arg"):
        dag.resume(run_id)
    dag.resolve(run_id, "notify", action, "it is the same mail")
    assert dag.resume(run_id).status == ("failed" if action == "fail" else "done")
    assert mailer.sent == sent


def test_a_resume_goes_on_with_the_next_effect_of_the_same_name(tmp_path):
    dag, sent = Dag(root=tmp_path), []

    @dag.node
    def notify(ctx):
        for letter in "ab":
            ctx.effect("mail", sent.append, letter)
            ctx.checkpoint(letter)

    run_id = dag.run().run_id
    for letter in "ab":
        dag.approve(run_id, letter)
        status = dag.resume(run_id).status
    assert (status, sent) == ("done", ["a", "b"])


@pytest.mark.parametrize("trouble", [KeyboardInterrupt, OSError])
def test_resolving_what_a_run_stopped_at_reads_no_other_receipt(tmp_path, trouble):
    dag, mailer = mailing(tmp_path, Mailer(), once="other"), Mailer(trouble)
    dag.run()
    (other,) = (tmp_path / ".trueup/receipts").rglob("*.json")
    other.write_text("damaged")
    dag = mailing(tmp_path, mailer)
    with suppress(KeyboardInterrupt):
        dag.run()
    run_id = dag.runs()[0].run_id
    with suppress(AmbiguousAttemptError):
        dag.resume(run_id)
    dag.resolve(run_id, "notify", "retry", "It was not sent.")
    assert dag.resume(run_id).artifacts["notify"] == {"id": 2}


def test_an_effect_that_was_cut_short_is_resolved_before_an_earlier_failure(tmp_path):
    dag, first, second = Dag(root=tmp_path), Mailer(OSError), Mailer(KeyboardInterrupt)

    @dag.node
    def notify(ctx):
        with suppress(EffectFailed):
            ctx.effect("first", first.send, "a")
        ctx.checkpoint("go")
        return ctx.effect("second", second.send, "b")

    dag.approve(run_id := dag.run().run_id, "go")
    with pytest.raises(KeyboardInterrupt):
        dag.resume(run_id)
    dag.resolve(run_id, "notify", "done", "It arrived.", value=7)
    assert dag.resume(run_id).artifacts["notify"] == 7
