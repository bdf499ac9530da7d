//! The projectors that kvern runs. Each family is one file and a line of [`ALL`].

mod gemma3;
mod gemma4;
mod idefics3;
mod pixtral;
mod qwen3;

use super::family::Family;

pub(super) const ALL: &[Family] =
    &[idefics3::FAMILY, qwen3::FAMILY, gemma3::FAMILY, gemma4::FAMILY, pixtral::FAMILY];
