//! Grammars, driven through a sampler with made-up logits.

mod answers;
mod calls;
mod gbnf;
mod sampling;
mod schemas;

use kvern_engine::{Error, Sampler, Sampling};
use kvern_files::{Metadata, StoredTensor, Strings};
use kvern_grammar::{Compiler, Constraint, Grammar};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;
use kvern_text::{DecodeOptions, Detokenizer, EncodeOptions};
use tempfile::TempDir;

/// The kinds of token, as GGUF numbers them.
const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// A model that only lends its vocabulary.
struct Fixture {
    model: Model,
    _folder: TempDir,
}

impl Fixture {
    /// Two endings, every byte, a few pairs, and `words` as tokens of `kind`.
    fn with(words: &[&str], kind: i32) -> Self {
        Self::edited(|metadata| {
            let tokens: &Strings = metadata.require("tokenizer.ggml.tokens").unwrap();
            let tokens: Strings = tokens.iter().chain(words.iter().copied()).collect();
            let mut kinds: Vec<i32> = metadata.require("tokenizer.ggml.token_type").unwrap();
            kinds.resize(tokens.len(), kind);
            metadata.insert("tokenizer.ggml.tokens", tokens);
            metadata.insert("tokenizer.ggml.token_type", kinds);
        })
    }

    /// Tokens that straddle the parts of a grammar. `Ġ` is a space and `Ċ` a line end.
    fn new() -> Self {
        Self::with(
            &["ab", "ba", "aab", "{\"", "\":", "\":Ġ\"", "\",", "\"}", "\"}}", ">Ċ", "></", "Ġ<", "ĠĠĠĠ"],
            NORMAL,
        )
    }

    fn edited(edit: impl FnOnce(&mut Metadata)) -> Self {
        let tiny = TinyModel {
            layers: 1,
            width: 32,
            ffn_width: 32,
            heads: 1,
            kv_heads: 1,
            tied: true,
            ..TinyModel::default()
        };
        let mut contents = tiny.contents();
        edit(&mut contents.metadata);
        let rows = contents.metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().len();
        contents.tensors["token_embd.weight"] =
            StoredTensor { dtype: DType::F32, shape: vec![rows, 32], data: vec![0; rows * 128].into() };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.gguf");
        contents.write(&path);
        Self { model: Model::open(path).unwrap(), _folder: folder }
    }

    fn compiler(&self) -> Compiler {
        Compiler::new(self.model.tokenizer().clone())
    }

    fn compile(&self, grammar: &Grammar) -> Constraint {
        self.compiler().compile(grammar).unwrap_or_else(|error| panic!("{grammar:?}: {error}"))
    }

    fn sampler(&self, constraint: &Constraint, sampling: Sampling) -> Sampler {
        let mut sampler = Sampler::new(sampling, &self.model).unwrap();
        sampler.constrain(Some(constraint.clone()));
        sampler
    }

    /// Logits that leave no doubt about what the model wants.
    fn wanting(&self, token: u32) -> Vec<f32> {
        let mut logits = vec![0.0; self.model.config().vocabulary];
        logits[token as usize] = 100.0;
        logits
    }

    /// Whether a model that wants to write `tokens` and stop gets its way, both when single tokens are tried
    /// and with whole masks.
    fn accepts_tokens(&self, constraint: &Constraint, tokens: &[u32]) -> bool {
        let [tried, masked] = [1, 0].map(|top_k| {
            let mut sampler = self.sampler(constraint, Sampling { top_k, ..Sampling::default() });
            let mut tokens = tokens.iter().copied().chain(self.model.tokenizer().eos());
            tokens.all(|token| sampler.sample(&self.wanting(token), &[]).unwrap() == token)
        });
        assert_eq!(tried, masked, "{:?}", self.text(tokens));
        tried
    }

    fn accepts(&self, constraint: &Constraint, text: &str) -> bool {
        let options = EncodeOptions { add_bos: false, parse_special: true };
        self.accepts_tokens(constraint, &self.model.tokenizer().encode(text, options))
    }

    #[track_caller]
    fn check(&self, constraint: &Constraint, accepted: &[&str], rejected: &[&str]) {
        for text in accepted {
            assert!(self.accepts(constraint, text), "rejected: {text}");
        }
        for text in rejected {
            assert!(!self.accepts(constraint, text), "accepted: {text}");
        }
    }

    /// The tokens that a random model writes before it stops. It leans to markers and to marks that close
    /// something, so that it does stop.
    fn random_tokens(&self, constraint: &Constraint, seed: u64) -> Vec<u32> {
        let tokenizer = self.model.tokenizer();
        let lean = |id| match &tokenizer.token_bytes(id)[..] {
            [b'"' | b'\'' | b'}' | b']' | b')'] | [b'<' | b'[', _, _, ..] => 3.0,
            _ => 0.0,
        };
        let leanings: Vec<f32> = (0..self.model.config().vocabulary as u32).map(lean).collect();
        let mut rng = fastrand::Rng::with_seed(seed);
        let top_k = *rng.choice(&[0, 40]).unwrap();
        let mut sampler =
            self.sampler(constraint, Sampling { seed: Some(seed), top_k, ..Sampling::default() });
        let mut tokens = Vec::new();
        loop {
            let logits: Vec<f32> = leanings.iter().map(|lean| lean + 4.0 * rng.f32()).collect();
            let token = sampler
                .sample(&logits, &[])
                .unwrap_or_else(|error| panic!("{error}: {}", self.text(&tokens)));
            if tokenizer.ends_generation(token) {
                return tokens;
            }
            tokens.push(token);
            assert!(tokens.len() < 5000, "no end: {}", self.text(&tokens));
        }
    }

    fn text(&self, tokens: &[u32]) -> String {
        self.decode(Detokenizer::new(DecodeOptions { show_control: true, starts_text: false }), tokens)
    }

    fn decode(&self, mut decoder: Detokenizer, tokens: &[u32]) -> String {
        let text: String = tokens.iter().map(|&token| decoder.push(self.model.tokenizer(), token)).collect();
        text + &decoder.finish()
    }
}

/// The reason for a refusal, which must be one line.
#[track_caller]
fn refusal<T>(result: Result<T, impl Into<Error>>) -> String {
    let Err(Error::Grammar(kvern_grammar::Error(reason))) = result.map_err(Into::into) else {
        panic!("it was not refused")
    };
    assert!(!reason.contains('\n'), "{reason}");
    reason
}

fn gbnf(source: &str) -> Grammar {
    Grammar::Gbnf(source.into())
}
