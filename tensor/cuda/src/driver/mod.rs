//! The calls to NVIDIA's driver.

mod buffer;
mod card;
mod context;
mod stream;

pub use buffer::{Buffer, Pinned};
pub use card::Card;
pub use context::Context;
use cudarc::driver::result::DriverError;
use kvern_base::log;
use kvern_plan::Error;
pub use stream::{Recording, Stream};

fn failure(purpose: &str, cause: DriverError) -> Error {
    let message = format!("the cuda device failed ({purpose}): {}", explain(cause));
    log::error!("{message}");
    Error::Device(message)
}

fn explain(cause: DriverError) -> String {
    cause.error_string().map_or(format!("{:?}", cause.0), |text| text.to_string_lossy().into_owned())
}
