//! How fast a hub drains a backlog to a signed webhook on loopback, per key. The receiver checks count and order.
//!
//! `CHANGEHUB_BIN=target/release/changehub cargo run --release --example bench_webhook [EVENTS]`

use std::{
    convert::Infallible,
    env,
    process::Stdio,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use changehub::{
    Client,
    proto::{self, Event, Operation},
};
use http_body_util::{BodyExt, Empty};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::Command,
};

const RECORDS: usize = 10_000;
const SIGNING_KEY: &str = "whsec_YSBrZXkgZm9yIHRoZSBiZW5jaG1hcmsh";
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default)]
struct Tally {
    /// For each record, how many of its events have come.
    versions: Vec<usize>,
    events: usize,
    out_of_turn: usize,
    requests: usize,
    bytes: usize,
}

impl Tally {
    /// Only looks for each event's number, since the receiver shares the machine with the hub.
    fn count(&mut self, body: &[u8]) {
        const BEFORE_NUMBER: &[u8] = br#""number":"#;
        for start in memchr::memmem::find_iter(body, BEFORE_NUMBER) {
            let digits = body[start + BEFORE_NUMBER.len()..].iter().take_while(|byte| byte.is_ascii_digit());
            let number = digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'));
            let version = &mut self.versions[number % RECORDS];
            self.out_of_turn += usize::from(*version != number / RECORDS);
            *version += 1;
            self.events += 1;
        }
        self.requests += 1;
        self.bytes += body.len();
    }
}

async fn receive(listener: TcpListener, tally: Arc<Mutex<Tally>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let tally = tally.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let tally = tally.clone();
            async move {
                if let Ok(body) = request.into_body().collect().await {
                    tally.lock().unwrap().count(&body.to_bytes());
                }
                Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn event(number: usize) -> Event {
    Event::new("shop", "orders", Operation::Create)
        .with_key_fields(["id"])
        .with_after("id", (number % RECORDS) as i64)
        .with_after("number", number as i64)
        .with_after("customer", "Harbour Supplies")
        .with_after("status", "confirmed")
        .with_after("total", proto::Value::decimal("1299.50"))
}

async fn measure(events: usize, batch: usize) -> Result<()> {
    let program = env::var_os("CHANGEHUB_BIN").context("set CHANGEHUB_BIN to a release build of changehub")?;
    let data = tempfile::tempdir()?;
    let mut serve = Command::new(program);
    serve.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data.path());
    let mut hub = serve.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let line = BufReader::new(hub.stdout.take().context("no stdout")?).lines().next_line().await?;
    let client = Client::connect(line.context("the hub did not start")?.replace("listening on ", "")).await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let destination = proto::Destination {
        url: format!("http://{}/hook", listener.local_addr()?),
        arguments: [("batch".into(), batch.to_string())].into(),
        secrets: [("signing_key".into(), SIGNING_KEY.into())].into(),
        ..Default::default()
    };
    let tally = Arc::new(Mutex::new(Tally { versions: vec![0; RECORDS], ..Default::default() }));
    tokio::spawn(receive(listener, tally.clone()));
    let subscriber = proto::Subscriber {
        name: "hook".into(),
        subscriptions: vec![proto::Subscription { publisher: "shop".into(), ..Default::default() }],
        ordering: proto::Ordering::PerKey.into(),
        destination: Some(destination),
        ..Default::default()
    };
    client.admin().create_subscriber(proto::CreateSubscriberRequest { subscriber: Some(subscriber) }).await?;
    let pause = |paused| proto::SetPausedRequest { subscriber: "hook".into(), paused };
    client.admin().set_paused(pause(true)).await?;
    let publisher = client.publisher();
    for number in 0..events {
        publisher.publish(&event(number)).await?;
    }
    publisher.flush().await?;

    let start = Instant::now();
    client.admin().set_paused(pause(false)).await?;
    loop {
        let subscriber = client.admin().get_subscriber(proto::GetSubscriberRequest { name: "hook".into() }).await?;
        let status = subscriber.into_inner().status.context("no status")?;
        if status.depth == 0 {
            break;
        }
        ensure!(start.elapsed() < PATIENCE, "{} events are left. {}", status.depth, status.problem);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let rate = events as f64 / start.elapsed().as_secs_f64();
    hub.kill().await?;

    let Tally { events: came, out_of_turn, requests, bytes, .. } = *tally.lock().unwrap();
    ensure!(came == events && out_of_turn == 0, "{came} of {events} events came, {out_of_turn} of them out of turn");
    println!(
        "batch {batch:>4}: {rate:>7.0} events/s ({events} events of {} bytes, {requests} requests)",
        bytes / events
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let events = env::args().nth(1).map_or(Ok(100_000), |text| text.parse::<std::num::NonZeroUsize>().map(usize::from));
    let events = events.context("give the number of events to send one at a time; ten times as many go in batches")?;
    measure(events, 1).await?;
    measure(10 * events, 500).await
}
