//! The fields of SentencePiece's `ModelProto` that decide a text's ids.

use prost::Message;

/// The value of [`TrainerSpec::model_type`].
pub const BPE: i32 = 2;

#[derive(Message)]
pub struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    pub trainer_spec: Option<TrainerSpec>,
    #[prost(message, optional, tag = "3")]
    pub normalizer_spec: Option<NormalizerSpec>,
}

#[derive(Message)]
pub struct Piece {
    #[prost(string, optional, tag = "1")]
    pub spelling: Option<String>,
    #[prost(float, tag = "2")]
    pub score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub kind: Option<i32>,
}

#[derive(Message)]
pub struct TrainerSpec {
    #[prost(int32, tag = "3")]
    pub model_type: i32,
    #[prost(bool, tag = "24")]
    pub treat_whitespace_as_suffix: bool,
}

#[derive(Message)]
pub struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    pub precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub remove_extra_whitespaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub escape_whitespaces: Option<bool>,
}
