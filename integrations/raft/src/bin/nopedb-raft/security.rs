//! Who may talk to a node. Beyond loopback that takes TLS and the shared secret, for clients and peers alike.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{StatusCode, Uri};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::address;

const SECRET_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

#[derive(clap::Args)]
#[group(id = "security")]
pub struct Arguments {
    /// A file with the secret that clients and peers must send as `Authorization: Bearer SECRET`
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// This node's certificate chain, in PEM. It must name the host by which the others reach this node
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca", "secret_file"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The only authorities whose certificates are accepted from peers, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

pub struct Security {
    /// The whole value of the header.
    pub authorization: Option<HeaderValue>,
    pub acceptor: Option<TlsAcceptor>,
    pub client_config: ClientConfig,
}

impl Security {
    pub fn load(arguments: &Arguments) -> Result<Self> {
        let authorization = arguments.secret_file.as_deref().map(|path| reading(path, read_secret)).transpose()?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but the alternative is a large C library")]
        let provider = Arc::new(ring::default_provider());
        let (mut acceptor, mut authorities) = (None, RootCertStore::empty());
        if let (Some(chain), Some(key), Some(ca)) = (&arguments.tls_cert, &arguments.tls_key, &arguments.tls_ca) {
            let key = reading(key, |path| Ok(PrivateKeyDer::from_pem_file(path)?))?;
            let config = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(reading(chain, read_certificates)?, key)
                .context("cannot use --tls-cert with --tls-key")?;
            acceptor = Some(Arc::new(config).into());
            for certificate in reading(ca, read_certificates)? {
                authorities.add(certificate).context("cannot use --tls-ca")?;
            }
        }
        let client_config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(authorities)
            .with_no_client_auth();
        Ok(Self { authorization, acceptor, client_config })
    }

    pub fn has_tls(&self) -> bool {
        self.acceptor.is_some()
    }

    /// The URI of `path` at a peer. Without TLS nothing may leave the machine.
    pub fn uri(&self, peer: &str, path: &str) -> Result<Uri> {
        let peer = address::parse(peer)?;
        ensure!(self.has_tls() || address::is_loopback(&peer), "{peer} is not on loopback, so it takes TLS");
        let scheme = if self.has_tls() { "https" } else { "http" };
        Ok(Uri::builder().scheme(scheme).authority(peer).path_and_query(path).build()?)
    }

    /// Decides on a request by its headers, before any of its body is read.
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        // Browsers send `Origin` with every write, and `Sec-Fetch-Site` with an image or a script too.
        if headers.contains_key(ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none") {
            return Err((StatusCode::FORBIDDEN, "requests from web pages are refused"));
        }
        // `Host` gives away a page whose own name leads to loopback.
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        if !self.has_tls() && !host.as_ref().is_some_and(address::is_loopback) {
            return Err((StatusCode::FORBIDDEN, "without TLS, the Host must be localhost or a loopback address"));
        }
        let Some(expected) = &self.authorization else { return Ok(()) };
        let given = headers.get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        if given.ct_eq(expected.as_bytes()).into() {
            return Ok(());
        }
        Err((StatusCode::UNAUTHORIZED, "send the cluster's secret as `Authorization: Bearer SECRET`"))
    }
}

fn reading<T>(path: &Path, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(path).with_context(|| format!("cannot use {path:?}"))
}

fn read_secret(path: &Path) -> Result<HeaderValue> {
    let text = std::fs::read_to_string(path)?;
    let secret = text.trim();
    ensure!(
        SECRET_BYTES.contains(&secret.len()) && secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "a secret is 16 to 1,024 ASCII characters without spaces; `openssl rand -hex 32` makes one"
    );
    let mut header = HeaderValue::try_from(format!("Bearer {secret}"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no certificate");
    Ok(certificates)
}
