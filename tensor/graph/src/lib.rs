//! Internal to kvern: shapes, the compute graph and its builder.
