//! The keys that switch on what is particular to each architecture.

use kvern_files::{Strings, Value};

use super::{TinyModel, WINDOW};
use crate::config::Pooling;
use crate::rope;

type Keys = Vec<(&'static str, Value)>;

fn counts(counts: &[(&'static str, u32)]) -> Keys {
    counts.iter().map(|&(key, count)| (key, count.into())).collect()
}

impl TinyModel {
    pub(super) fn own_keys(&self) -> Keys {
        let centres = ["gpt2", "bert", "nomic-bert", "modern-bert", "mpnet"].contains(&self.architecture);
        let epsilon =
            if centres { "attention.layer_norm_epsilon" } else { "attention.layer_norm_rms_epsilon" };
        let common = vec![(epsilon, 1e-5_f32.into()), (rope::BASE, rope::DEFAULT_BASE.into())];

        let pooling = counts(&[("pooling_type", Pooling::Mean as u32)]);
        let labels = vec![("classifier.output_labels", Strings::from_iter(["relevance"]).into())];
        let window = counts(&[("attention.sliding_window", WINDOW), ("attention.sliding_window_pattern", 2)]);
        let experts = counts(&[("expert_count", 6), ("expert_used_count", 2)]);
        let shared = counts(&[("expert_shared_feed_forward_length", self.ffn_width)]);
        let conv = counts(&[("shortconv.l_cache", 3)]);
        let parts = match self.architecture {
            "gemma2" | "gemma3" | "olmo2" => vec![window],
            "gemma4" => {
                let sharers = self.layers - 2.min(self.layers);
                vec![
                    window,
                    counts(&[
                        ("embedding_length_per_layer_input", 32),
                        ("attention.shared_kv_layers", sharers),
                    ]),
                ]
            }
            "gpt-oss" => vec![window, experts],
            "muse-glimmer" => vec![window, vec![("logit_scale", 0.5_f32.into())]],
            "qwen3moe" | "qwen3vlmoe" | "minimax-m2" => vec![experts],
            "qwen2moe" | "glm4moe" => vec![experts, shared],
            "qwen35" => vec![self.recurrence()],
            "qwen35moe" | "qwen3next" => vec![self.recurrence(), experts, shared],
            "qwen4exp" => vec![self.recurrence(), experts, shared, self.streams_and_indexer()],
            "deepseek2" => vec![self.latents(), experts, shared],
            "lfm2" => vec![conv, self.attention_in_every_second()],
            "lfm2moe" => vec![conv, self.attention_in_every_second(), experts],
            "lfm3" => {
                let slides: Vec<bool> = (0..self.layers).map(|layer| layer % 4 == 1).collect();
                let pattern = vec![("attention.sliding_window_pattern", slides.into())];
                vec![conv, self.attention_in_every_second(), window, pattern]
            }
            "nemotron_h" => vec![self.recurrence(), self.one_block_a_layer()],
            "nemotron_h_moe" => {
                let widths =
                    counts(&[("expert_feed_forward_length", self.ffn_width), ("moe_latent_size", 32)]);
                vec![self.recurrence(), self.one_block_a_layer(), experts, shared, widths]
            }
            "granite" => vec![scales()],
            "granitemoe" => vec![scales(), experts],
            "granitehybrid" => vec![scales(), self.recurrence(), self.attention_in_every_second()],
            "bert" => vec![pooling, labels],
            "nomic-bert" | "mpnet" => vec![pooling],
            "modern-bert" => vec![pooling, labels, window],
            "gemma-embedding" => {
                let dense =
                    counts(&[("dense_2_feat_out", self.ffn_width), ("dense_3_feat_out", self.width / 2)]);
                vec![pooling, window, dense]
            }
            _ => vec![],
        };
        [common, parts.concat()].concat()
    }

    fn recurrence(&self) -> Keys {
        counts(&[
            ("full_attention_interval", 2),
            ("ssm.conv_kernel", 4),
            ("ssm.group_count", self.kv_heads),
            ("ssm.time_step_rank", self.heads),
            ("ssm.state_size", self.head_dim),
            ("ssm.inner_size", self.heads * self.head_dim),
        ])
    }

    fn latents(&self) -> Keys {
        counts(&[
            ("attention.q_lora_rank", 32),
            ("attention.kv_lora_rank", 64),
            ("attention.key_length_mla", 2 * self.head_dim),
            ("attention.value_length_mla", self.head_dim),
            ("expert_gating_func", 2),
            ("expert_group_count", 3),
            ("expert_group_used_count", 2),
        ])
    }

    fn streams_and_indexer(&self) -> Keys {
        let mut keys = counts(&[
            ("hyper_connection.count", 2),
            ("hyper_connection.low_rank", 32),
            ("attention.indexer.head_count", 4),
            ("attention.indexer.key_length", self.head_dim),
            ("attention.indexer.top_k", 4),
            ("attention.compress_ratios", 2),
            ("embedding_length_per_layer_input", 32),
            ("ple.ngram_size", 3),
            ("ple.heads_per_ngram", 1),
            ("ple.conv_kernel", 2),
            ("ple.eos_token_id", 2),
        ]);
        let lists = [
            ("ple.layers", vec![0_u64]),
            ("ple.layer_multipliers", vec![1_000_003, 999_983, 65_537]),
            ("ple.head_offsets", vec![0, 53]),
            ("ple.head_vocab_sizes", vec![53, 59]),
        ];
        keys.extend(lists.map(|(key, list)| (key, list.into())));
        keys
    }

    fn attention_in_every_second(&self) -> Keys {
        vec![("attention.head_count_kv", self.in_turn(&[0, self.kv_heads]))]
    }

    /// Mamba, attention and a feed-forward block take turns.
    fn one_block_a_layer(&self) -> Keys {
        vec![
            ("attention.layer_norm_epsilon", 1e-5_f32.into()),
            ("attention.head_count_kv", self.in_turn(&[0, self.kv_heads, 0])),
            ("feed_forward_length", self.in_turn(&[0, 0, self.ffn_width])),
        ]
    }

    fn in_turn(&self, counts: &[u32]) -> Value {
        Vec::from_iter(counts.iter().copied().cycle().take(self.layers as usize)).into()
    }
}

fn scales() -> Keys {
    [("embedding_scale", 3.0_f32), ("residual_scale", 0.7), ("logit_scale", 0.8)]
        .map(|(key, scale)| (key, scale.into()))
        .into()
}
