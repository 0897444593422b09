import shutil

import pytest

from support.event_projects import line


def branches(project, *names, failing=()):
    for name in names:
        consumer = project.log.consumer("doc.sent", name=name, done=f"{name}.extracted")
        consumer(lambda event, name=name: 1 / (name not in failing)).run(once=True)


def joiner(project, **join):
    consumer = project.log.consumer(name="all", done="doc.joined", join=join)
    return consumer(lambda event: [member.type for member in event.events])


def test_a_join_waits_in_its_thread_and_counts_failed_branches(project):
    sent = project.log.dispatch_many("doc.sent", [1, 2])
    join = joiner(project, types=["*.extracted"], count=3)
    branches(project, "a", "b", failing="b")
    assert (join.run(once=True).waiting, project.events("doc.joined")) == (4, [])
    branches(project, "c")
    assert [join.run(once=True).done for _ in range(2)] == [2, 0]
    assert {(event.thread, *event.payload) for event in project.events("doc.joined")} == {
        (event.id, "a.extracted", "b.extract.failed", "c.extracted") for event in sent
    }


def test_a_redriven_branch_counts_once(project):
    sent = project.log.dispatch("doc.sent")
    join = joiner(project, types=["*.extracted"], count=2)
    branches(project, "a", failing="a")
    project.log.redrive(sent.id)
    branches(project, "a")
    assert join.run(once=True).done == 0
    branches(project, "b")
    join.run(once=True)
    assert project.payloads("doc.joined") == [["a.extracted", "b.extracted"]]


def test_a_join_that_times_out_names_what_is_missing_and_can_be_redriven(project):
    project.append(line("old", "a.extracted"))
    project.log.dispatch("a.extracted")
    join = joiner(project, types=["a.extracted", "b.extracted"], timeout="1h")
    tally = join.run(once=True)
    (failure,) = project.events("doc.join.failed")
    assert (tally.failed, tally.waiting, failure.thread) == (1, 1, "old")
    assert "without b.extracted" in failure.error["message"]
    project.log.redrive(failure.id)
    join.run(once=True)
    assert project.payloads("doc.joined") == [["a.extracted"]]


def digest(project, function=None, **options):
    consumer = project.log.consumer("job.sent", name="week", done="digest", window="7d", **options)
    return consumer(function or (lambda event: [event.window, [e.id for e in event.events]]))


def test_windows_close_on_utc_weeks_and_late_events_enter_the_next(project):
    times = {"a": "03-02T00:00:00Z", "b": "03-09T00:59:59+01:00", "c": "03-23T00:00:00Z"}
    for id, time in times.items():
        project.append(line(id, time=f"2025-{time}".replace("2025", "2020")))
    project.log.dispatch("job.sent", id="now")
    assert digest(project).run(once=True).waiting == 1
    project.append(line("late", time="2020-03-03T00:00:00Z"))
    shutil.rmtree(project.folder / ".trueup")
    digest(project).run(once=True)
    assert project.payloads("digest") == [
        [{"start": "2020-03-02", "end": "2020-03-09"}, ["a", "b"]],
        [{"start": "2020-03-23", "end": "2020-03-30"}, ["c"]],
        [{"start": "2020-03-09", "end": "2020-03-16"}, ["late"]],
    ]
    assert [digest(project).run(once=True, flush=True).done for _ in range(2)] == [1, 0]
    assert project.payloads("digest")[-1][1] == ["now"]


@pytest.mark.parametrize("keeps_caches", [True, False])
def test_recovery_sees_the_same_members(project, keeps_caches):
    def interrupt(event):
        raise KeyboardInterrupt

    sent = project.log.dispatch_many("job.sent", [1, 2])
    digest(project).run(once=True)
    with pytest.raises(KeyboardInterrupt):
        digest(project, interrupt).run(once=True, flush=True)
    project.log.dispatch("job.sent", 3)
    if not keeps_caches:
        shutil.rmtree(project.folder / ".trueup")
    assert digest(project, on_interrupt="retry").run(once=True).waiting == 1
    assert [ids for _, ids in project.payloads("digest")] == [[event.id for event in sent]]


def test_events_that_were_answered_alone_stay_out_of_later_groups(project):
    project.log.dispatch("job.sent", id="alone")
    project.log.consumer("job.sent", name="week")(lambda event: None).run(once=True)
    project.log.dispatch("job.sent", id="grouped")
    digest(project).run(once=True, flush=True)
    assert [ids for _, ids in project.payloads("digest")] == [["grouped"]]
