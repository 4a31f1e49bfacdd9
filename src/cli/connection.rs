//! The flags that say which hub a command talks to.

use std::time::Duration;

use changehub::{Client, Error};

use super::WrongCall;

/// Long enough for a command that directly follows `changehub serve &`.
const WAIT_FOR_HUB: Duration = Duration::from_secs(2);

#[derive(clap::Args, Clone)]
pub struct Connection {
    /// The hub, as HOST:PORT or a URL
    #[arg(
        long,
        env = "CHANGEHUB_SERVER",
        default_value = "127.0.0.1:7440",
        value_name = "ADDRESS",
        global = true,
        help_heading = "Connection"
    )]
    pub server: String,
    /// The token to present to the hub
    #[arg(long, env = "CHANGEHUB_TOKEN", hide_env_values = true, global = true, help_heading = "Connection")]
    pub token: Option<String>,
}

impl Connection {
    pub async fn client(&self) -> anyhow::Result<Client> {
        let mut builder = Client::builder(&self.server).wait_for_hub(WAIT_FOR_HUB);
        if let Some(token) = self.token.as_deref().filter(|token| !token.is_empty()) {
            builder = builder.token(token);
        }
        builder.connect().await.map_err(|error| match error {
            Error::Invalid(message) => WrongCall(message).into(),
            error @ Error::Unreachable { .. } => {
                anyhow::anyhow!("{error}; start one with `changehub serve`, or name another with --server")
            }
            error => error.into(),
        })
    }
}
