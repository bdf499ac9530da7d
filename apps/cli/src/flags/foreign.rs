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
    /// The output would be the same.
    Harmless,
    /// The output would differ.
    Output,
}

/// Spellings, what follows them, their effect, and the [values](matches_value) with which they are needless.
pub(super) type Row = (&'static str, Takes, Effect, &'static str);

/// The commands whose counterparts in llama.cpp share one set of flags.
pub(super) const COMMON: &str = "run serve perplexity embed imatrix tokenize";

/// The rows for some commands only, which come before [`FLAGS`]. Most are flags that other commands have.
pub(super) const COMMAND_FLAGS: &[(&str, Row)] = &[
    (
        "perplexity embed imatrix tokenize",
        (
            "-n --predict --n-predict --temp --temperature --top-k --top-p --min-p --xtc-* --typical --typical-p \
             --repeat-last-n --repeat-penalty --presence-penalty --frequency-penalty --dry-* -l --logit-bias \
             --grammar --grammar-file -j --json-schema -jf --json-schema-file --mirostat* --dynatemp-* \
             --top-nsigma --top-n-sigma --adaptive-* --samplers --sampler-seq --sampling-seq",
            Value,
            Needless,
            "",
        ),
    ),
    ("perplexity embed imatrix tokenize", ("--ignore-eos", Nothing, Needless, "")),
    (
        "tokenize",
        (
            "-t --threads -c --ctx-size -b --batch-size -ub --ubatch-size --rope-* --yarn-* -ctk --cache-type-k \
             -ctv --cache-type-v -dev --device -ncmoe --n-cpu-moe -ngl --gpu-layers --n-gpu-layers -ts \
             --tensor-split",
            Value,
            Needless,
            "",
        ),
    ),
    ("tokenize", ("--repack -nr --no-repack -cmoe --cpu-moe", Nothing, Needless, "")),
    ("serve perplexity imatrix", ("-p --prompt -f --file -r --reverse-prompt", Value, Output, "")),
    ("serve perplexity imatrix", ("-e --escape --no-escape", Nothing, Needless, "")),
    ("serve", ("-sp --special", Nothing, Output, "")),
    ("run serve", ("-mmu --mmproj-url", Value, Output, "")),
    ("run", ("-o --output --output-file", Value, Output, "")),
    ("imatrix", ("-ofreq --output-frequency --save-frequency", Value, Harmless, "0")),
    ("imatrix", ("--output-format --in-file", Value, Output, "gguf")),
    ("imatrix", ("--chunk --from-chunk", Value, Output, "0")),
    ("imatrix", ("--ppl", Nothing, Harmless, "")),
    ("imatrix", ("--nextn --show-statistics", Nothing, Output, "")),
    ("bench", ("-embd --embeddings", Value, Output, "0")),
    ("quantize", ("--include-weights --exclude-weights --prune-layers", Value, Output, "")),
    ("quantize", ("--keep-split", Nothing, Output, "")),
];

/// The rows for every command. A `*` stands for any text, and the first row that matches counts.
pub(super) const FLAGS: &[Row] = &[
    (
        "--jinja --no-display-prompt --no-mmproj --no-mmproj-auto --mmproj-auto --mmproj-offload --show-timings \
         --stdin --progress --warmup --no-warmup --metrics --webui --ui --cache-prompt --prefill-assistant \
         --no-cors-credentials --no-ui-mcp-proxy --no-webui-mcp-proxy -no-ag --no-agent --no-log-jsonl \
         --models-autoload",
        Nothing,
        Needless,
        "",
    ),
    // But for the seed, these only tune something that another flag would have to turn on.
    (
        "-s --seed -gaw --grp-attn-w --hellaswag-tasks --winogrande-tasks --multiple-choice-tasks --tools-runtime \
         --connect-code",
        Value,
        Needless,
        "",
    ),
    ("-lm --load-mode -lzm --lazy-mode", Value, Harmless, "auto mmap"),
    ("-ncffn --n-cpu-ffn --moe-cache-* -cms --checkpoint-min-step", Value, Harmless, "0"),
    ("--spec-synth-*", Value, Output, ""),
    ("-fa --flash-attn", Switch, Harmless, "on auto 1 true enabled"),
    ("-mmp --mmap", Switch, Harmless, "on 1 true enabled"),
    ("-np --parallel", Value, Harmless, "1"),
    (
        "--mlock --no-mmap --swa-full -kvo --kv-offload -ndio --no-direct-io \
         --check-tensors --op-offload --perf --no-perf -kvu --kv-unified -no-kvu --no-kv-unified -bs \
         --backend-sampling --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps \
         --display-prompt --no-show-timings --simple-io -mli --multiline-input \
         --prompt-cache-all --prompt-cache-ro --no-mmproj-offload --spec-default -cb \
         --cont-batching -nocb --no-cont-batching -cmoed --cpu-moe-draft --spec-draft-cpu-moe --no-context-shift \
         --skip-chat-parsing --no-skip-chat-parsing --slots --no-slots --props --no-webui --no-ui \
         --no-cache-prompt --cache-idle-slots --no-cache-idle-slots --reuse-port --cors-credentials --log-jsonl \
         --spec-draft-backend-sampling --no-spec-draft-backend-sampling --ui-mcp-proxy --webui-mcp-proxy \
         --*-allow-private-urls --allow-unauthenticated-tools --reasoning-preserve",
        Nothing,
        Harmless,
        "",
    ),
    ("-fit --fit", Switch, Harmless, ""),
    (
        "-co --color --log-colors -nkvo --no-kv-offload -dio --direct-io -nopo --no-op-offload \
         --no-host",
        Switch,
        Harmless,
        "off 0 false disabled",
    ),
    (
        "-tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch \
         -Crb --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa -dt --defrag-thold -ot \
         --override-tensor -sm --split-mode -mg --main-gpu -fitt \
         --fit-target -fitc --fit-ctx -lv --verbosity --log-verbosity -ptc --print-token-count \
         -cram --cache-ram --cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints -cpent \
         --checkpoint-every-n-tokens --keep --reasoning-format --delay -oe --output-err -mm --mmproj -mmu \
         --mmproj-url --spec-* --draft* *-draft -md -hfd -hfrd -ngld -devd -td -tbd -cd -ctkd -ctvd -otd \
         -ncmoed -Cd -Crd -Cbd --threads-http -sps --slot-prompt-similarity \
         --webui-config* --ui-config* -lcs --lookup-cache-static -lcd \
         --lookup-cache-dynamic --kv-unified-per-slot --image-*-tokens --mtmd-batch-max-tokens --video-* -mmdev \
         --mmproj-device -rpc --rpc --tags --cors-methods --cors-headers --media-path --log-prompts-dir --tts-*",
        Value,
        Harmless,
        "",
    ),
    ("--ppl-output-type", Value, Output, "0"),
    ("--ppl-stride", Value, Output, "0 <0"),
    ("--yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast", Value, Output, "<0"),
    ("--reasoning-effort", Value, Output, "default"),
    ("-gan --grp-attn-n", Value, Output, "1"),
    (
        "--context-shift --in-prefix-bos --no-jinja --hellaswag --winogrande --multiple-choice --kl-divergence \
         --embedding --embeddings --rerank --reranking --no-prefill-assistant --spm-infill -ag \
         --agent --connect --no-reasoning-preserve --fim-qwen-* --embd-gemma-default --gpt-oss-* --vision-gemma-*",
        Nothing,
        Output,
        "",
    ),
    (
        "--control-vector --control-vector-scaled --control-vector-layer-range \
         --ple --shard --video --tools --mcp-servers-* --in-prefix \
         --in-suffix --chat-template --reasoning-budget-message --image --audio -bf --binary-file -mu \
         --model-url -dr --docker-repo --kl-divergence-base \
         --save-all-logits --path --pooling \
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
    pub fn find(command: &str, name: &str) -> Option<Self> {
        let own_rows = COMMAND_FLAGS.iter().filter(|(commands, _)| has_word(commands, command));
        let mut rows = own_rows.map(|(_, row)| row).chain(FLAGS);
        let &(_, takes, effect, needless_values) = rows.find(|(names, ..)| has_word(names, name))?;
        Some(Self { takes, effect, needless_values })
    }

    /// The effect of ignoring the flag, given its value. A bare switch is on, and an empty value is off.
    pub fn effect(&self, value: Option<&str>) -> Effect {
        let value = value.unwrap_or("on");
        if value.is_empty() || matches_value(self.needless_values, value) { Needless } else { self.effect }
    }
}

/// Whether `value` is among `listed`: words, numbers in any spelling, bounds such as `<0`, and `empty`.
pub(super) fn matches_value(listed: &str, value: &str) -> bool {
    let number = |text: &str| text.parse::<f64>().ok();
    listed.split_whitespace().any(|listed| match (listed.strip_prefix('<').and_then(number), number(value)) {
        _ if listed == "empty" => value.is_empty(),
        (Some(bound), Some(value)) => value < bound,
        (_, Some(value)) => number(listed) == Some(value),
        (_, None) => listed == value,
    })
}

/// Whether `word` can be the value of a [`Takes::Switch`].
pub fn is_switch_value(word: &str) -> bool {
    word.split(',').all(|item| has_word("on off auto 0 1 -1 true false enabled disabled", item))
}

pub(super) fn has_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| match listed.split_once('*') {
        Some((start, end)) => word.starts_with(start) && word.ends_with(end),
        None => listed == word,
    })
}
