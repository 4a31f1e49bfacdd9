"""The publisher's rules against a model of the hub, with faults that a real one shows only by chance."""

import random

from grpc import StatusCode

from changehub import HubError, Refused, v1
from changehub._core.outbox import Outbox


class ModelHub:
    def __init__(self, bad: str, most_events: int) -> None:
        self.bad = bad
        self.most_events = most_events
        self.accepted: list[str] = []
        self.producers: dict[str, int] = {}

    def publish(self, request: v1.PublishRequest) -> v1.PublishResponse:
        ids = [event.id for event in request.events]
        last = self.producers.get(request.producer_id, 0)
        if request.producer_sequence <= last:
            return v1.PublishResponse(duplicates=len(ids))
        if request.producer_sequence > last + 1:
            raise HubError(StatusCode.FAILED_PRECONDITION, "gap", {"changehub-expected-sequence": str(last + 1)})
        if self.bad in ids:
            index = str(ids.index(self.bad))
            raise HubError(StatusCode.INVALID_ARGUMENT, f"event {index}: bad", {"changehub-event-index": index})
        if len(ids) > self.most_events:
            raise HubError(StatusCode.RESOURCE_EXHAUSTED, "too many", {"changehub-split": "1"})
        self.producers[request.producer_id] = request.producer_sequence
        self.accepted += ids
        return v1.PublishResponse(routed=len(ids))


def test_the_hub_gets_exactly_the_events_before_the_refused_one(rng: random.Random) -> None:
    for _ in range(300):
        bad = rng.randrange(100)
        hub, outbox = ModelHub(str(bad), rng.choice([2, 1000])), Outbox(1 << 20)
        while not outbox.error:
            if outbox.is_empty and rng.random() < 0.2:
                hub.producers.clear()
            requests = []
            for _ in range(rng.randrange(1, 5)):
                for _ in range(0 if outbox.closed else rng.randrange(6)):
                    outbox.push(v1.Event(id=str(outbox.published)).SerializeToString())
                if request := outbox.next_request():
                    requests.append(v1.PublishRequest.FromString(request))
            answers, error = [], None
            try:
                for each in requests:
                    answers.append(hub.publish(each))
                    if rng.random() < 0.1:
                        raise HubError(StatusCode.UNAVAILABLE, "lost")
            except HubError as raised:
                error = raised
                # An error may overtake the answers before it.
                del answers[rng.randrange(len(answers) + 1) :]
            for answer in answers:
                outbox.answered(answer)
            if error:
                outbox.stream_failed(error)
        refusal = outbox.error
        assert isinstance(refusal, Refused)
        assert hub.accepted == [str(number) for number in range(bad)]
        assert (refusal.index, refusal.reason, refusal.event.id, outbox.totals().accepted) == (
            bad,
            "bad",
            str(bad),
            bad,
        )
        assert [event.id for event in refusal.unsent] == [str(number) for number in range(bad + 1, outbox.published)]
