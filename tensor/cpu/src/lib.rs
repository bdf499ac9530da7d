//! Internal to kvern: the CPU back end.
