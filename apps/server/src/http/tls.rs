//! HTTPS, with rustls or with the system's own library.

use std::error::Error;
use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

/// A connection, encrypted or not.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// A server's certificate and key.
#[derive(Clone)]
pub struct Tls(library::TlsAcceptor);

impl Tls {
    /// From the text of two PEM files. The certificate may be followed by those of its issuers.
    pub fn new(certificates: &str, key: &str) -> Result<Self, Box<dyn Error>> {
        library::acceptor(certificates.as_bytes(), key.as_bytes()).map(Self)
    }

    pub(super) async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.accept(socket).await.map_err(io::Error::other)?))
    }
}

#[cfg(not(any(target_os = "macos", windows)))]
mod library {
    use std::error::Error;
    use std::sync::Arc;

    pub use tokio_rustls::TlsAcceptor;
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use tokio_rustls::rustls::{ServerConfig, crypto};

    pub fn acceptor(certificates: &[u8], key: &[u8]) -> Result<TlsAcceptor, Box<dyn Error>> {
        let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>()?;
        if chain.is_empty() {
            return Err("the first holds no certificate in PEM".into());
        }
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the second holds no unencrypted private key in PEM")?;
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds far quicker")]
        let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(config.with_single_cert(chain, key)?).into())
    }
}

#[cfg(any(target_os = "macos", windows))]
mod library {
    use std::error::Error;

    pub use tokio_native_tls::TlsAcceptor;
    use tokio_native_tls::native_tls::{self, Identity, Protocol};

    pub fn acceptor(certificates: &[u8], key: &[u8]) -> Result<TlsAcceptor, Box<dyn Error>> {
        let mut builder = native_tls::TlsAcceptor::builder(Identity::from_pkcs8(certificates, key)?);
        Ok(builder.min_protocol_version(Some(Protocol::Tlsv12)).build()?.into())
    }
}
