//! TLS on the port, from files that are read again when they change.

use std::{
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::fatal::Locking;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// PEM files.
pub struct TlsFiles {
    /// The hub's own, and then those between it and the authority.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, only clients that one of these authorities has signed may connect.
    pub client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Texts {
    certificate: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(
        !found.is_empty(),
        "{} holds no whole certificate; give a PEM file, saved as ASCII or UTF-8",
        path.display()
    );
    Ok(found)
}

impl TlsFiles {
    fn read(&self) -> Result<Texts> {
        let client_ca = self.client_ca.as_deref().map(read).transpose()?;
        Ok(Texts { certificate: read(&self.certificate)?, key: read(&self.key)?, client_ca })
    }

    fn acceptor(&self, texts: &Texts) -> Result<TlsAcceptor> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match self.client_ca.as_ref().zip(texts.client_ca.as_ref()) {
            None => builder.with_no_client_auth(),
            Some((path, pem)) => {
                let mut authorities = RootCertStore::empty();
                for certificate in certificates(path, pem)? {
                    authorities
                        .add(certificate)
                        .with_context(|| format!("{} has a bad certificate", path.display()))?;
                }
                // A client without a certificate gets past the handshake, to be told so; see `Tls::admits`.
                let verifier = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider);
                builder.with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
            }
        };
        let (chain, key_file) = (certificates(&self.certificate, &texts.certificate)?, self.key.display());
        let key = PrivateKeyDer::from_pem_slice(&texts.key)
            .map_err(|_| anyhow!("{key_file} holds no private key; give a PEM file that is not encrypted"))?;
        let mut config = builder.with_single_cert(chain, key).map_err(|error| {
            anyhow!(
                "{key_file} does not serve for {} ({error}); give the key that belongs to it",
                self.certificate.display()
            )
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

pub struct Tls {
    acceptor: Mutex<TlsAcceptor>,
    is_mutual: bool,
    warned: Mutex<Option<Instant>>,
}

impl Tls {
    pub fn open(files: TlsFiles) -> Result<Arc<Self>> {
        let texts = files.read()?;
        let (acceptor, is_mutual) = (Mutex::new(files.acceptor(&texts)?), files.client_ca.is_some());
        let tls = Arc::new(Self { acceptor, is_mutual, warned: Mutex::default() });
        let following = tls.clone();
        std::thread::Builder::new().name("tls-files".into()).spawn(move || following.follow(&files, texts))?;
        Ok(tls)
    }

    /// Compares contents, since renewals replace files, links or whole folders. Connections that are open stay.
    fn follow(&self, files: &TlsFiles, mut in_use: Texts) {
        let mut last_fault = None;
        loop {
            std::thread::sleep(LOOK_EVERY);
            let reloaded = files.read().and_then(|texts| {
                if texts != in_use {
                    let acceptor = files.acceptor(&texts)?;
                    (*self.acceptor.locked(), in_use) = (acceptor, texts);
                    tracing::info!("the TLS files have been read again");
                }
                Ok(())
            });
            let fault = reloaded.err().map(|error| format!("{error:#}"));
            if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::warn!("the earlier TLS files stay in use: {fault}");
            }
            last_fault = fault;
        }
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.locked().clone()
    }

    /// The handshake has verified any certificate that was presented.
    pub(super) fn admits(&self, client: &ServerConnection) -> bool {
        !self.is_mutual || client.peer_certificates().is_some_and(|chain| !chain.is_empty())
    }

    /// A client is told little by a failed handshake, so the hub's log says why, now and then.
    pub(super) fn note_failure(&self, peer: SocketAddr, error: &io::Error) {
        let mut warned = self.warned.locked();
        if error.kind() == io::ErrorKind::InvalidData && warned.is_none_or(|time| time.elapsed() > WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!(%peer, "a TLS handshake failed ({error}); check that each side trusts the other's certificate");
        }
    }
}
