//! A made-up ERP, and the systems around it.

use std::collections::VecDeque;

use changehub::proto::{Event, Operation, Value, value::Kind};
use fastrand::Rng;

const ITEMS: usize = 200;

/// A system that subscribes. `wants` says in plain Rust what the selector and condition say, to check the hub by.
pub struct System {
    pub name: &'static str,
    pub selector: &'static str,
    pub condition: &'static str,
    pub wants: fn(&Event) -> bool,
}

pub static SYSTEMS: [System; 4] = [
    System {
        name: "billing",
        selector: "erp:orders",
        condition: r#"after.status == "shipped""#,
        wants: |event| event.name == "orders" && event.after["status"].as_str() == Some("shipped"),
    },
    System {
        name: "webshop",
        selector: "erp:items:U",
        condition: r#"changed("price")"#,
        wants: |event| event.name == "items" && event.before["price"] != event.after["price"],
    },
    System {
        name: "purchasing",
        selector: "erp:stock",
        condition: "after.on_hand < 10",
        wants: |event| event.name == "stock" && event.after["on_hand"].as_i64() < Some(10),
    },
    System { name: "analytics", selector: "erp:*", condition: "", wants: |_| true },
];

struct Item {
    cents: i64,
    shelf: i64,
    on_hand: i64,
}

struct Erp {
    rng: Rng,
    items: Vec<Item>,
    /// Numbers and totals in cents.
    open_orders: VecDeque<(i64, i64)>,
    next_order: i64,
}

/// The same day every time.
pub fn changes() -> impl Iterator<Item = Event> {
    let mut rng = Rng::with_seed(7440);
    let items = (0..ITEMS).map(|_| Item { cents: rng.i64(500..20_000), shelf: 1, on_hand: rng.i64(10..40) }).collect();
    let mut erp = Erp { rng, items, open_orders: VecDeque::new(), next_order: 10_001 };
    std::iter::repeat_with(move || erp.next_change())
}

impl Erp {
    fn next_change(&mut self) -> Event {
        let index = self.rng.usize(..ITEMS);
        let (item, code) = (&mut self.items[index], format!("A-{}", 100 + index));
        let action = self.rng.u8(..10);
        if action < 3
            && let Some((number, cents)) = self.open_orders.pop_front()
        {
            let order = |status: &str| [("status", status.into()), ("total", money(cents))];
            return update("orders", number.into(), order("open"), order("shipped"));
        }
        match action {
            0..6 => {
                let (number, cents) = (self.next_order, item.cents * self.rng.i64(1..6));
                self.next_order += 1;
                self.open_orders.push_back((number, cents));
                let order = Event::new("erp", "orders", Operation::Create).with_key_fields(["id"]);
                order.with_after("id", number).with_after("status", "open").with_after("total", money(cents))
            }
            6..9 => {
                let before = item.on_hand;
                item.on_hand += if before < 5 { 30 } else { -self.rng.i64(1..6) };
                update("stock", code.into(), [("on_hand", before.into())], [("on_hand", item.on_hand.into())])
            }
            _ => {
                let record = |item: &Item| [("price", money(item.cents)), ("shelf", item.shelf.into())];
                let before = record(item);
                *(if self.rng.bool() { &mut item.cents } else { &mut item.shelf }) += self.rng.i64(1..100);
                update("items", code.into(), before, record(item))
            }
        }
    }
}

fn update<const N: usize>(name: &str, id: Value, before: [(&str, Value); N], after: [(&str, Value); N]) -> Event {
    let record = |fields: [(&str, Value); N]| {
        fields.into_iter().chain([("id", id.clone())]).map(|(name, value)| (name.to_owned(), value)).collect()
    };
    let event = Event::new("erp", name, Operation::Update).with_key_fields(["id"]);
    Event { before: record(before), after: record(after), ..event }
}

fn money(cents: i64) -> Value {
    Value::decimal(format!("{}.{:02}", cents / 100, cents % 100))
}

/// An update in a few words, such as `items A-107: price 12.50 → 12.95`.
pub fn describe(event: &Event) -> String {
    let show = |value: Option<&Value>| match value.and_then(|value| value.kind.as_ref()) {
        Some(Kind::IntValue(number)) => number.to_string(),
        Some(Kind::StringValue(text) | Kind::DecimalValue(text)) => text.clone(),
        _ => "nothing".into(),
    };
    let changed = event.after.iter().filter(|(name, new)| event.before.get(*name) != Some(new));
    let changes: Vec<_> =
        changed.map(|(name, new)| format!("{name} {} → {}", show(event.before.get(name)), show(Some(new)))).collect();
    format!("{} {}: {}", event.name, show(event.after.get("id")), changes.join(", "))
}
