//! Who sent a request.

use sha2::{Digest, Sha256};

/// The digest of a request's key. All callers are the same on a server that has no keys.
#[derive(Clone, Copy, Default)]
pub struct Caller(pub [u8; 32]);

impl Caller {
    /// What sets this caller's part of the prefix cache apart, given a request's own `cache_salt`.
    pub fn cache_salt(self, salt: &str) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update(salt).finalize().into()
    }
}
