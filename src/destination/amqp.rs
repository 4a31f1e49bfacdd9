//! `amqp://HOST:PORT/ADDRESS` sends durable AMQP 1.0 messages, shaped for JMS applications.

use std::{
    collections::VecDeque,
    net::Shutdown,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use fe2o3_amqp::{
    Sender, Session,
    connection::ConnectionHandle,
    link::{SendError, SenderAttachError, delivery::DeliveryFut},
    sasl_profile::SaslProfile,
    session::SessionHandle,
    types::{
        definitions::{self, AmqpError, ErrorCondition, LinkError, SenderSettleMode},
        messaging::{self, AmqpValue, ApplicationProperties, Body, Data, Header, Message, Properties, Target},
        primitives::Symbol,
    },
};
use futures_util::FutureExt;

use super::{
    Environment,
    handler::{Connection, Habits, Handler, Outcome, Parcel},
    setup::Setup,
    tls::{Stream, Tls},
};
use crate::fatal::Locking;

/// A broker that refuses a message may take the next. So after a refusal an ordered subscriber sends one at a time.
const ONE_AT_A_TIME_FOR: Duration = Duration::from_secs(10 * 60);

type Settlement = Result<messaging::Outcome, SendError>;

#[derive(Clone)]
struct Amqp(Arc<Settings>);

struct Settings {
    environment: Arc<Environment>,
    host: String,
    port: u16,
    tls: Option<Tls>,
    credentials: Option<(String, String)>,
    /// What the broker is told that it is called. RabbitMQ reads its virtual host from this.
    hostname: String,
    address: String,
    /// `queue` or `topic`.
    kind: &'static str,
    /// Set when bodies go as bytes, not as text.
    content_type: Option<&'static str>,
    subscriber: String,
    ordered: bool,
    last_refusal: Mutex<Option<Instant>>,
}

pub fn new(setup: &mut Setup) -> Result<Box<dyn Handler>, String> {
    let secure = setup.url.scheme() == "amqps";
    let (host, port) = setup.host(if secure { 5671 } else { 5672 })?;
    let address = address(setup)?;
    let tls = Tls::new(setup)?;
    if !secure && tls.is_customised() {
        return Err("ca and certificate are for TLS; use amqps://, or leave them unset".into());
    }
    let mut either = |name, words: [&'static str; 2]| {
        setup.parsed(name, &words.join(" or "), |text| words.into_iter().find(|word| word.eq_ignore_ascii_case(text)))
    };
    let (kind, body) = (either("kind", ["queue", "topic"])?, either("body", ["text", "bytes"])?);
    let encoder = setup.use_bodies()?;
    if body == Some("text") && !encoder.is_text() {
        return Err(format!("the format {} is not text; leave the argument body unset", encoder.name()));
    }
    let content_type = (body == Some("bytes") || !encoder.is_text()).then(|| encoder.content_type());
    Ok(Box::new(Amqp(Arc::new(Settings {
        environment: setup.environment.clone(),
        hostname: setup.text("vhost").map_or_else(|| host.clone(), |name| format!("vhost:{name}")),
        host,
        port,
        tls: secure.then_some(tls),
        credentials: setup.credentials()?,
        address,
        kind: kind.unwrap_or("queue"),
        content_type,
        subscriber: setup.subscriber.name.clone(),
        ordered: setup.ordered,
        last_refusal: Mutex::default(),
    }))))
}

fn address(setup: &Setup) -> Result<String, String> {
    if setup.url.query().is_some() || setup.url.fragment().is_some() {
        return Err("url has a ? or #; give settings as arguments, and write %3F or %23 in an address".into());
    }
    // RabbitMQ's addresses start with a slash, and it unescapes their parts itself.
    let escaped = setup.url.path().trim_start_matches('/');
    match setup.path() {
        _ if escaped.starts_with("queues/") || escaped.starts_with("exchanges/") => Ok(format!("/{escaped}")),
        _ if escaped.is_empty() => Err("url has no address; give one, as in amqp://HOST:PORT/orders".into()),
        address => Ok(address),
    }
}

#[tonic::async_trait]
impl Handler for Amqp {
    fn habits(&self) -> Habits {
        Habits { workers: 1, batch: 2048, doubts_failures: true }
    }

    fn needs_labels(&self) -> bool {
        true
    }

    async fn open(&self) -> Result<Box<dyn Connection>, String> {
        Ok(Box::new(Link::open(self.0.clone()).await?))
    }
}

/// The library's tasks own the socket, and would go on sending a dropped link's messages beside their retries.
struct CutOnDrop(std::net::TcpStream);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl CutOnDrop {
    fn share(stream: tokio::net::TcpStream) -> std::io::Result<(Self, tokio::net::TcpStream)> {
        stream.set_zero_linger()?;
        let stream = stream.into_std()?;
        Ok((Self(stream.try_clone()?), tokio::net::TcpStream::from_std(stream)?))
    }
}

struct Link {
    _socket: CutOnDrop,
    settings: Arc<Settings>,
    sender: Sender,
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

impl Link {
    async fn open(settings: Arc<Settings>) -> Result<Self, String> {
        let Settings { host, port, address, .. } = &*settings;
        let stream = settings.environment.network.connect(host, *port).await?;
        let (socket, stream) = CutOnDrop::share(stream).map_err(|error| format!("{host}:{port}: {error}"))?;
        let stream: Box<dyn Stream> = match &settings.tls {
            Some(tls) => Box::new(tls.wrap(host, stream, &[]).await?),
            None => Box::new(stream),
        };
        let name = format!("changehub-{}-{:08x}", settings.subscriber, fastrand::u32(..));
        let mut connection = fe2o3_amqp::Connection::builder()
            .container_id(&name)
            .hostname(settings.hostname.as_str())
            .sasl_profile(settings.credentials.clone().map_or(SaslProfile::Anonymous, SaslProfile::from))
            .open_with_stream(stream)
            .await
            .map_err(|error| {
                format!("cannot sign in to {host}:{port} ({error}); check the user, the password and the scheme")
            })?;
        let mut session = Session::begin(&mut connection)
            .await
            .map_err(|error| format!("{host}:{port} refuses a session: {error}"))?;
        // Without the kind, Artemis makes a missing address a topic, which drops what nobody has subscribed to.
        let target = Target::builder().address(address).capabilities(vec![Symbol::from(settings.kind)]).build();
        let sender = Sender::builder()
            .name(name)
            .target(target)
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .attach(&mut session)
            .await
            .map_err(|error| match error {
                SenderAttachError::RemoteClosedWithError(error) => explain(&error),
                error => error.to_string(),
            })
            .map_err(|cause| format!("cannot send to the address {address:?}: {cause}"))?;
        Ok(Self { _socket: socket, settings, sender, session, connection })
    }

    fn message(&self, parcel: &Parcel) -> Result<Message<Body<String>>, String> {
        let label = &parcel.label;
        let body = parcel.body.to_vec();
        let body = match self.settings.content_type {
            Some(_) => Body::Data(vec![Data(body.into())].into()),
            None => Body::Value(AmqpValue(String::from_utf8(body).map_err(|_| "the body is not UTF-8")?)),
        };
        let about = ApplicationProperties::builder()
            .insert("publisher", label.publisher())
            .insert("name", label.name())
            .insert("operation", label.operation);
        Ok(Message {
            header: Some(Header { durable: true, ..Default::default() }),
            delivery_annotations: None,
            message_annotations: None,
            properties: Some(Properties {
                message_id: Some(parcel.idempotency_key().into()),
                content_type: self.settings.content_type.map(Symbol::from),
                group_id: Some(label.key().to_owned()),
                ..Default::default()
            }),
            application_properties: Some(about.build()),
            body,
            footer: None,
        })
    }

    async fn send(&mut self, parcel: &Parcel) -> Result<DeliveryFut<Settlement>, Outcome> {
        let message = self.message(parcel).map_err(Outcome::Unrecoverable)?;
        self.sender.send_batchable(message).await.map_err(|error| outcome(Err(error)))
    }

    async fn settled(&mut self, delivery: DeliveryFut<Settlement>) -> Outcome {
        tokio::select! {
            biased;
            settlement = delivery => self.note(settlement),
            error = self.sender.on_detach() => Outcome::unavailable(format_args!("the connection ended: {error}")),
        }
    }

    fn note(&self, settlement: Settlement) -> Outcome {
        if settlement.as_ref().is_ok_and(|settled| !settled.is_accepted()) {
            *self.settings.last_refusal.locked() = Some(Instant::now());
        }
        outcome(settlement)
    }
}

#[tonic::async_trait]
impl Connection for Link {
    async fn handle(&mut self, parcels: &[Parcel]) -> Vec<Outcome> {
        // A connection that ended while it was idle is no outage.
        if self.sender.on_detach().now_or_never().is_some() {
            match Self::open(self.settings.clone()).await {
                Ok(link) => *self = link,
                Err(reason) => return vec![Outcome::unavailable(reason)],
            }
        }
        let ordered = self.settings.ordered;
        let singly = ordered && self.settings.last_refusal.locked().is_some_and(|at| at.elapsed() < ONE_AT_A_TIME_FOR);
        let (mut outcomes, mut unsettled, mut unsent) = (Vec::with_capacity(parcels.len()), VecDeque::new(), None);
        // One message a call, since a whole batch of single round trips could outlast the timeout.
        for parcel in if singly { &parcels[..1] } else { parcels } {
            match self.send(parcel).await {
                Ok(delivery) => unsettled.push_back(delivery),
                Err(outcome) => unsent = Some(outcome),
            }
            // Sending stops as soon as a failure is known.
            while let Some(settlement) = unsettled.front_mut().and_then(FutureExt::now_or_never) {
                unsettled.pop_front();
                outcomes.push(self.note(settlement));
                if outcomes.last() != Some(&Outcome::Success) {
                    break;
                }
            }
            if unsent.is_some() || outcomes.last().is_some_and(|last| *last != Outcome::Success) {
                break;
            }
        }
        for delivery in unsettled {
            if matches!(outcomes.last(), Some(Outcome::Unavailable { .. })) {
                return outcomes;
            }
            outcomes.push(self.settled(delivery).await);
        }
        outcomes.extend(unsent);
        outcomes
    }

    async fn close(self: Box<Self>) {
        let Self { _socket, sender, mut session, mut connection, .. } = *self;
        let _ = sender.close().await;
        let _ = session.end().await;
        let _ = connection.close().await;
    }
}

fn outcome(settlement: Settlement) -> Outcome {
    match settlement {
        Ok(messaging::Outcome::Accepted(_)) => Outcome::Success,
        Ok(messaging::Outcome::Rejected(rejected)) => match rejected.error {
            Some(error) => rejection(&error),
            None => Outcome::unavailable("the broker rejects messages without a reason; its queue may be full"),
        },
        Ok(_) => Outcome::unavailable("the broker hands messages back; no queue may be bound to the address"),
        Err(SendError::MessageSizeExceeded(sizes)) => Outcome::Unrecoverable(format!(
            "the message has {} bytes, and the broker takes at most {}",
            sizes.size, sizes.max_size
        )),
        Err(error @ SendError::MessageEncodeError) => Outcome::Unrecoverable(error.to_string()),
        Err(error) => Outcome::unavailable(format_args!("the connection ended: {error}")),
    }
}

fn explain(error: &definitions::Error) -> String {
    error.description.clone().unwrap_or_else(|| format!("{:?}", error.condition))
}

fn rejection(error: &definitions::Error) -> Outcome {
    let reason = format!("the broker rejects it: {}", explain(error));
    match error.condition {
        ErrorCondition::AmqpError(AmqpError::DecodeError | AmqpError::InvalidField)
        | ErrorCondition::LinkError(LinkError::MessageSizeExceeded) => Outcome::Unrecoverable(reason),
        ErrorCondition::Custom(_) => Outcome::Recoverable(reason),
        _ => Outcome::unavailable(reason),
    }
}
