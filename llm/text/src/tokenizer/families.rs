//! The families of byte-level BPE tokenizer: how each cuts text into words before merging.
//!
//! The patterns are the makers' own, and the names are those that llama.cpp writes in
//! `tokenizer.ggml.pre`.

/// What a name in `tokenizer.ggml.pre` stands for. The three switches are defaults, which keys override.
pub struct Family {
    /// The first is the one that an import writes.
    pub names: &'static [&'static str],
    /// Each cuts the pieces that the one before it left.
    pub patterns: &'static [&'static str],
    /// A word that is a token needs no merges.
    pub ignore_merges: bool,
    pub nfc: bool,
    pub add_bos: bool,
}

const PLAIN: Family = Family { names: &[], patterns: &[], ignore_merges: false, nfc: false, add_bos: false };

/// Of those that are alike, an import takes the first.
pub const FAMILIES: &[Family] = &[
    Family {
        names: &[
            "llama-bpe",
            "llama3",
            "llama-v3",
            "lfm2",
            "falcon3",
            "falcon-h1",
            "midm-2.0",
            "jina-v5-nano",
        ],
        patterns: &[LLAMA_3],
        ignore_merges: true,
        add_bos: true,
        ..PLAIN
    },
    Family { names: &["glm4", "glm5"], patterns: &[LLAMA_3], ignore_merges: true, ..PLAIN },
    Family { names: &["dbrx", "smaug-bpe", "chatglm-bpe"], patterns: &[LLAMA_3], ..PLAIN },
    Family { names: &["qwen2", "deepseek-r1-qwen"], patterns: &[QWEN_2], nfc: true, ..PLAIN },
    Family {
        names: &["stablelm2", "hunyuan", "solar-open", "grok-2", "kormo", "f2llmv2", "domyn-edge", "megrez"],
        patterns: &[QWEN_2],
        ..PLAIN
    },
    Family { names: &["bailingmoe", "bailingmoe2", "llada-moe"], patterns: &[QWEN_2], ..PLAIN },
    Family { names: &["qwen35"], patterns: &[QWEN_3_5], nfc: true, ..PLAIN },
    Family {
        names: &["tekken", "pixtral", "nemotron-3.5-embed"],
        patterns: &[TEKKEN],
        ignore_merges: true,
        add_bos: true,
        ..PLAIN
    },
    Family {
        names: &["tekken-num3"],
        patterns: &[TEKKEN_THOUSANDS],
        ignore_merges: true,
        add_bos: true,
        ..PLAIN
    },
    Family {
        names: &[
            "gpt-2",
            "phi-2",
            "granite-docling",
            "exaone4",
            "gigachat",
            "a.x-4.0",
            "mellum",
            "jais",
            "trillion",
        ],
        patterns: &[GPT_2],
        ..PLAIN
    },
    Family {
        names: &[
            "roberta-bpe",
            "jina-es",
            "jina-de",
            "jina-v1-en",
            "jina-v2-es",
            "jina-v2-de",
            "jina-v2-code",
        ],
        patterns: &[GPT_2],
        ..PLAIN
    },
    Family { names: &["olmo", "mpt", "modern-bert"], patterns: &[GPT_2], nfc: true, ..PLAIN },
    Family {
        names: &["gpt-4o", "llama4", "inkling2", "granite-embed-multi-97m"],
        patterns: &[GPT_4O],
        ignore_merges: true,
        ..PLAIN
    },
    Family { names: &["minimax-m2"], patterns: &[GPT_4O], nfc: true, ..PLAIN },
    Family { names: &["kanana2", "talkie"], patterns: &[GPT_4O], ..PLAIN },
    Family { names: &["kimi-k2"], patterns: &[KIMI], ignore_merges: true, ..PLAIN },
    Family {
        names: &[
            "smollm",
            "starcoder",
            "refact",
            "command-r",
            "codeshell",
            "exaone",
            "minerva-7b",
            "mellum2",
        ],
        patterns: &[DIGIT, GPT_2],
        ..PLAIN
    },
    Family {
        names: &["deepseek-llm"],
        patterns: &[r"[\r\n]", DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, r"\s+$", DEEPSEEK_CJK, DIGIT],
        ..PLAIN
    },
    Family {
        names: &["deepseek-coder"],
        patterns: &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, DIGIT],
        ..PLAIN
    },
    Family {
        names: &["deepseek-v3", "hunyuan-dense", "hy_v4", "joyai-llm"],
        patterns: &[r"\p{N}{1,3}", DEEPSEEK_V3_CJK, DEEPSEEK_V3],
        ..PLAIN
    },
    // No maker's: llama.cpp falls back on these for a file that names none.
    Family { names: &[UNNAMED], patterns: &[r"[\p{P}$+<=>^~|]+", GPT_2, r"\p{N}+", "[0-9]{3}"], ..PLAIN },
];

/// What converters write for a pre-tokenizer that they do not know.
pub const UNNAMED: &str = "default";

/// Tokens whose ids tell a well-known vocabulary, and the name of its family.
pub const SIGNATURES: &[(&[(u32, &str)], &str)] = &[
    (&[(128_009, "<|eot_id|>")], "llama-bpe"),
    (&[(200_000, "<|begin_of_text|>")], "llama4"),
    (&[(151_643, "<|endoftext|>"), (151_644, "<|im_start|>")], "qwen2"),
    (&[(151_643, "<｜end▁of▁sentence｜>")], "qwen2"),
    (&[(248_044, "<|endoftext|>"), (248_045, "<|im_start|>")], "qwen35"),
    (&[(131_071, "后汉书")], "tekken"),
    (&[(50_255, " gazed"), (50_256, "<|endoftext|>")], "gpt-2"),
    (&[(100_257, "<|endoftext|>")], "dbrx"),
    (&[(199_999, "<|endoftext|>")], "gpt-4o"),
    (&[(151_329, "<|endoftext|>"), (151_331, "[gMASK]")], "glm4"),
    (&[(154_820, "<|endoftext|>"), (154_822, "[gMASK]")], "glm4"),
    (&[(163_584, "[BOS]")], "kimi-k2"),
    (&[(1, "<|im_start|>"), (3, "<repo_name>")], "smollm"),
    (&[(0, "<|endoftext|>"), (1, "<fim_prefix>")], "starcoder"),
    (&[(1, "<|padding|>"), (50_276, "  ")], "olmo"),
    (&[(32_013, "<｜begin▁of▁sentence｜>")], "deepseek-coder"),
    (&[(100_000, "<｜begin▁of▁sentence｜>")], "deepseek-llm"),
    (&[(128_803, "<｜User｜>")], "deepseek-v3"),
];

pub const DIGIT: &str = r"\p{N}";
pub const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA_3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_3_5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
macro_rules! tekken {
    ($numbers:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
            $numbers,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )
    };
}
const TEKKEN: &str = tekken!(r"\p{N}");
const TEKKEN_THOUSANDS: &str = tekken!(r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}");
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
pub const KIMI: &str = concat!(
    r"[\p{Han}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_V3: &str = concat!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_V3_CJK: &str = r"[\u{4E00}-\u{9FA5}\u{3040}-\u{309F}\u{30A0}-\u{30FF}]+";
const DEEPSEEK_CJK: &str = r"[\u{4E00}-\u{9FA5}\u{800}-\u{4E00}\u{AC00}-\u{D7FF}]+";
const DEEPSEEK_PUNCTUATION: &str =
    r"\s?[!-/:-~\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF5E}\u{2018}-\u{201F}\u{3000}-\u{3002}]+";
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[A-Za-z\u{B5}\u{C0}-\u{D6}\u{D8}-\u{F6}\u{F8}-\u{1BA}\u{1BC}-\u{1BF}\u{1C4}-\u{293}",
    r"\u{295}-\u{2AF}\u{370}-\u{373}\u{376}\u{377}\u{37B}-\u{37D}\u{37F}\u{386}\u{388}-\u{38A}\u{38C}",
    r"\u{38E}-\u{3A1}\u{3A3}-\u{3F5}\u{3F7}-\u{481}\u{48A}-\u{52F}\u{531}-\u{556}\u{10A0}-\u{10C5}",
    r"\u{13A0}-\u{13F5}\u{13F8}-\u{13FD}\u{1C90}-\u{1CBA}\u{1CBD}-\u{1CBF}\u{1D00}-\u{1D2B}",
    r"\u{1D6B}-\u{1D77}\u{1D79}-\u{1D9A}\u{1E00}-\u{1F15}\u{1F18}-\u{1F1D}\u{1F20}-\u{1F45}",
    r"\u{1F48}-\u{1F4D}\u{1F50}-\u{1F57}\u{1F59}\u{1F5B}\u{1F5D}\u{1F5F}-\u{1F7D}\u{1F80}-\u{1FB4}",
    r"\u{1FB6}-\u{1FBC}\u{1FBE}\u{1FC2}-\u{1FC4}\u{1FC6}-\u{1FCC}\u{1FD0}-\u{1FD3}\u{1FD6}-\u{1FDB}",
    r"\u{1FE0}-\u{1FEC}\u{1FF2}-\u{1FF4}\u{1FF6}-\u{1FFC}\u{2102}\u{2107}\u{210A}-\u{2113}\u{2115}",
    r"\u{2119}-\u{211D}\u{2124}\u{2126}\u{2128}\u{212A}-\u{212D}\u{212F}-\u{2134}\u{2139}\u{213C}-\u{213F}",
    r"\u{2145}-\u{2149}\u{214E}\u{2183}\u{2184}\u{2C00}-\u{2C7B}\u{2C7E}-\u{2CE4}\u{2CEB}-\u{2CEE}\u{2CF2}",
    r"\u{2CF3}\u{A640}-\u{A66D}\u{A680}-\u{A69B}\u{A722}-\u{A76F}\u{A771}-\u{A787}\u{A78B}-\u{A78E}",
    r"\u{AB70}-\u{ABBF}\u{FB00}-\u{FB06}\u{FB13}-\u{FB17}\u{FF21}-\u{FF3A}\u{FF41}-\u{FF5A}",
    r"\u{10400}-\u{1044F}\u{104B0}-\u{104D3}\u{104D8}-\u{104FB}\u{10C80}-\u{10CB2}\u{10CC0}-\u{10CF2}",
    r"\u{118A0}-\u{118DF}\u{1E900}-\u{1E943}]+",
);
