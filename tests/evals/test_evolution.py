import shutil
from pathlib import Path

import pytest

from support.experiments import calling
from trueup import Budget, ConfigError, ProviderError, TrueupError
from trueup.evals import Judgment, Prompted, evolve_prompt

TEMPLATE = "Name the kind. {{text}}"
KINDS = ["alpha", "beta", "gamma"]
TRAIN = [{"text": f"trained message {n} is of kind {KINDS[n % 3]}"} for n in range(9)]
VAL = [{"text": f"unseen letter {n} speaks about {KINDS[n % 3]}"} for n in range(6)]


def model(request):
    """It knows the kinds that its prompt names, and reflection adds the first that it lacked."""
    text = request.messages[0].text
    if "### Case" in text:
        prompt = text.split("```text\n")[1].split("\n```")[0]
        return f"Mind {text.split('Feedback: It is ')[1].split('.')[0]}. {prompt}"
    instruction, material = text.split("```text")
    return next((kind for kind in KINDS if kind in instruction and kind in material), "unknown")


def metric(example, output):
    kind = example["text"].split()[-1]
    return Judgment(output == kind, f"It is {kind}.")


def evolve(caller, reflector=None, val=VAL, **options):
    def task(template, example):
        return Prompted(caller, template)(example)

    options = {"metric": metric, "caller": reflector or caller, "workers": 1} | options
    return evolve_prompt(TEMPLATE, TRAIN, val, task, **options)


def prompts(caller):
    return [request.messages[0].text for request in caller.transport.requests]


def test_a_prompt_improves_from_its_failures_and_no_file_is_written():
    evolution = evolve(calling(model), max_metric_calls=200)
    scores = [(each.train_score, each.val_score) for each in evolution.candidates]
    assert scores == [pytest.approx((n / 3, n / 3)) for n in range(4)]
    assert (evolution.candidates[0].template, evolution.stopped) == (TEMPLATE, "no_failures")
    assert (evolution.best.parent, evolution.best.gain.mean) == (2, 1)
    assert [path.name for path in Path().iterdir()] == [".trueup"]


def test_validation_data_neither_reaches_reflection_nor_steers_it():
    seen = []
    for val in (VAL, [{"text": "something else, gamma"}]):
        shutil.rmtree(".trueup", ignore_errors=True)
        evolve(calling(model), reflector := calling(model), val)
        seen.append(prompts(reflector))
    assert seen[0] == seen[1] != []
    assert not any("unseen" in prompt for prompt in seen[0])


def test_the_seed_decides_the_search():
    def search(seed):
        shutil.rmtree(".trueup", ignore_errors=True)
        evolve(calling(model), reflector := calling(model), seed=seed)
        return prompts(reflector)

    assert search(1) == search(1) != search(2)


@pytest.mark.parametrize("cap", [15, 29, 30, 44, 50])
def test_the_cap_is_never_passed(cap):
    calls = []

    def counted(example, output):
        calls.append(example)
        return metric(example, output)

    evolution = evolve(calling(model), metric=counted, max_metric_calls=cap)
    assert len(calls) == evolution.metric_calls == cap // 15 * 15
    assert evolution.stopped == "max_metric_calls"


@pytest.mark.parametrize(
    ("proposal", "kind"),
    [
        ("Mind alpha, beta and gamma.", "slots"),
        ("Mind alpha. {{text}} {{kind}}", "slots"),
        ('Such as "Trained  message 3, is of KIND alpha". {{text}}', "copied"),
        ("unseen letter 0 speaks about alpha {{text}}", "copied"),
        (f"Here it is:\n```text\n{TEMPLATE}\n```", "repeated"),
        ("Try harder. {{text}}", "no_better"),
        ("", "no_reply"),
    ],
)
def test_unfit_candidates_are_rejected_and_the_search_ends(proposal, kind):
    evolution = evolve(calling(model), calling(lambda request: proposal), max_rounds=2)
    assert [rejection.kind for rejection in evolution.rejected] == [kind] * 2
    assert (len(evolution.candidates), evolution.stopped) == (1, "max_rounds")


@pytest.mark.parametrize(
    "twin", [TRAIN[4], {"id": "v", "text": f" {TRAIN[4]['text'].upper()}", "label": "other"}]
)
def test_overlapping_sets_are_refused(twin):
    with pytest.raises(ConfigError, match="Number 7 of val is also number 5 of train"):
        evolve(calling([]), val=[*VAL, twin])


def test_a_cap_too_low_for_the_original_and_a_broken_metric_are_refused():
    with pytest.raises(ConfigError, match="at least 15"):
        evolve(calling([]), max_metric_calls=14)
    with pytest.raises(ConfigError, match="metric failed on every example: KeyError"):
        evolve(calling(model), metric=lambda example, output: example["label"])


def outline(evolution):
    candidates = [(c.template, c.train_score, c.val_score, c.gain) for c in evolution.candidates]
    return candidates, evolution.rejected, evolution.metric_calls, evolution.stopped


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ProviderError("Down.")])
@pytest.mark.parametrize("at", [4, 16, 18, 40])
def test_an_interrupted_evolution_resumes_to_the_same_end_and_pays_for_nothing_twice(at, error):
    whole = evolve(undisturbed := calling(model))
    shutil.rmtree(".trueup")
    caller = calling(
        lambda r: error if len(caller.transport.requests) == at else model(r), retries=0
    )
    with pytest.raises((KeyboardInterrupt, TrueupError)):
        evolve(caller)
    resumed = evolve(caller)
    assert outline(resumed) == outline(whole)
    assert len(prompts(caller)) == len(prompts(undisturbed)) + 1
    assert evolve(caller) == resumed


def test_a_spent_budget_returns_the_candidates_so_far():
    caller = calling(model)
    partial = evolve(caller, budget=Budget(tokens=1200))
    assert (partial.stopped, partial.usage.total_tokens <= 1200) == ("budget", True)
    whole = evolve(caller)
    assert 1 <= len(partial.candidates) < len(whole.candidates)
    assert partial.candidates == whole.candidates[: len(partial.candidates)]


def rewritten(metric, task=lambda template, example: template):
    reflector = calling(lambda request: "New. {{text}}")
    return evolve_prompt(TEMPLATE, TRAIN, VAL, task, metric, reflector, max_rounds=2)


def test_a_rewrite_does_not_win_by_making_the_metric_fail():
    def brittle(example, output):
        if output == TEMPLATE:
            return example in VAL[:4]
        return 1 if example in (*TRAIN[:8], VAL[0]) else None

    evolution = rewritten(brittle)
    assert [each.val_score for each in evolution.candidates] == [pytest.approx(4 / 6), 1]
    assert (evolution.best.template, evolution.stopped) == (TEMPLATE, "max_rounds")


def test_a_rewrite_with_no_score_is_rejected_and_loses_no_other_candidate():
    evolution = rewritten(lambda e, output: 0 if output == TEMPLATE else e in TRAIN or None)
    assert [rejection.kind for rejection in evolution.rejected] == ["unscored"] * 2


def test_equal_scores_on_a_higher_scale_are_not_taken_for_perfect():
    assert rewritten(lambda example, output: 40 if output == TEMPLATE else 90).best.val_score == 90


def test_a_broken_task_is_raised_before_any_reflection_is_paid_for():
    with pytest.raises(ConfigError, match=r"task failed on every example.*KeyError"):
        rewritten(metric, lambda template, example: example["txet"])


def test_a_judge_whose_quota_runs_out_stops_the_search():
    judge = calling(lambda request: ProviderError("Spent.", kind="quota"))
    with pytest.raises(TrueupError, match="Spent"):
        rewritten(lambda example, output: 0 if output == TEMPLATE else judge.call("Good?"))
