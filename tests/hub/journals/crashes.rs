//! Random work on a hub that is killed now and then, with segments so small that they are always being compacted.

use std::collections::BTreeMap;

use super::*;

const KEYS: i64 = 8;

/// An event whose payload is made of its number.
fn numbered(number: u64, key: i64) -> Event {
    Event { payload: number.to_le_bytes().repeat(200), ..change(Update, key) }
}

/// The key of each event that is not acknowledged yet, by the number in its payload.
type Unsettled = BTreeMap<u64, i64>;

/// Checks a delivery that is about to be acknowledged.
fn handle(unsettled: &mut Unsettled, delivery: &Delivery, ordering: Ordering) {
    let event = delivery.event.as_ref().unwrap();
    let number = u64::from_le_bytes(*event.payload.first_chunk().unwrap());
    let key = unsettled.remove(&number).unwrap_or_else(|| panic!("event {number} came after it was acknowledged"));
    assert!(*event == numbered(number, key), "event {number} was altered");
    let overtaken = unsettled.range(..number).find(|(_, other)| **other == key);
    assert!(ordering == Unordered || overtaken.is_none(), "event {number} overtook {overtaken:?}");
}

async fn random_work(ordering: Ordering) {
    let mut rng = seeded();
    let mut hub = Hub::start_with(&["--segment-bytes", "65536"]);
    hub.create(Subscriber { retry: Some(quick_retries(2)), ..billing(ordering) }).await;
    let (mut unsettled, mut published) = (Unsettled::new(), 0);
    for _ in 0..250 {
        match rng.u8(..50) {
            0 => hub.restart(),
            1..4 => drop(hub.redrive(NAME, EntryFilter::default(), false).await.unwrap()),
            4..16 => {
                let new: Vec<_> = (published..published + rng.u64(1..12)).map(|n| (n, rng.i64(0..KEYS))).collect();
                hub.publish(new.iter().map(|&(number, key)| numbered(number, key))).await;
                published += new.len() as u64;
                unsettled.extend(new);
            }
            _ => {
                let batch = hub.pull_within(NAME, rng.u32(1..10), Duration::from_millis(2)).await;
                for one in batch.chunks(1) {
                    let settlement = match rng.u8(..20) {
                        0 => reject(one, "bad"),
                        1 | 2 => retry(one, None),
                        _ => ack(one),
                    };
                    let is_ack = !settlement.ack.is_empty();
                    if hub.settle(NAME, settlement).await.is_empty() && is_ack {
                        handle(&mut unsettled, &one[0], ordering);
                    }
                }
            }
        }
        let counts = hub.counts(NAME).await;
        assert_eq!(counts.depth + counts.dead, unsettled.len() as u64, "{counts:?}");
    }

    hub.redrive(NAME, EntryFilter::default(), false).await.unwrap();
    hub.pull_all(NAME).await.iter().for_each(|delivery| handle(&mut unsettled, delivery, ordering));
    assert_eq!(hub.counts(NAME).await, Counts { acknowledged: published, ..NONE });
}

#[tokio::test]
async fn an_ordered_subscriber_ends_with_every_record_in_order() {
    random_work(Ordered).await;
}

#[tokio::test]
async fn a_per_key_subscriber_ends_with_every_record_in_order() {
    random_work(PerKey).await;
}

#[tokio::test]
async fn an_unordered_subscriber_ends_with_every_event() {
    random_work(Unordered).await;
}
