//! An HTTP/2 proxy in front of the hub, which ends TLS and checks the token.

use std::{
    error::Error,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use hyper::{Request, body::Incoming, client, header::AUTHORIZATION, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, crypto::ring, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::{Status, body::Body};

pub const TOKEN: &str = "open-sesame";

type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct Gateway {
    port: u16,
    files: TempDir,
    refused_calls: Arc<AtomicU64>,
}

impl Gateway {
    pub async fn start(hub: &str, wants_certificate: bool) -> Self {
        let (ours, other) = (authority("test authority"), authority("another authority"));
        let (certificate, key) = issue(&ours, "client");
        let files = TempDir::new().unwrap();
        for (name, pem) in [
            ("ca.pem", ours.pem()),
            ("other-ca.pem", other.pem()),
            ("client.pem", certificate.pem()),
            ("client-key.pem", key.serialize_pem()),
        ] {
            std::fs::write(files.path().join(name), pem).unwrap();
        }

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let gateway = Self { port: listener.local_addr().unwrap().port(), files, refused_calls: Arc::default() };
        let (tls, hub, refused) = (acceptor(&ours, wants_certificate), hub.to_owned(), gateway.refused_calls.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, tls.clone(), hub.clone(), refused.clone()));
            }
        });
        gateway
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.port)
    }

    /// `ca.pem`, `other-ca.pem`, `client.pem` or `client-key.pem`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    /// Calls that lacked the token.
    pub fn refused_calls(&self) -> u64 {
        self.refused_calls.load(SeqCst)
    }
}

async fn serve(
    socket: TcpStream,
    tls: TlsAcceptor,
    hub: String,
    refused: Arc<AtomicU64>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let socket = TokioIo::new(tls.accept(socket).await?);
    let hub = TokioIo::new(TcpStream::connect(hub).await?);
    let (upstream, connection) = client::conn::http2::handshake(TokioExecutor::new(), hub).await?;
    tokio::spawn(connection);
    let forward = service_fn(move |request: Request<Incoming>| {
        let (mut upstream, refused) = (upstream.clone(), refused.clone());
        async move {
            if request.headers().get(AUTHORIZATION).is_none_or(|given| *given != format!("Bearer {TOKEN}")) {
                refused.fetch_add(1, SeqCst);
                return Ok(Status::unauthenticated("unknown token").into_http());
            }
            upstream.send_request(request).await.map(|response| response.map(Body::new))
        }
    });
    Ok(server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(socket, forward).await?)
}

fn acceptor(authority: &Authority, wants_certificate: bool) -> TlsAcceptor {
    #[expect(deprecated, reason = "ring builds with a C compiler alone")]
    let provider = Arc::new(ring::default_provider());
    let verifier = if wants_certificate {
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let (certificate, key) = issue(authority, "localhost");
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
        .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    Arc::new(config).into()
}

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Authority, name: &str) -> (Certificate, KeyPair) {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    let key = KeyPair::generate().unwrap();
    (params.signed_by(&key, authority).unwrap(), key)
}
