//! The hub's tenants, each with a store of its own, and the tokens that lead to them.

mod file;
mod grant;
mod registry;
mod slot;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tonic::Status;

pub use self::{
    file::AccessFile,
    grant::Grant,
    registry::{Registry, Unaudited},
    slot::Slot,
};
use crate::{
    destination::Network,
    fatal::Locking,
    hub::{Hub, TombstoneOptions},
};

/// The tenant of a hub without tokens.
pub const DEFAULT: &str = "default";
const NO_TOKEN: &str =
    "this hub needs a token; give one with --token or CHANGEHUB_TOKEN, or as \"authorization: Bearer TOKEN\"";

/// How soon a change that was made in the data folder is in force.
const FILE_POLL: Duration = Duration::from_millis(250);
/// How many tenants are opened, or stopped, at a time.
const AT_A_TIME: usize = 4;

/// What `serve` sets for all tenants.
pub struct Settings {
    pub data: PathBuf,
    pub segment_bytes: u64,
    pub network: Network,
    pub destination_folder: Option<PathBuf>,
    pub tombstones: TombstoneOptions,
    /// All this as text, for the hub's tombstone.
    pub configuration: String,
}

/// The registry, as it is in force.
#[derive(Default)]
struct InForce {
    registry: Arc<Registry>,
    /// By the hash of the secret.
    grants: HashMap<Vec<u8>, Arc<Grant>>,
    /// Until the first token is made.
    anonymous: Option<Arc<Grant>>,
    slots: BTreeMap<String, Arc<Slot>>,
}

pub struct Tenants {
    pub file: AccessFile,
    settings: Settings,
    in_force: Mutex<InForce>,
    /// Held from reading the file until what was read is in force.
    changing: Mutex<()>,
    stopping: watch::Sender<bool>,
}

impl Tenants {
    /// Returns once `default` is open. The others open in the background, or when they are called.
    pub async fn open(settings: Settings) -> Result<Arc<Self>> {
        let file = AccessFile::new(&settings.data);
        let (version, registry) = (file.version(), file.read()?);
        let slots = [(DEFAULT.to_owned(), Arc::new(Slot::new(DEFAULT)))].into();
        let in_force =
            Mutex::new(InForce { anonymous: Some(Arc::new(Grant::anonymous())), slots, ..InForce::default() });
        let stopping = watch::Sender::new(false);
        let tenants = Arc::new(Self { file, settings, in_force, changing: Mutex::default(), stopping });
        tenants.put_in_force(registry);
        tenants.open_slot(&tenants.slot(DEFAULT).expect("it was put there above")).await?;
        tokio::spawn(tenants.clone().follow_file(version));
        let all = tenants.clone();
        tokio::spawn(async move {
            // A failure has been logged, and is told to the tenant's callers.
            let all = &all;
            stream::iter(all.slots())
                .for_each_concurrent(AT_A_TIME, |slot| async move { drop(all.hub_in(&slot).await) })
                .await;
        });
        Ok(tenants)
    }

    pub fn has_tokens(&self) -> bool {
        self.in_force.locked().anonymous.is_none()
    }

    pub fn registry(&self) -> Arc<Registry> {
        self.in_force.locked().registry.clone()
    }

    pub fn count(&self) -> usize {
        self.in_force.locked().slots.len()
    }

    /// By name.
    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.in_force.locked().slots.values().cloned().collect()
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.in_force.locked().slots.get(name).cloned()
    }

    pub async fn hub(self: &Arc<Self>, name: &str) -> Result<Arc<Hub>, Status> {
        self.hub_in(&self.slot(name).ok_or_else(|| Status::not_found(format!("there is no tenant {name}")))?).await
    }

    /// A hub without tokens ignores one that is presented.
    pub fn authenticate(&self, secret: Option<&[u8]>) -> Result<Arc<Grant>, Status> {
        let hash = secret.map(registry::hash);
        let in_force = self.in_force.locked();
        let grant = in_force.anonymous.as_ref().or_else(|| in_force.grants.get(hash.as_ref()?)).cloned();
        drop(in_force);
        match (grant, hash) {
            (Some(grant), _) => grant.check_in_force().map(|()| grant),
            (None, None) => Err(Status::unauthenticated(NO_TOKEN)),
            (None, Some(_)) => Err(Status::unauthenticated(
                "the token is unknown or revoked; check that it is whole, or ask an admin for a new one",
            )),
        }
    }

    /// Changes the registry. The change is durable and in force when this returns.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Registry) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let tenants = self.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _changing = tenants.changing.locked();
            let (result, registry) = tenants.file.change(false, |registry| Ok(change(registry)?))?;
            tenants.put_in_force(registry);
            anyhow::Ok(result)
        });
        let outcome = work.await.map_err(|error| Status::internal(error.to_string()))?;
        outcome.map_err(|error| error.downcast().unwrap_or_else(|error| Status::unavailable(format!("{error:#}"))))
    }

    fn put_in_force(&self, registry: Registry) {
        let mut guard = self.in_force.locked();
        let in_force = &mut *guard;
        let mut old = std::mem::take(&mut in_force.grants);
        for stored in &registry.tokens {
            let known = old.remove_entry(&stored.hash);
            let (hash, grant) =
                known.unwrap_or_else(|| (stored.hash.clone(), Arc::new(Grant::new(stored.token.clone()))));
            in_force.grants.insert(hash, grant);
        }
        let closed = in_force.anonymous.take_if(|_| !registry.tokens.is_empty());
        old.into_values().chain(closed).for_each(|grant| grant.revoke());
        for tenant in &registry.tenants {
            let slot = in_force.slots.entry(tenant.name.clone()).or_insert_with(|| Arc::new(Slot::new(&tenant.name)));
            slot.quota.set(tenant.quotas.unwrap_or_default());
        }
        in_force.registry = Arc::new(registry);
    }

    /// Takes in what `tokens --data` changes.
    async fn follow_file(self: Arc<Self>, mut version: Option<(u64, i64, i64)>) {
        self.audit_changes_in_folder().await;
        let mut is_failing = false;
        while tokio::time::timeout(FILE_POLL, self.stopped()).await.is_err() {
            let found = self.file.version();
            if version == found {
                continue;
            }
            let tenants = self.clone();
            let read = tokio::task::spawn_blocking(move || {
                let _changing = tenants.changing.locked();
                tenants.file.read().map(|registry| tenants.put_in_force(registry))
            });
            match read.await {
                Ok(Err(_)) if is_failing => {}
                Ok(Err(error)) => {
                    is_failing = true;
                    tracing::error!("the tokens stay as they were, but a start would fail: {error:#}");
                }
                _ => {
                    (version, is_failing) = (found, false);
                    self.audit_changes_in_folder().await;
                }
            }
        }
    }

    async fn audit_changes_in_folder(self: &Arc<Self>) {
        let mut audited = Vec::new();
        for unaudited in &self.registry().unaudited {
            if let Ok(hub) = self.hub(&unaudited.tenant).await
                && hub.begin_audit(unaudited.record.clone()).await.is_ok()
            {
                audited.push(unaudited.clone());
            }
        }
        if audited.is_empty() {
            return;
        }
        let forget = move |registry: &mut Registry| {
            registry.unaudited.retain(|each| !audited.contains(each));
            Ok(())
        };
        if let Err(status) = self.change(forget).await {
            tracing::error!("an audit record may come twice: {}", status.message());
        }
    }

    /// Refuses new work and ends the streams.
    pub fn begin_stop(&self) {
        self.stopping.send_replace(true);
        self.slots().iter().filter_map(|slot| slot.if_open()).for_each(|hub| hub.begin_stop());
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }

    /// Makes everything durable, so that the next start has nothing to replay.
    pub async fn finish_stop(&self) -> Result<()> {
        self.begin_stop();
        let stop = async |slot: Arc<Slot>| {
            let Some(hub) = slot.once_settled().await else { return Ok(()) };
            hub.begin_stop();
            hub.finish_stop().await
        };
        let outcomes: Vec<_> = stream::iter(self.slots()).map(stop).buffer_unordered(AT_A_TIME).collect().await;
        outcomes.into_iter().collect()
    }
}
