//! fe2o3-amqp keeps as many messages unsettled as the handler's batch holds, and sends the next as each is settled.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fe2o3_amqp::{
    Connection, Receiver, Sender, Session,
    session::SessionHandle,
    types::messaging::{AmqpValue, Header, Message},
};

use crate::{
    Hub,
    brokers::{PASSWORD, USER},
};

const UNSETTLED: usize = 2048;

pub async fn round(hub: &Hub, port: u16, address: &str, name: &str) -> Result<(Duration, Duration)> {
    let url = format!("amqp://{USER}:{PASSWORD}@127.0.0.1:{port}/{}", address.trim_start_matches('/'));
    let by_hub = hub.push(name, url, &[("vhost", "shop")]).await?;

    let stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true)?;
    let builder = Connection::builder().container_id(name).hostname("vhost:shop").sasl_profile((USER, PASSWORD));
    let mut connection = builder.open_with_stream(stream).await?;
    let mut session = Session::begin(&mut connection).await?;
    let messages = take_and_check(hub, &mut session, address).await?;

    let mut sender = Sender::attach(&mut session, "sender", address).await?;
    let (start, mut unsettled) = (Instant::now(), VecDeque::new());
    for message in messages {
        let header = Some(Header { durable: true, ..Default::default() });
        unsettled.push_back(sender.send_batchable(Message { header, message_annotations: None, ..message }).await?);
        if unsettled.len() == UNSETTLED
            && let Some(oldest) = unsettled.pop_front()
        {
            ensure!(oldest.await?.is_accepted(), "the broker refused a message");
        }
    }
    for delivery in unsettled {
        ensure!(delivery.await?.is_accepted(), "the broker refused a message");
    }
    let alone = start.elapsed();

    take_and_check(hub, &mut session, address).await?;
    sender.close().await?;
    session.end().await?;
    connection.close().await?;
    Ok((by_hub, alone))
}

async fn take_and_check(
    hub: &Hub,
    session: &mut SessionHandle<()>,
    address: &str,
) -> Result<Vec<Message<AmqpValue<String>>>> {
    let mut receiver = Receiver::attach(session, "receiver", address).await?;
    let mut messages: Vec<Message<AmqpValue<String>>> = Vec::new();
    // The wait after the last shows one too many, and lets the broker come to rest.
    let wait = |count| Duration::from_millis(if (count as i64) < hub.events { 20_000 } else { 300 });
    while let Ok(delivery) = tokio::time::timeout(wait(messages.len()), receiver.recv()).await {
        let delivery = delivery?;
        receiver.accept(&delivery).await?;
        messages.push(delivery.into_parts().1);
    }
    receiver.close().await?;
    hub.check(vec![messages.iter().map(|message| message.body.0.as_bytes()).collect()])?;
    Ok(messages)
}
