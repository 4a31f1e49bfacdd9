//! A TCP relay in front of the hub, which can lose what the hub sends.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

pub struct Relay {
    address: String,
    /// A connection loses answers once this has changed since it was made.
    era: Arc<AtomicU64>,
    cut: Arc<Notify>,
}

impl Relay {
    pub async fn start(hub: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay =
            Self { address: listener.local_addr().unwrap().to_string(), era: Arc::default(), cut: Arc::default() };
        let (hub, era, cut) = (hub.to_owned(), relay.era.clone(), relay.cut.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, hub.clone(), era.clone(), cut.clone()));
            }
        });
        relay
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The connections that are open now get nothing more from the hub.
    pub fn lose_answers(&self) {
        self.era.fetch_add(1, SeqCst);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.cut.notify_waiters();
    }
}

async fn carry(mut client: TcpStream, hub: String, era: Arc<AtomicU64>, cut: Arc<Notify>) -> io::Result<()> {
    let began = era.load(SeqCst);
    let mut hub = TcpStream::connect(hub).await?;
    let ((mut from_client, mut to_client), (mut from_hub, mut to_hub)) = (client.split(), hub.split());
    let answers = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_hub.read(&mut buffer).await? {
            if era.load(SeqCst) == began {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = io::copy(&mut from_client, &mut to_hub) => result.map(drop),
        result = answers => result,
        () = cut.notified() => Ok(()),
    }
}
