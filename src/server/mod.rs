//! The hub's gRPC services, on one port.

mod admin;
pub mod codec;
mod guard;
mod hub_service;
mod wire;

#[allow(clippy::all, reason = "generated")]
mod stubs {
    include!(concat!(env!("OUT_DIR"), "/server/changehub.v1.rs"));
}

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::net::TcpListener;
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::ServingStatus;

use self::{
    guard::Guarded,
    stubs::{admin_service_server as admin_stubs, hub_service_server as hub_stubs},
};
use crate::{hub::Hub, limits::MIB};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Together they find a dead peer within 30 s.
const PING_EVERY: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const STREAMS_OF_A_CONNECTION: u32 = 1024;
/// How long a stop waits for calls that do not end, such as one whose client reads nothing.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Serves until `stop` resolves, and then stops the hub.
pub async fn serve(hub: Arc<Hub>, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let set_health = async |status| {
        for service in ["", hub_stubs::SERVICE_NAME, admin_stubs::SERVICE_NAME] {
            health.set_service_status(service, status).await;
        }
    };
    set_health(ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // `Guarded` has the limits on requests.
    let hub_service = hub_stubs::HubServiceServer::new(hub.clone()).max_decoding_message_size(usize::MAX);
    let server = Server::builder()
        .initial_stream_window_size(4 * MIB as u32)
        .initial_connection_window_size(8 * MIB as u32)
        .max_frame_size(MIB as u32)
        .max_concurrent_streams(STREAMS_OF_A_CONNECTION)
        .http2_keepalive_interval(Some(PING_EVERY))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .add_service(Guarded(hub_service))
        .add_service(Guarded(admin_stubs::AdminServiceServer::new(hub.clone())))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), async {
            hub.stopped().await;
        });
    let stopping = async {
        stop.await;
        tracing::info!("stopping");
        set_health(ServingStatus::NotServing).await;
        hub.begin_stop();
        tokio::time::sleep(STOP_GRACE).await;
    };
    let served = tokio::select! {
        served = server => served,
        () = stopping => Ok(()),
    };
    hub.begin_stop();
    hub.finish_stop().await?;
    Ok(served?)
}
