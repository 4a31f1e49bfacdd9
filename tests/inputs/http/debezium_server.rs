//! Debezium Server's HTTP sink.

use std::{env, path::PathBuf, process::Command};

use serde_json::json;

use super::*;
use crate::common::*;

const INVOICES: &str = include_str!("../../hub/fixtures/invoices.debezium.jsonl");

/// A hub with tokens, its operator's, and the one for the sink.
fn closed_hub() -> (Hub, String, String) {
    let hub = hub_that_keeps_all();
    let boss = hub.cli(&["tokens", "create", "boss"]).ok().stdout.trim().to_owned();
    let token = cli_as(&hub, &boss, &["tokens", "create", "debezium", "--publish", "books"]);
    (hub, boss, token)
}

fn assert_has_invoices(hub: &Hub, boss: &str, times: usize) {
    let output = hub.cli(&["subscribe", "all", "--count", &(4 * times).to_string(), "--token", boss]).ok();
    let operations: Vec<_> = output.json().iter().map(|event| event["operation"].clone()).collect();
    assert_eq!(operations, ["create", "update", "delete", "truncate"].repeat(times));
    assert_has(&output.stdout, &[r#""notes":"Första","sent":null,"total":1299.40"#]);
}

#[test]
fn the_requests_that_the_sink_makes_are_accepted() {
    let (hub, boss, token) = closed_hub();
    // Java's client offers HTTP/2 with every request.
    let java = [
        "Connection: Upgrade, HTTP2-Settings",
        "HTTP2-Settings: AAEAAEAAAAIAAAAAAAMAAAAAAAQBAAAAAAUAAEAAAAYABgAA",
        "Upgrade: h2c",
        "content-type: application/json",
    ];
    let sign_in = |password: &str| {
        let body = json!({"username": "any", "password": password, "token_expiry_in_minutes": 60,
            "refresh_token_expiry_in_minutes": 1440});
        call(&hub, "POST /v1/auth/authenticate", &java, body.to_string())
    };
    sign_in("wrong").fails(401, &["unknown"]);
    post(&hub, "/v1/auth/authenticate", "").fails(401, &["token"]);
    let authorization = format!("Authorization: Bearer: {}", sign_in(&token).ok()["jwt"].as_str().unwrap());
    let headers = [&java[..], &[&authorization, "X-DEBEZIUM-__DEBEZIUM.CONTEXT.TASKID: IjAi"]].concat();
    let batch = format!("[{}]", INVOICES.lines().collect::<Vec<_>>().join(","));
    for body in INVOICES.lines().chain([&*batch]) {
        call(&hub, "POST /v1/events", &headers, body).ok();
    }
    assert_has_invoices(&hub, &boss, 2);
    cli_as(&hub, &boss, &["tokens", "revoke", "debezium"]);
    sign_in(&token).fails(401, &[]);
}

#[test]
#[ignore = "needs Java, and scripts/servers/debezium-sink"]
fn the_real_sink_signs_in_and_publishes() {
    let (hub, boss, token) = closed_hub();
    let home = || PathBuf::from(env::var_os("HOME").unwrap()).join(".cache/changehub-servers");
    let jars = env::var_os("CHANGEHUB_SERVERS").map_or_else(home, PathBuf::from).join("debezium-sink/lib/*");
    let settings = include_str!("../../../docs/http.md").split("```properties\n").nth(1).unwrap();
    let settings = settings.split("```").next().unwrap().replace("127.0.0.1:7440", hub.address());
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-Ddebezium.format.value=json", "-cp"]).arg(jars);
    java.args(settings.replace("TOKEN", &token).lines().map(|line| format!("-D{line}")));
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inputs/http/Sink.java"));
    run(java, INVOICES).ok();
    assert_has_invoices(&hub, &boss, 1);
}
