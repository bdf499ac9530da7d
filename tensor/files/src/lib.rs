//! Internal to kvern: reading and writing GGUF and safetensors.
