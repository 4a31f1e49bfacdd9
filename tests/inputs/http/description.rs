//! Holds the OpenAPI description against the routes.

use std::collections::BTreeSet;

use super::*;

fn resolved<'a>(whole: &'a Value, part: &'a Value) -> &'a Value {
    part["$ref"].as_str().map_or(part, |path| whole.pointer(&path[1..]).expect("the reference resolves"))
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// For the keywords that the responses' schemas use.
fn check(whole: &Value, schema: &Value, value: &Value) {
    let schema = resolved(whole, schema);
    let fits = match schema["type"].as_str().unwrap() {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_u64(),
        other => panic!("{other} is not checked"),
    };
    assert!(fits && schema["enum"].as_array().is_none_or(|all| all.contains(value)), "{value} is no {schema}");
    for key in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(key.as_str().unwrap()).is_some(), "{value} lacks {key}");
    }
    for (key, member) in members(value) {
        match schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]) {
            Value::Null => {}
            Value::Bool(_) => panic!("{key} is not described"),
            inner => check(whole, inner, member),
        }
    }
    value.as_array().into_iter().flatten().for_each(|item| check(whole, &schema["items"], item));
}

#[test]
fn every_route_is_described_and_answers_as_described() {
    let hub = Hub::start();
    hub.cli(&["subscribers", "create", "billing", "*"]).ok();
    let whole = call(&hub, "GET /v1/openapi.json", &[], "").ok();
    let routed = include_str!("../../../src/server/http/mod.rs").split(".route(\"").skip(1);
    let routed: BTreeSet<_> = routed.map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(routed, members(&whole["paths"]).map(|(path, _)| path.as_str()).collect());

    for (path, methods) in members(&whole["paths"]) {
        let path = path.replace("{name}", "billing");
        for method in ["get", "post", "put", "delete"] {
            let request = format!("{} {path}", method.to_uppercase());
            let Some(operation) = methods.get(method) else {
                call(&hub, &request, &[], "").fails(405, &[]);
                continue;
            };
            let conforms = |reply: &Reply, status: &str| {
                let response = resolved(&whole, &operation["responses"][status]);
                check(&whole, &response["content"]["application/json"]["schema"], &reply.json());
            };
            let in_query = operation["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query");
            let (names, query): (Vec<_>, Vec<_>) = in_query
                .map(|it| (it["name"].as_str().unwrap(), it["example"].to_string().replace('"', "")))
                .map(|(name, example)| (name, format!("{name}={example}")))
                .unzip();
            let example = operation.pointer("/requestBody/content/application~1json/example");
            let body = example.map(Value::to_string).unwrap_or_default();

            let reply = call(&hub, &format!("{request}?{}", query.join("&")), &[], &body);
            assert!(reply.ok().get("deliveries").is_none_or(|all| all[0].is_object()), "{reply:?}");
            conforms(&reply, "200");
            if method == "post" {
                // The refusal lists the parameters that the route has.
                let reply = call(&hub, &format!("{request}?zzz=1"), &[], &body).fails(400, &[]);
                let known = if names.is_empty() { "has none".into() } else { format!("one of {}", names.join(", ")) };
                assert!(reply.json()["message"].as_str().unwrap().ends_with(&known), "{reply:?}");
                conforms(&reply, "default");
            }
        }
    }

    let full = r#"{"publisher":"p","name":"n","operation":"c","id":"1","time":"2025-03-01T09:30:00Z","company":"1",
        "origin":{"program":"a","initial_program":"b","user":"c","transaction":"d"},"division":"2","attributes":{"a":"b"},
        "payload":"AA==","content_type":"a/b","ordering_key":"k","priority":1,"ttl":"1h"}"#;
    hub.cli(&["subscribers", "create", "full", "*"]).ok();
    post(&hub, "/v1/events", full).ok();
    let pulled = post(&hub, "/v1/subscribers/full/pull", "").ok();
    check(&whole, &whole["components"]["schemas"]["Delivery"], &pulled["deliveries"][0]);
}
