//! Internal to kvern: tokenizers and chat templates.
