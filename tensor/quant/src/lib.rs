//! Element types and block formats, with one portable decoder and encoder for each.
//!
//! The layouts are ggml's. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_quant::DType;
//!
//! let values: Vec<f32> = (0..32).map(|i| i as f32).collect();
//! let bytes = DType::Q8_0.encode_to_vec(&values);
//! assert_eq!(bytes.len(), 34);
//! assert!((DType::Q8_0.decode_to_vec(&bytes)[20] - 20.0).abs() < 0.2);
//! ```

#![forbid(unsafe_code)]

mod dtype;
mod fit;
pub mod formats;

pub use dtype::DType;
pub use formats::BitPlane;
