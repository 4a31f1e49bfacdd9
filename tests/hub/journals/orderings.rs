//! Per-key and unordered subscribers, and priority.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::*;

fn urgent(priority: u32, event: Event) -> Event {
    Event { priority, ..event }
}

#[tokio::test]
async fn a_record_has_one_event_in_flight() {
    let hub = hub_with(billing(PerKey)).await;
    hub.publish([change(Create, 1), change(Update, 1), change(Create, 2), change(Delete, 1)]).await;
    let mut consumer = hub.attach(NAME).await;
    assert_eq!(consumer.headers.get("changehub-ordering").unwrap(), "per-key");

    let first = consumer.take(2).await;
    assert_eq!(offsets(&first), [1, 3]);
    consumer.expect_nothing().await;
    consumer.ack(&first[..1]);
    assert_eq!(offsets(&consumer.consume(2).await), [2, 4]);
    hub.reaches(NAME, Counts { acknowledged: 3, depth: 1, ..NONE }).await;
}

#[tokio::test]
async fn a_key_change_holds_both_keys() {
    let hub = hub_with(billing(PerKey)).await;
    let renumbered = Event { after: record([("id", int(2))]), ..change(Update, 1) };
    hub.publish([change(Create, 1), change(Delete, 2), renumbered, change(Create, 1), change(Update, 2)]).await;

    let first = hub.pull(NAME, 10).await;
    assert_eq!(offsets(&first), [1, 2]);
    hub.settle(NAME, ack(&first[1..])).await;
    hub.expect_nothing_to_pull(NAME).await;
    hub.settle(NAME, ack(&first[..1])).await;
    let second = hub.pull(NAME, 10).await;
    assert_eq!(offsets(&second), [3]);
    hub.settle(NAME, ack(&second)).await;
    assert_eq!(sorted(offsets(&hub.pull(NAME, 10).await)), [4, 5]);
}

#[tokio::test]
async fn a_truncate_waits_for_and_holds_back_its_name_only() {
    let hub = hub_with(billing(PerKey)).await;
    hub.publish([order(1), order(2), truncate(), order(3), event("shop", "stock", Create, 1)]).await;
    for expected in [&[1, 2, 5][..], &[3], &[4]] {
        let batch = hub.pull(NAME, 10).await;
        assert_eq!(offsets(&batch), expected);
        hub.settle(NAME, ack(&batch)).await;
    }
}

#[tokio::test]
async fn an_ordering_key_joins_names_and_keyless_events_go_by_name() {
    let hub = hub_with(billing(PerKey)).await;
    let of_order = |name, id| Event { ordering_key: "order 7".into(), ..event("shop", name, Create, id) };
    let keyless = |name, id| Event { key_fields: vec![], ..event("shop", name, Create, id) };
    hub.publish([of_order("heads", 1), of_order("lines", 2), keyless("a", 3), keyless("a", 4), keyless("b", 5)]).await;
    for expected in [&[1, 3, 5][..], &[2, 4]] {
        let batch = hub.pull(NAME, 10).await;
        assert_eq!(sorted(ids(&batch)), expected);
        hub.settle(NAME, ack(&batch)).await;
    }
}

#[tokio::test]
async fn events_on_a_long_retry_use_no_window() {
    for ordering in [PerKey, Unordered] {
        let hub = hub_with(billing(ordering)).await;
        hub.publish(orders(1..=1000)).await;
        let mut consumer = hub.attach_with_window(NAME, 100).await;
        for _ in 0..10 {
            let batch = consumer.take(100).await;
            consumer.settle(retry(&batch, millis(HOUR)));
        }
        hub.publish(orders(1001..=1300)).await;
        assert_eq!(sorted(ids(&consumer.consume(300).await)), Vec::from_iter(1001..=1300));
        hub.reaches(NAME, Counts { depth: 1000, acknowledged: 300, ..NONE }).await;
    }
}

#[tokio::test]
async fn a_long_line_behind_one_stuck_record_holds_up_no_other() {
    let hub = hub_with(billing(PerKey)).await;
    for _ in 0..15 {
        hub.publish(vec![change(Update, 1); 10_000]).await;
    }
    hub.publish(orders(2..=200)).await;
    let mut consumer = hub.attach_with_window(NAME, 10).await;
    assert_eq!(offsets(&consumer.take(1).await), [1]);
    assert_eq!(sorted(ids(&consumer.consume(199).await)), Vec::from_iter(2..=200));
    hub.reaches(NAME, Counts { depth: 150_000, acknowledged: 199, ..NONE }).await;
}

#[tokio::test]
async fn consumers_share_the_work_and_take_over_from_a_dead_one() {
    for ordering in [PerKey, Unordered] {
        let hub = hub_with(billing(ordering)).await;
        let (mut one, mut other) = (hub.attach_with_window(NAME, 2).await, hub.attach_with_window(NAME, 2).await);
        hub.publish(orders(1..=4)).await;
        let (lost, kept) = (one.take(2).await, other.consume(2).await);
        assert_eq!(sorted([ids(&lost), ids(&kept)].concat()), [1, 2, 3, 4]);

        drop(one);
        let again = other.consume(2).await;
        assert_eq!(sorted(ids(&again)), sorted(ids(&lost)));
        assert_eq!(attempts(&again), [1, 1]);
        hub.reaches(NAME, Counts { acknowledged: 4, ..NONE }).await;
    }
}

#[tokio::test]
async fn competing_consumers_that_fail_at_random_keep_every_record_in_order() {
    let mut rng = seeded();
    let hub = hub_with(Subscriber { retry: Some(quick_retries(1000)), ..billing(PerKey) }).await;
    let handled = Arc::new(Mutex::new(HashMap::<i64, Vec<u64>>::new()));
    for _ in 0..4 {
        let mut consumer = hub.attach_with_window(NAME, rng.u32(1..8)).await;
        let (handled, mut rng) = (handled.clone(), rng.fork());
        tokio::spawn(async move {
            while let Ok(Some(response)) = consumer.response().await {
                for one in response.deliveries.chunks(1) {
                    if rng.u8(..5) == 0 {
                        consumer.settle(retry(one, None));
                    } else {
                        handled.lock().unwrap().entry(ids(one)[0]).or_default().push(one[0].offset);
                        consumer.ack(one);
                    }
                }
            }
        });
    }

    let keys: Vec<i64> = (0..1000).map(|_| rng.i64(..).rem_euclid(25)).collect();
    for keys in keys.chunks(100) {
        hub.publish(keys.iter().map(|&key| change(Update, key))).await;
    }
    hub.reaches(NAME, Counts { acknowledged: 1000, ..NONE }).await;
    let mut expected = HashMap::<i64, Vec<u64>>::new();
    for (offset, key) in (1..).zip(keys) {
        expected.entry(key).or_default().push(offset);
    }
    assert_eq!(*handled.lock().unwrap(), expected);
}

#[tokio::test]
async fn priority_breaks_no_order_that_was_promised() {
    for (ordering, expected) in [(Ordered, [1, 2, 3, 4]), (PerKey, [4, 3, 1, 2]), (Unordered, [2, 4, 3, 1])] {
        let hub = hub_with(billing(ordering)).await;
        hub.publish([urgent(9, order(1)), urgent(1, change(Update, 1)), order(2), urgent(4, order(3))]).await;
        let mut consumer = hub.attach_with_window(NAME, 1).await;
        assert_eq!(offsets(&consumer.consume(4).await), expected);
    }
}

#[tokio::test]
async fn an_urgent_event_overtakes_a_long_backlog() {
    let hub = hub_with(billing(Unordered)).await;
    hub.publish(orders(1..=30_000)).await;
    hub.publish([urgent(1, order(0))]).await;
    assert_eq!(ids(&hub.pull(NAME, 1).await), [0]);
}

#[tokio::test]
async fn a_subscription_overrides_the_priority() {
    let stock = proto::Subscription { priority: 1, ..subscription("shop", "stock") };
    let subscriptions = vec![subscription("shop", "orders"), stock];
    let hub = hub_with(Subscriber { subscriptions, ..billing(Unordered) }).await;
    hub.publish([urgent(2, order(1)), urgent(9, event("shop", "stock", Create, 2))]).await;
    assert_eq!(ids(&hub.pull_all(NAME).await), [2, 1]);
}

#[tokio::test]
async fn events_past_the_cutoff_wait_until_it_is_lifted() {
    let hub = hub_with(Subscriber { priority_cutoff: 5, ..billing(Unordered) }).await;
    hub.publish([urgent(6, order(1)), order(2), urgent(1, order(3))]).await;
    let mut consumer = hub.attach(NAME).await;
    assert_eq!(ids(&consumer.consume(2).await), [3, 2]);
    consumer.expect_nothing().await;
    hub.reaches(NAME, Counts { depth: 1, acknowledged: 2, ..NONE }).await;

    hub.set("priority_cutoff", subscriber(NAME)).await;
    assert_eq!(ids(&consumer.consume(1).await), [1]);
    hub.refuses_to_create(Subscriber { priority_cutoff: 5, ..subscriber("ordered") }).await;
}

#[tokio::test]
async fn after_a_restart_what_was_unsettled_comes_before_anything_new() {
    for ordering in ORDERINGS {
        let mut hub = hub_with(billing(ordering)).await;
        hub.publish(orders(1..=6)).await;
        let before = hub.pull(NAME, 4).await;
        hub.settle(NAME, ack(&before[..2])).await;
        hub.restart();
        hub.publish(orders(7..=8)).await;

        assert_eq!(sorted(hub.settle(NAME, ack(&before[2..])).await), leases(&before[2..]));
        let after = hub.pull_all(NAME).await;
        assert_eq!(ids(&after), [3, 4, 5, 6, 7, 8]);
        assert_eq!((after[0].journal, after[0].offset, after[0].attempt), (before[2].journal, 3, 1));
        assert!(leases(&after).iter().all(|lease| !leases(&before).contains(lease)), "a lease was used again");
    }
}

#[tokio::test]
async fn a_new_ordering_ends_the_streams_and_applies_to_the_backlog() {
    let hub = hub_with(billing(Unordered)).await;
    hub.publish([change(Create, 1), urgent(1, change(Update, 1)), order(2)]).await;
    let mut consumer = hub.attach(NAME).await;
    consumer.take(3).await;
    hub.set("ordering", billing(PerKey)).await;
    assert_status(&consumer.error().await, Code::Aborted, &["ordering"]);

    assert_eq!(offsets(&hub.pull(NAME, 10).await), [1, 3]);
    hub.set("ordering", billing(Ordered)).await;
    assert_eq!(offsets(&hub.pull_all(NAME).await), [1, 2, 3]);
}
