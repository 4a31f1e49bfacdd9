//! Projections and mirrors, through the hub.

use std::collections::BTreeMap;

use proto::Projection;

use super::*;

type Record = BTreeMap<String, proto::Value>;

fn item(id: i64, price: i64, status: &str) -> Record {
    record([("id", int(id)), ("price", int(price)), ("status", text(status))])
}

fn update(before: Record, after: Record) -> Event {
    Event { before, after, ..change(Update, 0) }
}

fn field_names(record: &Record) -> String {
    record.keys().cloned().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn each_subscriber_gets_its_own_projection_of_one_stored_event() {
    let changes = Projection { changes_only: true, ..Default::default() };
    let cases = [
        ("whole", Projection::default(), ["id price status", "id price status"]),
        ("chosen", Projection { fields: vec!["status".into()], ..Default::default() }, ["id status", "id status"]),
        ("hidden", Projection { hidden_fields: vec!["status".into()], ..Default::default() }, ["id price", "id price"]),
        ("changes", changes.clone(), ["id price", "id"]),
        ("rekeyed", Projection { whole_on_key_change: true, ..changes }, ["id price", "id price status"]),
    ];
    let hub = Hub::start();
    for (name, projection, _) in &cases {
        hub.create(Subscriber { projection: Some(projection.clone()), ..subscriber(name) }).await;
    }
    hub.publish([update(item(1, 10, "on"), item(1, 11, "on")), update(item(1, 11, "on"), item(2, 11, "on"))]).await;

    for (name, _, expected) in cases {
        let streamed = hub.attach(name).await.take(2).await;
        for deliveries in [streamed, hub.pull_all(name).await] {
            let events: Vec<_> = deliveries.into_iter().map(|delivery| delivery.event.unwrap()).collect();
            assert_eq!(events.iter().map(|event| field_names(&event.before)).collect::<Vec<_>>(), expected, "{name}");
            assert_eq!(events.iter().map(|event| field_names(&event.after)).collect::<Vec<_>>(), expected, "{name}");
        }
    }
}

#[tokio::test]
async fn a_condition_reads_fields_that_the_projection_hides() {
    let selected = proto::Subscription { condition: "after.price > 10".into(), ..subscription("shop", "*") };
    let projection = Some(Projection { hidden_fields: vec!["price".into()], ..Default::default() });
    let hub = hub_with(Subscriber { subscriptions: vec![selected], projection, ..billing(Ordered) }).await;
    hub.publish([5, 50].map(|price| Event { after: item(price, price, "on"), ..order(0) })).await;
    let delivered = hub.pull_all(NAME).await;
    assert_eq!(ids(&delivered), [50]);
    assert_eq!(field_names(&delivered[0].event.as_ref().unwrap().after), "id status");
}

/// Changes a table at random, and returns the event that says so.
fn random_change(rng: &mut fastrand::Rng, table: &mut BTreeMap<i64, Record>) -> Event {
    if rng.u8(..60) == 0 {
        table.clear();
        return truncate();
    }
    let (id, other_id) = (rng.i64(0..12), rng.i64(0..12));
    let before = table.remove(&id);
    let new_id = if before.is_some() && !table.contains_key(&other_id) { other_id } else { id };
    let after = item(new_id, rng.i64(0..3), if rng.bool() { "on" } else { "off" });
    let event = match before {
        Some(before) if rng.u8(..5) == 0 => return Event { before, ..change(Delete, id) },
        Some(before) => update(before, after.clone()),
        None => Event { after: after.clone(), ..change(if rng.bool() { Create } else { proto::Operation::Load }, id) },
    };
    table.insert(new_id, after);
    event
}

fn apply(copy: &mut BTreeMap<i64, Record>, event: Event) {
    if event.operation() == Truncate {
        return copy.clear();
    }
    let id = |record: &Record| record["id"].as_i64().unwrap();
    let mut row = match event.operation() {
        Update | Delete => copy.remove(&id(&event.before)).expect("the copy has the record that changes"),
        _ => Record::new(),
    };
    if event.operation() != Delete {
        row.extend(event.after);
        assert_eq!(copy.insert(id(&row), row), None);
    }
}

#[tokio::test]
async fn a_mirror_equals_the_table_with_the_condition_applied() {
    let mut rng = seeded();
    let active = proto::Subscription { condition: "record.status == 'on'".into(), ..subscription("shop", "orders") };
    let mirror = |name, ordering: Ordering, changes_only| Subscriber {
        subscriptions: vec![active.clone()],
        mirror: true,
        ordering: ordering.into(),
        projection: Some(Projection { changes_only, ..Default::default() }),
        ..subscriber(name)
    };
    let mut hub = Hub::start();
    let mut copies = Vec::new();
    for subscriber in
        [mirror("ordered", Ordered, false), mirror("per-key", PerKey, false), mirror("thin", Ordered, true)]
    {
        copies.push((hub.create(subscriber).await.name, BTreeMap::new()));
    }

    let mut table = BTreeMap::new();
    for round in 0..10 {
        hub.publish((0..40).map(|_| random_change(&mut rng, &mut table)).collect::<Vec<_>>()).await;
        if round == 5 {
            hub.restart();
        }
        let mut expected = table.clone();
        expected.retain(|_, row| row["status"] == text("on"));
        for (name, copy) in &mut copies {
            hub.pull_all(name).await.into_iter().for_each(|delivery| apply(copy, delivery.event.unwrap()));
            assert_eq!(*copy, expected, "{name}");
        }
    }
}
