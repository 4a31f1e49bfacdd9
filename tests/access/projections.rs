//! A field that a projection hides cannot be learned.

use changehub::proto::*;

use crate::{
    caller::closed,
    support::{eventually, order, text},
};

fn paid(salary: &str) -> Event {
    let mut event = order(1);
    event.after.extend([("salary".into(), text(salary)), ("town".into(), text("Lund"))]);
    event
}

#[tokio::test]
async fn a_search_condition_reads_only_what_is_shown() {
    let (hub, boss) = closed();
    let user = boss.token(&hub, "user --consume *");
    for (name, flags) in
        [("hidden", "--hidden-fields salary"), ("chosen", "--fields town"), ("whole", "--description all")]
    {
        boss.cli(&format!("subscribers create {name} shop:* {flags}")).ok();
    }
    boss.publish([paid("70000")]).await.unwrap();
    let found = async |name, condition: &str| {
        let selector = Some(Subscription { condition: condition.into(), ..Default::default() });
        user.search(name, EntryFilter { selector, ..Default::default() }).await.unwrap().len()
    };
    for condition in
        ["after.salary > 60000", "has(record.salary)", "size(after) == 3", "after.exists(f, after[f] == '70000')"]
    {
        assert_eq!(
            [found("hidden", condition).await, found("chosen", condition).await, found("whole", condition).await],
            [0, 0, 1],
            "{condition}"
        );
    }
    assert_eq!(found("hidden", "after.town == 'Lund'").await, 1);
}

#[tokio::test]
async fn a_failed_condition_does_not_quote_it() {
    let (hub, boss) = closed();
    let user = boss.token(&hub, "user --consume *");
    boss.cli("subscribers create alarms changehub:dead_letter").ok();
    boss.cli("subscribers create hidden shop:* --where after.salary>1 --hidden-fields salary").ok();
    boss.publish([paid("plenty")]).await.unwrap();
    eventually("it is noticed", async || boss.status("alarms").await.depth == 1).await;
    let dead = user.search("hidden", EntryFilter::default()).await.unwrap();
    assert_eq!(dead[0].state(), EntryState::Dead);
    let told = format!("{dead:?} {:?} {:?}", user.status("hidden").await, user.peek("alarms").await);
    assert!(told.contains("the condition failed") && !told.contains("plenty"), "{told}");

    boss.cli("subscribers create whole shop:* --where after.salary>1").ok();
    boss.publish([paid("plenty")]).await.unwrap();
    assert!(user.status("whole").await.problem.contains("plenty"));
}
