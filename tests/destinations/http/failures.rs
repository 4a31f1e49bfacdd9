//! What a webhook's failures cost.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use changehub::proto;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::per_key;
use crate::{common::*, support::*, web::*};

fn hasty(subscriber: proto::Subscriber) -> proto::Subscriber {
    let wait = Duration::from_millis(10).try_into().ok();
    let retry = proto::RetryPolicy { wait, max_wait: wait, max_attempts: 2, ..Default::default() };
    proto::Subscriber { retry: Some(retry), ..subscriber }
}

#[tokio::test]
async fn each_status_has_its_outcome() {
    let server = Server::new(|call| {
        let mut response = answer(call.path[1..].parse().unwrap_or(200), "the far side's words");
        response.headers_mut().insert("location", "/elsewhere".parse().unwrap());
        response
    });
    let unavailable = [301, 302, 307, 308, 401, 403, 404, 405, 407, 410, 429, 502, 503, 504, 507, 511];
    // With the calls that each takes, and the dead letters that it leaves.
    let settled =
        [(200, 1, 0), (202, 1, 0), (400, 1, 1), (413, 1, 1), (422, 1, 1), (408, 2, 1), (409, 2, 1), (500, 2, 1)];
    let hub = Hub::start();
    for status in unavailable.into_iter().chain(settled.map(|case| case.0)) {
        hub.create(hasty(pushed(&format!("s{status}"), &server.url(&format!("/{status}")), &[], &[]))).await;
    }
    hub.publish(orders([1])).await;
    let calls = |path: &str| server.calls().into_iter().filter(|call| call.path == path).collect::<Vec<_>>();

    for (status, count, dead) in settled {
        assert_eq!(until_delivered(&hub, &format!("s{status}")).await.dead_letters, dead, "{status}");
        assert_eq!(calls(&format!("/{status}")).len(), count, "{status}");
    }
    for status in unavailable {
        eventually("it is tried again and again", async || calls(&format!("/{status}")).len() > 3).await;
        assert!(calls(&format!("/{status}")).iter().all(|call| call.json()["attempt"] == 1));
        assert_eq!(until_problem(&hub, &format!("s{status}"), &format!("HTTP {status}")).await.depth, 1);
    }
    assert!(calls("/elsewhere").is_empty());
    assert_eq!(dead_letters(&hub, "s400")[0]["failure"], "HTTP 400 Bad Request: the far side's words");
}

#[tokio::test]
async fn retry_after_holds_back_all_events() {
    let server = Server::new(|_| {
        let mut response = answer(429, "");
        response.headers_mut().insert("retry-after", 3600.into());
        response
    });
    let hub = Hub::start();
    hub.create(per_key(hasty(pushed("crm", &server.url("/"), &[], &[])))).await;
    hub.publish(orders([1])).await;
    until_problem(&hub, "crm", "429").await;
    hub.publish(orders([2])).await;
    tokio::time::sleep(QUIET).await;
    assert_eq!(server.calls().len(), 1);
}

#[tokio::test]
async fn silence_is_an_outage_and_an_endless_reply_is_cut_off() {
    let silent = Server::with(None, |_| std::future::pending());
    let endless = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hub = Hub::start();
    hub.create(pushed("silent", &silent.url("/"), &[("timeout", "100ms")], &[])).await;
    hub.create(pushed("endless", &format!("http://{}", endless.local_addr().unwrap()), &[("timeout", "1h")], &[]))
        .await;
    hub.publish(orders([1])).await;

    let (mut stream, _) = soon("a connection", endless.accept()).await.unwrap();
    stream.read_u8().await.unwrap();
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    soon("the hub to hang up", async { while stream.write_all(&[b'x'; 4096]).await.is_ok() {} }).await;
    assert_eq!(until_delivered(&hub, "endless").await.dead_letters, 0);
    assert_eq!(until_problem(&hub, "silent", "timeout").await.depth, 1);
}

#[tokio::test]
async fn a_bad_deployment_costs_few_events() {
    const FAILURES: usize = 60;
    // Five are believed, and then one in 5 or 20 rounds is given up on.
    for (status, most) in [(400, 5 + FAILURES / 5), (500, 5 + FAILURES / 20)] {
        for ordering in [std::convert::identity, per_key] {
            let count = AtomicUsize::new(0);
            let server =
                Server::new(move |_| answer(if count.fetch_add(1, SeqCst) < FAILURES { status } else { 200 }, ""));
            let hub = Hub::start();
            hub.create(ordering(hasty(pushed("crm", &server.url("/"), &[], &[])))).await;
            hub.publish(orders(0..200)).await;
            let dead = until_delivered(&hub, "crm").await.dead_letters;
            assert!(dead <= most as u64, "{dead} dead letters for {status}");
        }
    }
}

#[tokio::test]
async fn a_run_of_bad_events_gets_through_to_the_dead_letters() {
    for (status, batch) in [(422, "1"), (500, "1"), (422, "8")] {
        for ordering in [std::convert::identity, per_key] {
            let server = Server::new(move |call| {
                answer(if call.numbers("id").iter().any(|&id| id < 0) { status } else { 200 }, "")
            });
            let hub = Hub::start();
            hub.create(ordering(hasty(pushed("crm", &server.url("/"), &[("batch", batch)], &[])))).await;
            hub.publish(orders(-10..20)).await;
            assert_eq!(until_delivered(&hub, "crm").await.ledger.unwrap().acknowledged, 20);
            let dead: Vec<_> =
                dead_letters(&hub, "crm").iter().map(|dead| dead["after"]["id"].as_i64().unwrap()).collect();
            assert_eq!(dead, Vec::from_iter(-10..0));
        }
    }
}

#[tokio::test]
async fn halving_finds_the_event_at_fault() {
    let mut random = seeded();
    for bad in [0, 63, random.i64(1..63)] {
        let server = Server::new(move |call| answer(if call.numbers("id").contains(&bad) { 400 } else { 200 }, ""));
        let hub = Hub::start();
        hub.create(pushed("crm", &server.url("/"), &[("batch", "64")], &[])).await;
        hub.publish(orders(0..64)).await;
        assert_eq!(until_delivered(&hub, "crm").await.dead_letters, 1);

        let calls = server.calls();
        let taken = calls.iter().map(|call| call.numbers("id")).filter(|ids| !ids.contains(&bad)).flatten();
        assert_eq!(Vec::from_iter(taken), Vec::from_iter((0..64).filter(|&id| id != bad)));
        // The whole, six halves, the event alone, and the rest.
        assert!(calls.len() <= 9, "{} calls", calls.len());
        let keys: std::collections::HashSet<_> = calls.iter().map(|call| call.header("idempotency-key")).collect();
        assert_eq!(keys.len(), calls.len());
    }
}

#[tokio::test]
async fn halving_ends_though_its_requests_together_outlast_the_timeout() {
    let server = Server::with(None, async |call: Call| {
        if !call.numbers("id").contains(&0) {
            return answer(200, "");
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
        answer(400, "")
    });
    let hub = Hub::start();
    hub.create(pushed("crm", &server.url("/"), &[("batch", "256"), ("timeout", "2s")], &[])).await;
    hub.publish(orders(0..256)).await;
    assert_eq!(until_delivered(&hub, "crm").await.dead_letters, 1);
}
