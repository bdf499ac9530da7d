//! Pictures and recordings as people save them, decoded within limits and resampled as models expect.
//!
//! This crate knows of no model. It is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_media::{Filter, Image, Size};
//!
//! let dot = b"GIF89a\x01\0\x01\0\x80\0\0\xff\0\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
//! let pixels = Image::new(dot.to_vec())?.decode()?.resize(Size::square(2), Filter::Bicubic);
//! assert_eq!(pixels.row(1), [[255, 0, 0]; 2]);
//! # Ok::<(), kvern_media::Error>(())
//! ```

#![forbid(unsafe_code)]

mod error;
mod formats;
mod image;
mod mel;
mod pixels;
mod recording;
mod resampling;

pub use error::Error;
pub use image::Image;
pub use mel::LogMel;
pub use pixels::{Filter, Pixels, Size};
pub use recording::Recording;
