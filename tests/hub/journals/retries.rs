//! The retry policy, the failure actions, and settlements that come late.

use super::*;

fn on_failure(action: FailureAction) -> Subscriber {
    Subscriber { retry: Some(RetryPolicy { on_failure: action.into(), ..quick_retries(2) }), ..billing(Ordered) }
}

/// Publishes orders 1 and 2, and fails the first until its two attempts are used up.
async fn run_out_of_attempts(hub: &Hub) {
    hub.publish(orders(1..=2)).await;
    for attempt in 1..=2 {
        let batch = hub.pull(NAME, 1).await;
        assert_eq!((ids(&batch), attempts(&batch)), (vec![1], vec![attempt]));
        hub.settle(NAME, retry(&batch, None)).await;
    }
}

#[tokio::test]
async fn an_ordered_stream_rewinds_and_counts_an_attempt_for_the_failed_event_only() {
    let hub = hub_with(billing(Ordered)).await;
    hub.publish(orders(1..=4)).await;
    let mut consumer = hub.attach(NAME).await;
    let batch = consumer.take(4).await;
    consumer.ack(&batch[..1]);
    consumer.settle(retry(&batch[1..2], None));
    consumer.ack(&batch[2..]);

    let response = consumer.response().await.unwrap().unwrap();
    assert!(response.rewound);
    let mut again = response.deliveries;
    again.extend(consumer.take(3 - again.len()).await);
    assert_eq!((ids(&again), attempts(&again)), (vec![2, 3, 4], vec![2, 1, 1]));
    assert_eq!(hub.counts(NAME).await, Counts { acknowledged: 1, depth: 3, ..NONE });
}

#[tokio::test]
async fn the_wait_doubles_and_a_delay_overrides_it() {
    let policy = RetryPolicy { wait: millis(100), max_wait: millis(HOUR), ..Default::default() };
    let hub = hub_with(Subscriber { retry: Some(policy), ..billing(Ordered) }).await;
    hub.publish([order(1)]).await;
    let mut batch = hub.pull(NAME, 1).await;
    // The hub's clock may count whole milliseconds.
    for least in [95, 195, 395] {
        let failed = Instant::now();
        hub.settle(NAME, retry(&batch, None)).await;
        batch = hub.pull(NAME, 1).await;
        assert!(failed.elapsed() >= Duration::from_millis(least), "came again after {:?}", failed.elapsed());
    }

    let retry_late = Some(RetryPolicy { wait: millis(HOUR), ..policy });
    hub.set("retry", Subscriber { retry: retry_late, ..billing(Ordered) }).await;
    hub.settle(NAME, retry(&batch, millis(1))).await;
    let batch = hub.pull(NAME, 1).await;
    assert_eq!(attempts(&batch), [5]);
    hub.settle(NAME, retry(&batch, None)).await;
    hub.expect_nothing_to_pull(NAME).await;
    assert!(hub.status(NAME).await.problem.contains("try again"), "{:#?}", hub.status(NAME).await);
}

#[tokio::test]
async fn out_of_attempts_an_event_is_a_dead_letter_and_nowhere_else() {
    let hub = hub_with(on_failure(FailureAction::DeadLetter)).await;
    run_out_of_attempts(&hub).await;
    let entries = hub.search(NAME, EntryFilter::default()).await;
    let states: Vec<_> = entries.iter().map(|entry| (entry.delivery.as_ref().unwrap().offset, entry.state())).collect();
    assert_eq!(states, [(1, EntryState::Dead), (2, EntryState::Waiting)]);
    assert!(entries[0].failure.contains("try again") && entries[0].failure_time.is_some(), "{entries:#?}");
    assert_eq!(ids(&hub.pull_all(NAME).await), [2]);
    assert_eq!(hub.counts(NAME).await, Counts { dead: 1, acknowledged: 1, ..NONE });
}

#[tokio::test]
async fn the_action_discard_counts_the_event_and_goes_on() {
    let hub = hub_with(on_failure(FailureAction::Discard)).await;
    run_out_of_attempts(&hub).await;
    hub.publish([change(Update, 1)]).await;
    assert_eq!(ids(&hub.pull_all(NAME).await), [2, 1]);
    assert_eq!(hub.counts(NAME).await, Counts { discarded: 1, acknowledged: 2, ..NONE });
}

#[tokio::test]
async fn the_action_pause_keeps_the_event_first_in_line_over_a_restart() {
    let mut hub = hub_with(on_failure(FailureAction::Pause)).await;
    hub.create(subscriber("other")).await;
    run_out_of_attempts(&hub).await;
    hub.restart();

    let status = hub.status(NAME).await;
    assert!(status.paused && status.problem.contains("paused"), "{status:#?}");
    hub.expect_nothing_to_pull(NAME).await;
    assert_eq!(ids(&hub.pull_all("other").await), [1, 2]);
    hub.set_paused(NAME, false).await;
    assert_eq!(ids(&hub.pull_all(NAME).await), [1, 2]);
}

#[tokio::test]
async fn the_action_pause_all_spares_subscribers_to_notices() {
    let hub = hub_with(on_failure(FailureAction::PauseAll)).await;
    hub.create(subscriber("other")).await;
    hub.create(Subscriber { subscriptions: vec![subscription("changehub", "paused")], ..subscriber("alarms") }).await;
    run_out_of_attempts(&hub).await;

    for (name, paused) in [(NAME, true), ("other", true), ("alarms", false)] {
        assert_eq!(hub.status(name).await.paused, paused, "{name}");
    }
    hub.expect_nothing_to_pull("other").await;
    assert_eq!(hub.pull("alarms", 1).await[0].event.as_ref().unwrap().name, "paused");
    hub.set_paused("*", false).await;
    for name in [NAME, "other"] {
        assert_eq!(ids(&hub.pull_all(name).await), [1, 2]);
    }
}

#[tokio::test]
async fn attempts_survive_a_restart() {
    for ordering in ORDERINGS {
        let mut hub = hub_with(Subscriber { retry: Some(quick_retries(3)), ..billing(ordering) }).await;
        hub.publish([order(1)]).await;
        for attempt in 1..=3 {
            let batch = hub.pull(NAME, 1).await;
            assert_eq!(attempts(&batch), [attempt]);
            hub.settle(NAME, retry(&batch, None)).await;
            if attempt == 2 {
                hub.stop().ok();
            }
            hub.restart();
        }
        assert_eq!(hub.counts(NAME).await, Counts { dead: 1, ..NONE });
    }
}

#[tokio::test]
async fn a_database_that_stays_down_makes_no_dead_letters() {
    for ordering in ORDERINGS {
        let hub = hub_with(Subscriber { retry: Some(quick_retries(1)), ..billing(ordering) }).await;
        hub.publish(orders(1..=3)).await;
        let mut consumer = hub.attach_with_window(NAME, 1).await;
        for round in (0..30).rev() {
            let batch = consumer.take(1).await;
            assert_eq!(attempts(&batch), [1]);
            let delay = millis(if round == 0 { HOUR } else { 1 });
            consumer.settle(Settlement { unavailable: failures(&batch, "no database", delay), ..Default::default() });
        }
        eventually("the problem names the cause", async || hub.status(NAME).await.problem.contains("no database"))
            .await;
        assert_eq!(hub.counts(NAME).await, Counts { depth: 3, ..NONE });
    }
}

#[tokio::test]
async fn a_late_or_repeated_settlement_changes_nothing() {
    for ordering in ORDERINGS {
        let hub = hub_with(billing(ordering)).await;
        hub.publish([order(1)]).await;
        let old = hub.pull(NAME, 1).await;
        hub.settle(NAME, retry(&old, None)).await;
        let new = hub.pull(NAME, 1).await;

        let unavailable = Settlement { unavailable: failures(&old, "late", millis(HOUR)), ..Default::default() };
        for late in [ack(&old), retry(&old, None), reject(&old, "late"), unavailable] {
            assert_eq!(hub.settle(NAME, late).await, leases(&old));
            assert_eq!(hub.counts(NAME).await, Counts { depth: 1, ..NONE });
        }
        assert!(hub.settle(NAME, ack(&new)).await.is_empty());
        assert_eq!(hub.settle(NAME, reject(&new, "repeated")).await, leases(&new));
        assert_eq!(hub.counts(NAME).await, Counts { acknowledged: 1, ..NONE });
    }
}

#[tokio::test]
async fn a_late_acknowledgement_on_a_stream_changes_nothing() {
    for ordering in ORDERINGS {
        let hub = hub_with(billing(ordering)).await;
        hub.publish([order(1)]).await;
        let mut consumer = hub.attach(NAME).await;
        let old = consumer.take(1).await;
        consumer.settle(retry(&old, None));
        consumer.take(1).await;
        consumer.settle(Settlement { ack_through: old[0].lease, ..ack(&old) });
        consumer.close().await;
        assert_eq!(hub.counts(NAME).await, Counts { depth: 1, ..NONE });
    }
}

#[tokio::test]
async fn ack_through_never_covers_an_event_that_waits_for_a_retry() {
    for (ordering, waiting) in [(Ordered, &[2, 3][..]), (PerKey, &[2]), (Unordered, &[2])] {
        for in_one_message in [false, true] {
            let hub = hub_with(billing(ordering)).await;
            hub.publish(orders(1..=3)).await;
            let mut consumer = hub.attach(NAME).await;
            let batch = consumer.take(3).await;
            let failed = retry(&batch[1..2], millis(HOUR));
            if in_one_message {
                consumer.settle(Settlement { ack_through: batch[2].lease, ..failed });
            } else {
                consumer.ack(&batch[..1]);
                consumer.settle(failed);
                consumer.settle(Settlement { ack_through: batch[2].lease, ..Default::default() });
            }
            consumer.close().await;
            assert_eq!(hub.find(NAME, in_state(EntryState::Waiting)).await, waiting, "in one: {in_one_message}");
        }
    }
}

#[tokio::test]
async fn max_rate_spreads_a_backlog_out() {
    let hub = hub_with(Subscriber { max_rate: 100, ..billing(Ordered) }).await;
    hub.publish(orders(1..=200)).await;
    let start = Instant::now();
    assert_eq!(ids(&hub.attach(NAME).await.consume(200).await), Vec::from_iter(1..=200));
    // A first second's worth may come at once.
    assert!(start.elapsed() >= Duration::from_millis(950), "200 events came in {:?}", start.elapsed());
}

#[tokio::test]
async fn a_delay_out_of_range_harms_neither_the_hub_nor_the_event() {
    let mut hub = hub_with(billing(Unordered)).await;
    hub.publish(orders(1..=3)).await;
    let batch = hub.pull(NAME, 3).await;
    for (one, (seconds, nanos)) in batch.chunks(1).zip([(i64::MAX, i32::MAX), (i64::MIN, i32::MIN), (-1, 0)]) {
        let settlement = Some(retry(one, Some(prost_types::Duration { seconds, nanos })));
        if let Err(refusal) = hub.stub().settle(proto::SettleRequest { subscriber: NAME.into(), settlement }).await {
            assert_status(&refusal, Code::InvalidArgument, &["delay"]);
        }
    }
    assert_eq!(hub.counts(NAME).await, Counts { depth: 3, ..NONE });
    hub.restart();
    assert_eq!(hub.counts(NAME).await, Counts { depth: 3, ..NONE });
}
