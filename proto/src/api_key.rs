//! How a call carries its API key.

use tonic::metadata::{AsciiMetadataValue, errors::InvalidMetadataValue};
use tonic::{Request, Status, service::Interceptor};

/// An interceptor that adds an API key to each call.
#[derive(Clone, Debug)]
pub struct ApiKey(AsciiMetadataValue);

impl ApiKey {
    /// White space around `key`, such as a key file's last newline, is ignored.
    pub fn new(key: &str) -> Result<Self, InvalidMetadataValue> {
        let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", key.trim()))?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl Interceptor for ApiKey {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}
