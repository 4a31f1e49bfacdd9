//! The events that the hub publishes about itself.

use super::*;

const ALARMS: &str = "alarms";

async fn hub_with_alarms(watched: Subscriber) -> Hub {
    let hub = hub_with(Subscriber { tombstones: Some(false), ..watched }).await;
    hub.create(Subscriber { subscriptions: vec![subscription("changehub", "*")], ..subscriber(ALARMS) }).await;
    hub
}

/// Reads notices of one name until their counts add up to `total`, and returns how many notices that took.
async fn expect_notices(hub: &Hub, name: &str, total: i64) -> usize {
    let mut consumer = hub.attach(ALARMS).await;
    let mut counts = Vec::new();
    while counts.iter().sum::<i64>() < total {
        let notice = consumer.consume(1).await.remove(0).event.unwrap();
        assert_eq!((&*notice.publisher, &*notice.name, notice.operation()), ("changehub", name, Create));
        assert_eq!(notice.after["subscriber"], text(NAME));
        assert!(!notice.after["message"].as_str().unwrap().is_empty());
        counts.push(notice.after["count"].as_i64().unwrap());
    }
    assert_eq!(counts.iter().sum::<i64>(), total);
    counts.len()
}

#[tokio::test]
async fn a_flood_of_dead_letters_is_summed_up_and_logged() {
    let hub = hub_with_alarms(billing(Unordered)).await;
    hub.publish(orders(1..=500)).await;
    let mut consumer = hub.attach(NAME).await;
    for one in consumer.take(500).await.chunks(1) {
        consumer.settle(reject(one, "bad"));
    }
    assert!(expect_notices(&hub, "dead_letter", 500).await < 50);
    eventually("it is logged", async || hub.log().lines().any(|line| line.contains(NAME) && line.contains("dead")))
        .await;
}

#[tokio::test]
async fn overflow_is_noticed() {
    let limits = JournalLimits { max_depth: 1, on_overflow: OverflowAction::Discard.into(), ..Default::default() };
    let hub = hub_with_alarms(Subscriber { limits: Some(limits), ..billing(Ordered) }).await;
    hub.publish(orders(1..=4)).await;
    expect_notices(&hub, "overflow", 3).await;
}

#[tokio::test]
async fn expiry_is_noticed() {
    let hub = hub_with_alarms(billing(Ordered)).await;
    hub.publish([1, 2].map(|id| Event { ttl: millis(50), ..order(id) })).await;
    expect_notices(&hub, "expired", 2).await;
}

#[tokio::test]
async fn a_depth_that_passed_the_warning_is_noticed_though_it_fell_again() {
    let limits = Some(JournalLimits { warn_depth: 5, ..Default::default() });
    let hub = hub_with_alarms(Subscriber { limits, ..billing(Ordered) }).await;
    hub.publish(orders(1..=8)).await;
    hub.pull_all(NAME).await;
    expect_notices(&hub, "depth_warning", 8).await;
}

#[tokio::test]
async fn a_star_selects_no_notices_and_a_notice_causes_none() {
    let hub = hub_with_alarms(Subscriber { subscriptions: vec![subscription("*", "*")], ..billing(Ordered) }).await;
    hub.publish([order(1)]).await;
    hub.reject_next(NAME, "bad").await;
    hub.reject_next(ALARMS, "a bad notice").await;
    assert_eq!(hub.pull_within(ALARMS, 1, Duration::from_secs(2)).await, []);
    for name in [NAME, ALARMS] {
        assert_eq!(hub.counts(name).await, Counts { dead: 1, ..NONE });
    }
}

#[tokio::test]
async fn nobody_else_may_publish_a_notice() {
    let hub = hub_with_alarms(billing(Ordered)).await;
    let refusal = hub.try_publish([event("ChangeHub", "paused", Create, 1)]).await.unwrap_err();
    assert_status(&refusal, Code::InvalidArgument, &["event 0"]);
    assert_eq!(hub.counts(ALARMS).await, NONE);
}
