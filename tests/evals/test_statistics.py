import random

import pytest

from support.experiments import as_is
from trueup.evals import Variant, bench


def compared(old, new, seeds=1):
    variants = [Variant(name, lambda e, ctx: e[ctx.variant]) for name in ("old", "new")]
    examples = [
        {"id": n, "old": a, "new": b} for n, (a, b) in enumerate(zip(old, new, strict=True))
    ]
    return bench(variants, examples, as_is, seeds, workers=1)


def passing(rng):
    hardness = rng.uniform(-0.2, 0.2)
    return rng.random() < 0.6 + hardness, rng.random() < 0.7 + hardness


def graded(rng):
    base = rng.uniform(0.4, 0.8)
    return base, base + rng.uniform(0, 0.2)


@pytest.mark.parametrize("draw", [passing, graded])
def test_intervals_hold_the_truth_about_95_times_in_100(draw):
    rng, gaps, means = random.Random(0), 0, 0
    for _ in range(300):
        old, new = compared(*zip(*(draw(rng) for _ in range(20)), strict=True)).variants.values()
        gaps += new.difference.low <= 0.1 <= new.difference.high
        means += old.score.low <= 0.6 <= old.score.high
    assert 0.92 <= gaps / 300 <= 0.98
    assert 0.92 <= means / 300 <= 0.98


def test_more_seeds_of_the_same_scores_narrow_nothing():
    old, new = [0, 1] * 8, [1, 1, 0, 1] * 4
    once, often = (compared(old, new, seeds).variants["new"] for seeds in (1, 10))
    assert (once.score, once.difference) == (often.score, often.difference)


def test_copies_of_an_example_narrow_nothing():
    variants = [Variant("a", lambda example, ctx: example % 2)]
    once, often = (bench(variants, list(range(12)) * times, as_is) for times in (1, 5))
    assert len(often.cells) == 60
    assert once.variants["a"].score == often.variants["a"].score


def test_pairing_shows_a_small_steady_gain_among_examples_that_differ_widely():
    old = [n / 40 for n in range(30)]
    report = compared(old, [score + 0.02 for score in old])
    new = report.variants["new"]
    assert new.score.low < report.variants["old"].score.mean
    assert not new.difference.within_noise


@pytest.mark.parametrize(
    ("wins", "ties", "is_noise"), [(1, 0, True), (2, 1, True), (1, 19, True), (8, 12, False)]
)
def test_a_few_wins_and_no_loss_are_within_noise(wins, ties, is_noise):
    gap = compared([0] * wins + [1] * ties, [1] * (wins + ties)).variants["new"].difference
    assert (gap.within_noise, gap.better, gap.worse) == (is_noise, wins, 0)


def test_passes_and_fails_get_the_jeffreys_interval():
    old, new = compared([1] * 10 + [0] * 10, [1] * 20).variants.values()
    assert (old.score.low, old.score.high) == pytest.approx((0.293, 0.707), abs=0.015)
    assert (new.score.low, new.score.high) == pytest.approx((0.883, 1), abs=0.015)


def test_many_distinct_scores_get_the_normal_interval():
    scores = [n / 399 for n in range(400)]
    score = compared(scores, scores).variants["old"].score
    assert score.high - score.mean == pytest.approx(1.96 * (1 / 12 / 400) ** 0.5, rel=0.02)


def test_disagreements_come_widest_first():
    assert compared([1, 1, 0.5, 0], [1, 0.9, 1, 1]).disagreements == ["3", "2", "1"]
