//! `changehub serve`: runs the hub.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{
    WrongCall,
    units::{parse_duration, parse_size},
};
use crate::{
    destination::{HostRule, Network},
    hub::{Component, TombstoneOptions},
    server::{self, Tls, TlsFiles},
    tenants::{self, AccessFile, Tenants},
};

const LEAST_CONNECTION_MEMORY: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the hub's data; it is made if it is missing
    #[arg(long, value_name = "DIR", default_value = "changehub-data")]
    data: PathBuf,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7440")]
    listen: String,
    /// Allow an address other than loopback without tokens, though whoever reaches it may then read and change everything
    #[arg(long)]
    insecure: bool,
    /// Speak TLS, with this PEM file of the hub's certificate and its chain; it is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file of that certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Admit only clients whose certificate an authority in this PEM file has signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Names under which browsers may reach a hub without tokens, besides localhost and addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host_names: Vec<String>,
    /// The most connections, of all tenants
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// What all connections' calls may hold; past it, the connection that holds the most is closed
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = parse_size)]
    connection_memory: u64,
    /// The only hosts that destinations may reach: names (*.example.com), addresses or networks (10.0.0.0/8) [default: all but link-local]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    destination_hosts: Vec<HostRule>,
    /// The folder under which file destinations may write; without it there are none
    #[arg(long, value_name = "DIR")]
    destination_folder: Option<PathBuf>,
    /// Leave no tombstones of these runs, unless a subscriber or spec asks for them
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',', ignore_case = true)]
    no_tombstones: Vec<Component>,
    /// Remove older tombstones, at the start and daily
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    tombstone_max_age: Option<Duration>,
    /// Clean up tombstones once there are this many
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    tombstone_max_count: u32,
    /// How many of the newest that cleanup keeps [default: half of --tombstone-max-count]
    #[arg(long, value_name = "N")]
    tombstone_keep: Option<u32>,
    /// The size of the log's files, for tests
    #[arg(long, hide = true, default_value_t = 64 << 20, value_parser = clap::value_parser!(u64).range(1024..=1 << 30))]
    segment_bytes: u64,
}

/// The path without links, as far as it exists.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    Ok(path.ancestors().find_map(real).unwrap_or_else(|| path.clone()))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // By default the allocator keeps what a burst has freed for four seconds.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_target(false).log_internal_errors(false).init();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let addresses = tokio::net::lookup_host(&args.listen).await.map_err(|error| {
        WrongCall(format!("--listen {} is no address ({error}); give HOST:PORT, such as 127.0.0.1:7440", args.listen))
    })?;
    let addresses: Vec<_> = addresses.collect();
    let is_local = addresses.iter().all(|address| address.ip().is_loopback());
    let has_tokens = !AccessFile::new(&args.data).read()?.tokens.is_empty();
    if !args.insecure && !is_local && !has_tokens {
        bail!(WrongCall(format!(
            "{} is not loopback, and the hub would serve whoever reaches it; create a token first with `changehub tokens create NAME --data {}`, listen on 127.0.0.1, or add --insecure",
            args.listen,
            args.data.display()
        )));
    }
    if let Some(folder) = &args.destination_folder {
        let (folder, data) = (resolved(folder)?, resolved(&args.data)?);
        if folder.starts_with(&data) || data.starts_with(&folder) {
            bail!(WrongCall("--destination-folder and --data overlap, so a destination could write over the hub's data; keep them apart".into()));
        }
    }
    let files = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| TlsFiles {
        certificate,
        key,
        client_ca: args.tls_client_ca,
    });
    let tls = files.map(Tls::open).transpose()?;
    if has_tokens && !is_local && tls.is_none() {
        tracing::warn!(
            "tokens and events cross the network in the clear; add --tls-cert and --tls-key, unless a proxy adds TLS"
        );
    }
    if args.connection_memory < LEAST_CONNECTION_MEMORY {
        bail!(WrongCall("--connection-memory has no room for the largest request; give at least 32MiB".into()));
    }
    let port = server::Settings {
        tls,
        host_names: args.host_names,
        max_connections: args.max_connections as usize,
        connection_memory: args.connection_memory as usize,
    };
    server::raise_file_limit();
    let (max_count, keep) = (args.tombstone_max_count, args.tombstone_keep.unwrap_or(args.tombstone_max_count / 2));
    if keep >= max_count {
        bail!(WrongCall(format!(
            "--tombstone-keep {keep} would remove none of {max_count}; make it less than --tombstone-max-count"
        )));
    }
    let max_age = args.tombstone_max_age.map(|age| age.as_millis() as u64);
    let tombstones =
        TombstoneOptions { off: args.no_tombstones, max_age, max_count: max_count as usize, keep: keep as usize };
    // No flag of `serve` holds a secret.
    let flags: Vec<_> = std::env::args_os().skip(1).map(|flag| flag.to_string_lossy().into_owned()).collect();
    let configuration = format!("version={} {}", env!("CARGO_PKG_VERSION"), flags.join(" "));
    // The folder first: a second hub with the same flags is told of the folder, which matters more than the port.
    let tenants = Tenants::open(tenants::Settings {
        data: args.data.clone(),
        segment_bytes: args.segment_bytes,
        network: Network::new(args.destination_hosts),
        destination_folder: args.destination_folder,
        tombstones,
        configuration,
    })
    .await?;
    let listener = match TcpListener::bind(&addresses[..]).await {
        Ok(listener) => listener,
        Err(error) => {
            tenants.finish_stop().await?;
            return Err(match error.kind() {
                io::ErrorKind::AddrInUse => {
                    anyhow!(
                        "the port of {} is in use; stop what listens there, or choose another with --listen",
                        args.listen
                    )
                }
                _ => anyhow!("cannot listen on {} ({error}); choose another address with --listen", args.listen),
            });
        }
    };
    let address = listener.local_addr().context("cannot tell the address that the hub listens on")?;
    // The hub serves even if nobody reads its output.
    let _ = writeln!(io::stdout(), "listening on {address}");
    tracing::info!(%address, data = %args.data.display(), "ready");

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server::serve(tenants, listener, port, stop).await
}
