//! Ctrl-C and SIGTERM, for commands that run until they are stopped.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// Counts the signals. While the process lives, they no longer end it by themselves.
pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (count, receiver) = watch::channel(0);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                count.send_modify(|count| *count += 1);
            }
        });
        Ok(Self(receiver))
    }

    /// The first signal asks for a clean end.
    pub async fn first(&self) {
        self.reach(1).await;
    }

    /// The second asks for an end at once.
    pub async fn second(&self) {
        self.reach(2).await;
    }

    async fn reach(&self, signals: u32) {
        let _ = self.0.clone().wait_for(|count| *count >= signals).await;
    }
}
