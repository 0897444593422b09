"""One writer or consumer of ``events.py``. Each system is used in its fastest durable way."""

import json
import sys
import threading
import time


def payload(number):
    return {"n": number, "path": f"inbox/{number}.pdf"}


def answer(given):
    return {"n": given["n"], "ok": True}


def ready():
    print("ready", flush=True)


class Trueup:
    """At least once, as Valkey Streams is. With effects, each start is synced before its step."""

    def __init__(self, folder, on_interrupt="retry"):
        from trueup import EventLog

        self.log, self.on_interrupt = EventLog(f"{folder}/events.jsonl"), on_interrupt

    def send(self, payloads):
        if len(payloads) == 1:
            self.log.dispatch("job.sent", payloads[0])
        else:
            self.log.dispatch_many("job.sent", payloads)

    def consume(self, total):
        stop, left = threading.Event(), total

        @self.log.consumer(
            "job.sent", name="answer", done="job.done", on_interrupt=self.on_interrupt
        )
        def handle(event):
            nonlocal left
            if not (left := left - 1):
                stop.set()
            return answer(event.payload)

        handle.run(once=True)  # loads what it needs, and registers
        ready()
        handle.run(stop=stop)

    def replies(self):
        return [event.payload for event in self.log.events("job.done")]


class Huey:
    """At most once: a task leaves the queue before it runs. It has no batches."""

    def __init__(self, folder):
        from huey import SqliteHuey

        self.huey = SqliteHuey(filename=f"{folder}/huey.db", fsync=True, timeout=600)
        self.task = self.huey.task(name="answer")(answer)

    def send(self, payloads):
        for each in payloads:
            self.task(each)

    def consume(self, total):
        ready()
        while total:  # its worker's loop, polling far more often than by default
            if task := self.huey.dequeue():
                self.huey.execute(task)
                total -= 1
            else:
                time.sleep(0.005)

    def replies(self):
        return [*map(self.huey.serializer.deserialize, self.huey.all_results().values())]


class Valkey:
    """A consumer group. All that is waiting is read at once, and answered in one pipeline."""

    def __init__(self, port):
        import valkey

        self.client = valkey.Valkey("127.0.0.1", int(port))
        self.client.ping()

    def send(self, payloads):
        sender = self.client if len(payloads) == 1 else self.client.pipeline(transaction=False)
        for each in payloads:
            sender.xadd("jobs", {"type": "job.sent", "payload": json.dumps(each)})
        if sender is not self.client:
            sender.execute()

    def consume(self, total):
        self.client.xgroup_create("jobs", "answer", "0", mkstream=True)
        ready()
        while total:
            ((_, entries),) = self.client.xreadgroup("answer", "one", {"jobs": ">"}, 512, block=0)
            pipeline = self.client.pipeline(transaction=False)
            self.reply(pipeline, entries)
            pipeline.execute()
            total -= len(entries)

    def reply(self, pipeline, entries):
        for id, fields in entries:
            reply = json.dumps(answer(json.loads(fields[b"payload"])))
            pipeline.xadd("replies", {"type": "job.done", "parent": id, "payload": reply})
        pipeline.xack("jobs", "answer", *(id for id, _ in entries))

    def replies(self):
        return [json.loads(fields[b"payload"]) for _, fields in self.client.xrange("replies")]


class ValkeyEffects(Valkey):
    """The promise of trueup's default: after a crash, only the event that had begun is in doubt.

    So it claims one at a time. The claim shares a round trip, and a sync, with the last reply.
    """

    def consume(self, total):
        self.client.xgroup_create("jobs", "answer", "0", mkstream=True)
        ready()
        pipeline = self.client.pipeline(transaction=False)
        for _ in range(total):
            pipeline.xreadgroup("answer", "one", {"jobs": ">"}, 1, block=0)
            ((_, entries),) = pipeline.execute()[-1]
            self.reply(pipeline, entries)
        pipeline.execute()


def main(name, where, role, *numbers):
    kinds = {"trueup": Trueup, "huey": Huey, "Valkey": Valkey, "Valkey/effects": ValkeyEffects}
    system = kinds[name](where) if name in kinds else Trueup(where, "fail")
    if role == "write":
        first, count, batch = map(int, numbers)
        ready()
        sys.stdin.read()
        for start in range(first, first + count, batch):
            system.send([payload(number) for number in range(start, start + batch)])
    elif role == "consume":
        system.consume(total := int(numbers[0]))
        print(time.time(), flush=True)
        replies = sorted(system.replies(), key=lambda reply: reply["n"])
        assert replies == [answer(payload(number)) for number in range(total)]
    else:  # a log of this many events, each with its start and its reply
        total = int(numbers[0])
        for start in range(0, total, 1000):
            system.send([payload(number) for number in range(start, start + 1000)])
        consumer = system.log.consumer("job.sent", name="answer", on_interrupt="retry")
        assert consumer(lambda event: answer(event.payload)).run(once=True).done == total


if __name__ == "__main__":
    main(*sys.argv[1:])
