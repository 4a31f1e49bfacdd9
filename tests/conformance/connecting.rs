//! Admin calls, tokens and TLS.

use serde_json::{Value, json};

use crate::{
    agent::{Agent, Answer, Language},
    gateway::{Gateway, TOKEN},
    support::{Hub, orders, subscriber},
    text_form::order,
};

pub async fn makes_admin_calls(language: Language) {
    let hub = Hub::start();
    let mut agent = Agent::connect(language, hub.address()).await;
    let get = json!({"do": "get_subscriber", "name": "billing"});
    let create = json!({"do": "create_subscriber", "name": "billing", "publisher": "shop"});

    let missing = agent.call(get.clone()).await.expect_err("there is none yet");
    assert!(missing.code.as_deref() == Some("NOT_FOUND") && missing.message.contains("billing"), "{missing:?}");
    agent.call(create.clone()).await.unwrap();
    hub.publish(orders(1..=3)).await;
    assert_eq!(agent.call(get).await.unwrap()["depth"], 3);
    assert_eq!(agent.call(create).await.expect_err("there is one").code.as_deref(), Some("ALREADY_EXISTS"));
}

async fn start(wants_certificate: bool) -> (Hub, Gateway) {
    let hub = Hub::start();
    hub.create(subscriber("billing")).await;
    let gateway = Gateway::start(hub.address(), wants_certificate).await;
    (hub, gateway)
}

fn connect(gateway: &Gateway) -> Value {
    json!({"do": "connect", "server": gateway.url(), "token": TOKEN, "ca": gateway.file("ca.pem")})
}

/// A client may connect at once or at its first call.
async fn first_call(language: Language, connect: Value) -> Answer {
    let mut agent = Agent::start(language);
    agent.call(connect).await?;
    agent.call(json!({"do": "get_subscriber", "name": "billing"})).await
}

pub async fn presents_its_token_over_tls(language: Language) {
    let (_hub, gateway) = start(false).await;
    let mut agent = Agent::start(language);
    agent.call(connect(&gateway)).await.unwrap();
    agent.call(json!({"do": "publisher", "skip_unwanted": "shop"})).await.unwrap();
    agent.publish([order(1)]).await.unwrap();
    assert_eq!(agent.call(json!({"do": "get_subscriber", "name": "billing"})).await.unwrap()["depth"], 1);
    agent.consume("billing");
    assert_eq!(agent.delivery().await.event, order(1));
    agent.succeed();
    agent.stop().await;
    assert_eq!(gateway.refused_calls(), 0);
}

/// Waiting does not mend a token, so nothing may retry for ever.
pub async fn reports_a_wrong_token(language: Language) {
    let (_hub, gateway) = start(false).await;
    let mut command = connect(&gateway);
    command["token"] = "stale".into();
    let mut agent = Agent::start(language);
    agent.call(command).await.unwrap();

    let admin = agent.call(json!({"do": "get_subscriber", "name": "billing"})).await.expect_err("the call fails");
    agent.consume("billing");
    let consumer = agent.stopped().await.expect_err("the consumer fails");
    agent.call(json!({"do": "publisher"})).await.unwrap();
    let publisher = agent.publish([order(1)]).await.expect_err("the publisher fails");
    for failure in [admin, consumer, publisher] {
        assert_eq!(failure.code.as_deref(), Some("UNAUTHENTICATED"), "{failure:?}");
        assert!(failure.message.contains("unknown token") && !failure.message.contains("stale"), "{failure:?}");
    }
}

pub async fn distrusts_another_authority(language: Language) {
    let (_hub, gateway) = start(false).await;
    let mut other = connect(&gateway);
    other["ca"] = json!(gateway.file("other-ca.pem"));
    let mut of_the_system = connect(&gateway);
    of_the_system.as_object_mut().unwrap().remove("ca");
    for command in [other, of_the_system] {
        let failure = first_call(language, command).await.expect_err("the certificate is not trusted");
        let message = failure.message.to_lowercase();
        assert!(message.contains("certifica"), "the message does not name the cause: {message}");
    }
}

pub async fn presents_its_certificate(language: Language) {
    let (_hub, gateway) = start(true).await;
    let mut command = connect(&gateway);
    first_call(language, command.clone()).await.expect_err("the gateway wants a certificate");
    command["cert"] = json!(gateway.file("client.pem"));
    command["key"] = json!(gateway.file("client-key.pem"));
    assert_eq!(first_call(language, command).await.unwrap()["depth"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_speaks_tls() {
    let (hub, gateway) = start(true).await;
    let file = |name| gateway.file(name).display().to_string();
    let (url, ca, cert, key) = (gateway.url(), file("ca.pem"), file("client.pem"), file("client-key.pem"));
    let list = |flags: &[&str]| hub.cli(&[&["subscribers", "list", "--token", TOKEN], flags].concat());

    // As an editor on Windows saves it.
    std::fs::write(&ca, format!("\u{feff}{}", std::fs::read_to_string(&ca).unwrap().replace('\n', "\r\n"))).unwrap();
    let listed = list(&["--server", &url, "--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key]).ok();
    assert!(listed.stdout.contains("billing"), "{listed:?}");

    list(&["--server", &url]).fails(1, &["certificate", "--tls-ca"]);
    list(&["--tls-ca", &ca]).fails(2, &["https://"]);
    list(&["--server", &url, "--tls-ca", &key]).fails(2, &["BEGIN CERTIFICATE"]);
    list(&["--server", &url, "--tls-ca", &file("absent.pem")]).fails(2, &["absent.pem"]);
    list(&["--server", &url, "--tls-cert", &cert]).fails(2, &["--tls-key"]);
    list(&["--server", &url, "--tls-cert", &cert, "--tls-key", &cert]).fails(2, &["PRIVATE KEY"]);
}
