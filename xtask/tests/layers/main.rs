//! Who may depend on whom, among crates and among the modules of one.

mod cycles;
mod front_ends;
mod sources;
mod tensor;
