//! Internal to kvern: finding, choosing and checking back ends.
