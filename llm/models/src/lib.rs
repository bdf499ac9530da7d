//! Internal to kvern: finding, downloading and describing models.
