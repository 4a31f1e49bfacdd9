//! One tenant's place in the hub. A tenant that cannot be opened holds up no other.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::ensure;
use tokio::{runtime::Handle, sync::Mutex};
use tonic::Status;

use super::{DEFAULT, Tenants};
use crate::{
    destination::{Environment, TENANTS_FOLDER},
    hub::{Hub, Options, Quota},
};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Slot {
    pub name: String,
    pub quota: Arc<Quota>,
    hub: OnceLock<Arc<Hub>>,
    /// Held while it is being opened. Has the last failure.
    opening: Mutex<Option<(Instant, String)>>,
}

impl Slot {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), quota: Arc::default(), hub: OnceLock::new(), opening: Mutex::default() }
    }

    pub fn if_open(&self) -> Option<&Arc<Hub>> {
        self.hub.get()
    }

    /// Waits for an opening that is under way.
    pub(super) async fn once_settled(&self) -> Option<&Arc<Hub>> {
        let _opening = self.opening.lock().await;
        self.if_open()
    }
}

impl Tenants {
    /// Opens the tenant if the start has not got to it yet.
    pub async fn hub_in(self: &Arc<Self>, slot: &Arc<Slot>) -> Result<Arc<Hub>, Status> {
        if let Some(hub) = slot.if_open() {
            return Ok(hub.clone());
        }
        // A caller that leaves must not abandon a tenant half open.
        let (tenants, slot) = (self.clone(), slot.clone());
        let opened = tokio::spawn(async move {
            let mut failure = slot.opening.lock().await;
            if slot.if_open().is_none()
                && !*tenants.stopping.borrow()
                && failure.as_ref().is_none_or(|(time, _)| time.elapsed() > TRY_AGAIN_AFTER)
                && let Err(error) = tenants.open_slot(&slot).await
            {
                tracing::error!(tenant = slot.name, "the tenant cannot be opened: {error:#}");
                *failure = Some((Instant::now(), format!("the tenant {} cannot be opened: {error:#}", slot.name)));
            }
            let cause =
                || failure.as_ref().map_or("the hub is stopping; try again once it is back", |failure| &failure.1);
            slot.if_open().cloned().ok_or_else(|| Status::unavailable(cause()))
        });
        opened.await.map_err(|error| Status::internal(error.to_string()))?
    }

    pub(super) async fn open_slot(&self, slot: &Slot) -> anyhow::Result<()> {
        let (settings, folder) = (&self.settings, self.file.folder_of(&slot.name));
        let mut options = Options {
            segment_bytes: settings.segment_bytes,
            destinations: Environment {
                network: settings.network.clone(),
                folder: settings.destination_folder.clone(),
                subfolders: Vec::new(),
            },
            tombstones: settings.tombstones.clone(),
            quota: slot.quota.clone(),
            configuration: settings.configuration.clone(),
            folder,
        };
        if slot.name != DEFAULT {
            ensure!(
                options.folder.is_dir(),
                "{} is missing; restore it, or make it anew to start empty",
                options.folder.display()
            );
            options.destinations.subfolders = vec![TENANTS_FOLDER.into(), slot.name.clone()];
            // The server's flags are its operator's business.
            options.configuration = format!("version={}", env!("CARGO_PKG_VERSION"));
        }
        let (runtime, span) = (Handle::current(), tracing::info_span!("tenant", name = slot.name));
        let span = if slot.name == DEFAULT { tracing::Span::none() } else { span };
        let hub = tokio::task::spawn_blocking(move || span.in_scope(|| runtime.block_on(Hub::open(options)))).await??;
        slot.hub.get_or_init(|| hub);
        Ok(())
    }
}
