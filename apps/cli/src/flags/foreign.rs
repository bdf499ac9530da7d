//! llama.cpp's flags that kvern lacks, and what to do when a pasted command holds one.

use Effect::{Harmless, Needless, Output};
use Takes::{Nothing, Switch, Value};

/// What follows a flag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    Nothing,
    Value,
    /// `on`, `off` or the like, or nothing.
    Switch,
}

/// What it would mean to ignore a flag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// It asks for what kvern does anyway.
    Needless,
    /// The answer to a text would be the same.
    Harmless,
    /// The output would differ.
    Output,
}

/// Spellings, what follows them, their effect, and the values with which they are needless.
/// A `*` stands for any text, and the first row that matches counts.
pub(super) const FLAGS: &[(&str, Takes, Effect, &str)] = &[
    (
        "--jinja --no-display-prompt --no-mmproj --no-mmproj-auto --show-timings \
         --stdin --progress --warmup --no-warmup --metrics --webui --ui --cache-prompt --prefill-assistant",
        Nothing,
        Needless,
        "",
    ),
    ("-s --seed", Value, Needless, ""),
    ("-fa --flash-attn", Switch, Harmless, "on auto 1 true enabled"),
    ("-mmp --mmap", Switch, Harmless, "on 1 true enabled"),
    ("-np --parallel", Value, Harmless, "1"),
    (
        "--mlock --no-mmap --swa-full -kvo --kv-offload -ndio --no-direct-io \
         --check-tensors --op-offload --perf --no-perf -kvu --kv-unified -no-kvu --no-kv-unified -bs \
         --backend-sampling --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps \
         --display-prompt --no-show-timings --simple-io -mli --multiline-input \
         --prompt-cache-all --prompt-cache-ro --mmproj-offload --no-mmproj-offload --spec-default -cb \
         --cont-batching -nocb --no-cont-batching -cmoed --cpu-moe-draft --spec-draft-cpu-moe --no-context-shift \
         --skip-chat-parsing --no-skip-chat-parsing --mmproj-auto --slots --no-slots --props --no-webui --no-ui \
         --no-cache-prompt --cache-idle-slots --no-cache-idle-slots",
        Nothing,
        Harmless,
        "",
    ),
    (
        "-co --color --log-colors -fit --fit -nkvo --no-kv-offload -dio --direct-io -nopo --no-op-offload \
         --no-host",
        Switch,
        Harmless,
        "",
    ),
    (
        "-tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch \
         -Crb --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa -dt --defrag-thold -ot \
         --override-tensor -sm --split-mode -mg --main-gpu -fitt \
         --fit-target -fitc --fit-ctx -lv --verbosity --log-verbosity -ptc --print-token-count \
         --prompt-cache -cram --cache-ram --cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints -cpent \
         --checkpoint-every-n-tokens --keep --reasoning-format --delay -oe --output-err -mm --mmproj -mmu \
         --mmproj-url --spec-* --draft* *-draft -md -hfd -hfrd -ngld -devd -td -tbd -cd -ctkd -ctvd -otd \
         -ncmoed -Cd -Crd -Cbd --threads-http --slot-save-path -sps --slot-prompt-similarity \
         --sleep-idle-seconds --webui-config* --ui-config*",
        Value,
        Harmless,
        "",
    ),
    ("--mirostat --dynatemp-range", Value, Output, "0 0.0"),
    ("--top-nsigma --top-n-sigma --adaptive-target", Value, Output, "-1 -1.0"),
    ("-gan --grp-attn-n", Value, Output, "1"),
    (
        "--context-shift --in-prefix-bos --no-jinja --hellaswag --winogrande --multiple-choice --kl-divergence \
         --embedding --embeddings --rerank --reranking --no-prefill-assistant --spm-infill",
        Nothing,
        Output,
        "",
    ),
    (
        "--lora --lora-scaled --control-vector --control-vector-scaled --control-vector-layer-range \
         --override-kv --samplers \
         --sampler-seq --sampling-seq --mirostat-lr --mirostat-ent --dynatemp-exp --adaptive-decay -gaw \
         --grp-attn-w --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast --in-prefix \
         --in-suffix --chat-template --reasoning-budget-message --image --audio -bf --binary-file -mu \
         --model-url -dr --docker-repo --ppl-stride --ppl-output-type --kl-divergence-base \
         --save-all-logits --ssl-key-file --ssl-cert-file --api-prefix --path --models-* --pooling \
         --attention --embd-normalize",
        Value,
        Output,
        "",
    ),
];

/// A flag from the table.
pub struct Foreign {
    pub takes: Takes,
    effect: Effect,
    needless_values: &'static str,
}

impl Foreign {
    pub fn find(name: &str) -> Option<Self> {
        let &(_, takes, effect, needless_values) = FLAGS.iter().find(|(names, ..)| has_word(names, name))?;
        Some(Self { takes, effect, needless_values })
    }

    /// The effect of ignoring the flag, given its value. A bare switch is on.
    pub fn effect(&self, value: Option<&str>) -> Effect {
        if has_word(self.needless_values, value.unwrap_or("on")) { Needless } else { self.effect }
    }
}

/// Whether `word` can be the value of a [`Takes::Switch`].
pub fn is_switch_value(word: &str) -> bool {
    word.split(',').all(|item| has_word("on off auto 0 1 -1 true false enabled disabled", item))
}

fn has_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| match listed.split_once('*') {
        Some((start, end)) => word.starts_with(start) && word.ends_with(end),
        None => listed == word,
    })
}
