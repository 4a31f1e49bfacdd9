//! Accepts connections, and speaks TLS and HTTP/1.1 or HTTP/2 on each.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{
    connections::{Connection, Connections},
    gate::Gate,
};

/// Together they find a dead peer within 30 s.
const PING_EVERY: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const STREAMS_OF_A_CONNECTION: u32 = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Of HTTP/1.1, where it also ends an idle connection.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(60);
const HTTP1_BUFFER_BYTES: usize = 64 << 10;
/// The least that HTTP/2 allows.
const LEAST_FRAME_BYTES: u32 = 16 << 10;
const WARN_EVERY: Duration = Duration::from_secs(10);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// A store that cannot open a file stops the hub, so connections leave these, and a quarter of the rest.
const KEPT_FILES: usize = 64;
const FILES_OF_A_TENANT: usize = 5;

/// Returns how many files the process may then have open.
pub fn raise_file_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Returns once the hub is stopping and every connection has ended.
pub async fn accept(listener: TcpListener, gate: Arc<Gate>, connections: Arc<Connections>) {
    let (files, mut tasks, mut warned) = (raise_file_limit(), JoinSet::new(), None::<Instant>);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = tasks.join_next() => continue,
            () = gate.tenants.stopped() => break,
        };
        let spare = files.saturating_sub(KEPT_FILES + FILES_OF_A_TENANT * gate.tenants.count()) / 4 * 3;
        let cause = match accepted.map(|(socket, peer)| (connections.admit(peer, spare.max(8)), socket)) {
            Ok((Ok(connection), socket)) => {
                tasks.spawn(run(socket, gate.clone(), connection));
                // One that has given way closes its socket before the next is accepted.
                tokio::task::yield_now().await;
                continue;
            }
            Ok((Err(most), _)) => {
                format!("the hub has its limit of {most}; raise --max-connections, or the limit on open files")
            }
            Err(error) => {
                tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
                error.to_string()
            }
        };
        if warned.is_none_or(|time| time.elapsed() > WARN_EVERY) {
            warned = Some(Instant::now());
            tracing::warn!("connections are refused: {cause}");
        }
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

async fn run(socket: TcpStream, gate: Arc<Gate>, connection: Arc<Connection>) {
    let _ = socket.set_nodelay(true);
    let serve = async {
        let Some(tls) = &gate.settings.tls else { return speak(socket, &gate, &connection).await };
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(socket)).await {
            Ok(Ok(stream)) => speak(stream, &gate, &connection).await,
            Ok(Err(error)) => tls.note_failure(connection.peer, &error),
            Err(_) => {}
        }
    };
    tokio::select! {
        () = serve => {}
        () = connection.evicted() => {}
    }
    connection.leave();
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    gate: &Arc<Gate>,
    connection: &Arc<Connection>,
) {
    let (window, mut builder) = (connection.window as u32, Builder::new(TokioExecutor::new()));
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADERS_TIMEOUT).max_buf_size(HTTP1_BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        // One stream that waits must leave some of the window to the others.
        .initial_stream_window_size(window / 2)
        .initial_connection_window_size(window)
        .max_frame_size((window / 8).max(LEAST_FRAME_BYTES))
        .max_concurrent_streams(STREAMS_OF_A_CONNECTION)
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_TIMEOUT);
    let (own_gate, connection) = (gate.clone(), connection.clone());
    let service = service_fn(move |request| {
        let (gate, charge) = (own_gate.clone(), connection.charge());
        async move { Ok::<_, Infallible>(gate.answer(request, charge).await) }
    });
    let mut served = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut served => return,
        () = gate.tenants.stopped() => {}
    }
    served.as_mut().graceful_shutdown();
    let _ = served.await;
}
