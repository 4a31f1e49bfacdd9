//! Pull and Settle.

use super::*;

#[tokio::test]
async fn an_ordered_subscriber_has_one_batch_out() {
    let hub = hub_with(billing(Ordered)).await;
    hub.publish(orders(1..=5)).await;
    let batch = hub.pull(NAME, 3).await;
    assert_eq!(ids(&batch), [1, 2, 3]);
    assert_eq!(hub.status(NAME).await.in_flight, 3);
    hub.expect_nothing_to_pull(NAME).await;

    assert!(hub.settle(NAME, ack(&batch)).await.is_empty());
    assert_eq!(hub.settle(NAME, ack(&batch)).await, leases(&batch));
    assert_eq!(ids(&hub.pull(NAME, 3).await), [4, 5]);
    assert_eq!(hub.counts(NAME).await, Counts { acknowledged: 3, depth: 2, ..NONE });
}

#[tokio::test]
async fn a_failure_ends_the_leases_after_it() {
    let hub = hub_with(billing(Ordered)).await;
    hub.publish(orders(1..=3)).await;
    let batch = hub.pull(NAME, 3).await;
    let all_at_once = Settlement { ack: vec![batch[0].lease, batch[2].lease], ..retry(&batch[1..2], None) };
    assert_eq!(hub.settle(NAME, all_at_once).await, [batch[2].lease]);

    let again = hub.pull(NAME, 3).await;
    assert_eq!((ids(&again), attempts(&again)), (vec![2, 3], vec![2, 1]));
}

#[tokio::test]
async fn a_pull_waits_only_when_asked_to() {
    let hub = hub_with(billing(Ordered)).await;
    let at_once = proto::PullRequest { subscriber: NAME.into(), max_events: 10, wait: None };
    assert_eq!(hub.stub().pull(at_once.clone()).await.unwrap().into_inner().deliveries, []);

    let publish_later = async {
        tokio::time::sleep(QUIET).await;
        hub.publish([order(1)]).await
    };
    let (batch, _) = tokio::join!(hub.pull(NAME, 10), publish_later);
    assert_eq!(ids(&batch), [1]);

    hub.settle(NAME, ack(&batch)).await;
    hub.publish([order(2)]).await;
    assert_eq!(ids(&hub.stub().pull(at_once).await.unwrap().into_inner().deliveries), [2]);
}

#[tokio::test]
async fn an_abandoned_pull_loses_nothing() {
    let retry = RetryPolicy { ack_deadline: millis(500), ..quick_retries(0) };
    let hub = hub_with(Subscriber { retry: Some(retry), ..billing(Ordered) }).await;
    assert!(tokio::time::timeout(QUIET, hub.pull(NAME, 10)).await.is_err());
    hub.publish([order(1)]).await;
    assert_eq!(ids(&hub.pull(NAME, 10).await), [1]);
}

#[tokio::test]
async fn a_response_fits_a_generated_client() {
    let hub = hub_with(billing(Ordered)).await;
    hub.publish((1..=5).map(|id| Event { payload: vec![7; 1_500_000], ..order(id) })).await;
    assert_eq!(hub.find(NAME, EntryFilter::default()).await, [1, 2, 3, 4, 5]);
    assert_eq!(ids(&hub.pull_all(NAME).await), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn one_subscriber_cannot_settle_for_another() {
    let hub = hub_with(billing(Ordered)).await;
    hub.create(subscriber("other")).await;
    hub.publish([order(1)]).await;
    let (own, _foreign) = (hub.pull(NAME, 1).await, hub.pull("other", 1).await);
    assert_eq!(hub.settle("other", ack(&own)).await, leases(&own));
    for name in [NAME, "other"] {
        assert_eq!(hub.counts(name).await, Counts { depth: 1, ..NONE });
    }
}

#[tokio::test]
async fn a_missing_subscriber_is_named() {
    let hub = Hub::start();
    let pull = proto::PullRequest { subscriber: "nobody".into(), max_events: 1, wait: None };
    assert_status(&hub.stub().pull(pull).await.unwrap_err(), Code::NotFound, &["nobody"]);
    let settle = proto::SettleRequest { subscriber: "nobody".into(), settlement: Some(Settlement::default()) };
    assert_status(&hub.stub().settle(settle).await.unwrap_err(), Code::NotFound, &["nobody"]);
}
