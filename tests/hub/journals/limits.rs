//! A journal's limits, and the three overflow actions.

use prost::Message;

use super::*;

fn limited(action: OverflowAction, limits: JournalLimits) -> Subscriber {
    Subscriber { limits: Some(JournalLimits { on_overflow: action.into(), ..limits }), ..billing(Ordered) }
}

fn depth(max_depth: u64) -> JournalLimits {
    JournalLimits { max_depth, ..Default::default() }
}

fn large(id: i64) -> Event {
    Event { payload: vec![1; 10_000], ..order(id) }
}

#[tokio::test]
async fn refuse_turns_the_whole_request_away_for_every_subscriber() {
    let hub = hub_with(limited(OverflowAction::Refuse, depth(3))).await;
    hub.create(subscriber("other")).await;
    hub.publish(orders(1..=2)).await;

    let refusal = hub.try_publish(orders(3..=4)).await.unwrap_err();
    assert_status(&refusal, Code::ResourceExhausted, &[NAME]);
    assert!(refusal.metadata().contains_key("changehub-retry"), "{refusal:?}");
    assert_eq!(hub.counts("other").await, Counts { depth: 2, ..NONE });

    assert_eq!(ids(&hub.pull_all(NAME).await), [1, 2]);
    hub.publish(orders(3..=5)).await;
    assert_eq!(ids(&hub.pull_all("other").await), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn refuse_does_not_ask_for_a_retry_of_what_can_never_fit() {
    let limits = JournalLimits { max_event_bytes: 1000, ..depth(3) };
    let hub = hub_with(limited(OverflowAction::Refuse, limits)).await;
    let refusal = hub.try_publish([order(1), large(2)]).await.unwrap_err();
    assert_status(&refusal, Code::ResourceExhausted, &["event 1", NAME]);
    assert!(!refusal.metadata().contains_key("changehub-retry"), "{refusal:?}");

    let refusal = hub.try_publish(orders(1..=4)).await.unwrap_err();
    assert!(!refusal.metadata().contains_key("changehub-retry"), "{refusal:?}");
    assert_eq!(hub.counts(NAME).await, NONE);
}

#[tokio::test]
async fn discard_drops_what_does_not_fit_for_that_subscriber_only() {
    let by_bytes = JournalLimits { max_bytes: 25_000, ..Default::default() };
    for limits in [depth(2), by_bytes] {
        let mut hub = hub_with(limited(OverflowAction::Discard, limits)).await;
        hub.create(subscriber("other")).await;
        hub.publish((1..=5).map(large)).await;
        hub.restart();
        assert_eq!(hub.counts(NAME).await, Counts { depth: 2, discarded: 3, ..NONE });
        assert_eq!(ids(&hub.pull_all(NAME).await), [1, 2]);
        assert_eq!(ids(&hub.pull_all("other").await), [1, 2, 3, 4, 5]);

        hub.publish([large(6)]).await;
        assert_eq!(ids(&hub.pull_all(NAME).await), [6]);
    }
}

#[tokio::test]
async fn dead_letter_sets_overflow_aside_and_keeps_its_record_in_order() {
    let hub = hub_with(limited(OverflowAction::DeadLetter, depth(2))).await;
    hub.publish(orders(1..=3)).await;
    assert_eq!(hub.counts(NAME).await, Counts { depth: 2, dead: 1, ..NONE });
    assert!(hub.search(NAME, in_state(EntryState::Dead)).await[0].failure.contains("depth"));
    assert_eq!(ids(&hub.pull_all(NAME).await), [1, 2]);

    hub.publish([change(Update, 3)]).await;
    hub.expect_nothing_to_pull(NAME).await;
    assert_eq!(hub.redrive(NAME, EntryFilter::default(), false).await.unwrap(), 2);
    assert_eq!(offsets(&hub.pull_all(NAME).await), [3, 4]);
}

#[tokio::test]
async fn an_event_over_the_size_limit_overflows_alone() {
    let limits = JournalLimits { max_event_bytes: order(1).encoded_len() as u64, ..Default::default() };
    let hub = hub_with(limited(OverflowAction::DeadLetter, limits)).await;
    hub.publish([order(1), large(2), order(3)]).await;
    assert_eq!(ids(&hub.pull_all(NAME).await), [1, 3]);
    assert_eq!(hub.counts(NAME).await, Counts { dead: 1, acknowledged: 2, ..NONE });
}

#[tokio::test]
async fn a_limit_needs_an_action() {
    let hub = Hub::start();
    hub.refuses_to_create(limited(OverflowAction::Unspecified, depth(1))).await;
    hub.refuses_to_create(limited(OverflowAction::Unspecified, JournalLimits { max_bytes: 1, ..depth(0) })).await;
    hub.create(limited(OverflowAction::Unspecified, JournalLimits { warn_depth: 1, ..depth(0) })).await;
}

#[tokio::test]
async fn status_shows_the_bytes_the_oldest_and_the_largest_event() {
    let mut hub = hub_with(billing(Ordered)).await;
    let events = [order(1), large(2), order(3)];
    let sizes = events.each_ref().map(|event| event.encoded_len() as u64);
    hub.publish(events).await;
    hub.restart();

    let status = hub.status(NAME).await;
    assert_eq!((status.bytes, status.largest_event_bytes), (sizes.iter().sum(), sizes[1]));
    assert_eq!(status.oldest_accept_time, hub.pull_all(NAME).await[0].accept_time);
    let status = hub.status(NAME).await;
    assert_eq!((status.bytes, status.oldest_accept_time), (0, None));
}

#[tokio::test]
async fn max_age_expires_events_whatever_their_own_ttl() {
    let limits = JournalLimits { max_age: millis(100), ..Default::default() };
    let hub = hub_with(limited(OverflowAction::Unspecified, limits)).await;
    hub.publish([order(1), Event { ttl: millis(HOUR), ..order(2) }]).await;
    hub.reaches(NAME, Counts { expired: 2, ..NONE }).await;
    hub.expect_nothing_to_pull(NAME).await;
}

#[tokio::test]
async fn dead_letters_made_by_overflow_are_bounded() {
    let hub = hub_with(limited(OverflowAction::DeadLetter, depth(1))).await;
    hub.publish(orders(1..=1500)).await;
    assert_eq!(hub.counts(NAME).await, Counts { depth: 1, dead: 1000, discarded: 499, ..NONE });
}

#[tokio::test]
async fn an_overflowed_update_does_not_take_its_waiting_create_along() {
    for ordering in [Ordered, PerKey] {
        let hub =
            hub_with(Subscriber { ordering: ordering.into(), ..limited(OverflowAction::DeadLetter, depth(1)) }).await;
        hub.publish([change(Create, 1), change(Update, 1)]).await;
        assert_eq!(offsets(&hub.pull_all(NAME).await), [1]);
        assert_eq!(hub.counts(NAME).await, Counts { dead: 1, acknowledged: 1, ..NONE });
    }
}
