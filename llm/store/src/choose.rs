//! Choosing a model among a repository's files.

use std::collections::HashSet;

use kvern_files::ShardName;

use crate::error::Fault;
use crate::file_names::{
    ADAPTER, ADAPTER_WEIGHTS, ADDED_PIECES, CONFIG, INDEX, PIECES, POOLING_FILES, PREPROCESSOR, PROCESSOR,
    TEXT_FILES, TOKENIZER, VOCABULARIES, WEIGHTS,
};

/// In order of preference.
pub(crate) const DEFAULT_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// How files that go with a model, but are not one, begin. Their folders are named the same way.
const COMPANIONS: &[&str] = &["imatrix", "mtp", "draft", "eagle3", "dflash"];

/// What the user asked for beyond the repository.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub tag: Option<&'a str>,
    pub file: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Choice {
    /// One file, or a set of shards in order.
    Gguf(Vec<String>),
    /// The small files, then the weights or their index.
    Safetensors(Vec<&'static str>),
}

pub(crate) fn choose(files: &[String], wish: Wish) -> Result<Choice, Fault> {
    let names: HashSet<&str> = files.iter().map(String::as_str).collect();
    let has = |name: &str| names.contains(name);
    let models = first_shards(files);
    let preferred = without_split_copies(&models);

    let first = match (wish.file, wish.tag) {
        (Some(file), _) if has(file) && is_gguf(file) => file,
        // A repository may have the adapter in both formats, or beside the model that it was merged into.
        (Some(ADAPTER_WEIGHTS), None) if has(ADAPTER) && has(ADAPTER_WEIGHTS) => {
            return Ok(Choice::Safetensors(vec![ADAPTER, ADAPTER_WEIGHTS]));
        }
        (Some(ADAPTER_WEIGHTS), _) if models.is_empty() => {
            return Err(match [ADAPTER_WEIGHTS, ADAPTER].into_iter().find(|name| !has(name)) {
                Some(missing) => Fault::Lacks(format!("GGUF file and no {missing}")),
                None => Fault::Lacks(
                    "GGUF file for a tag to choose; give the name alone to use its PEFT adapter".into(),
                ),
            });
        }
        (Some(ADAPTER_WEIGHTS), tag) => return choose(files, Wish { tag, file: None }),
        (Some(WEIGHTS | INDEX), _) => return safetensors(has),
        (Some(file), _) => return Err(ask(format!("there is no GGUF file {file}"), &models)),
        (None, None) if models.is_empty() => return safetensors(has),
        (None, None) => by_default(&preferred)?,
        (None, Some(tag)) => with_tag(&preferred, tag)?,
    };
    let shards: Vec<String> = shards(first).collect();
    match shards.iter().find(|shard| !has(shard)) {
        Some(missing) => Err(Fault::Lacks(format!("shard {missing}"))),
        None => Ok(Choice::Gguf(shards)),
    }
}

/// The shards of each GGUF model that `files` has whole.
pub(crate) fn gguf_models(files: &[String]) -> Vec<Vec<String>> {
    let sets = first_shards(files).into_iter().map(|first| Vec::from_iter(shards(&first)));
    sets.filter(|set| set.iter().all(|shard| files.contains(shard))).collect()
}

/// A GGUF file's name without its folder, its shard's number and its extension.
pub(crate) fn stem_of(path: &str) -> &str {
    let stem = ShardName::parse(path).map_or(&path[..path.len() - ".gguf".len()], |shard| shard.stem);
    stem.rsplit('/').next().unwrap_or(stem)
}

/// The shortest ending of a model's name, or else its folder's name, that chooses it among `files`, such as `Q4_K_M`.
pub(crate) fn tag_of<'a>(model: &'a str, files: &[String]) -> &'a str {
    let (stem, models) = (stem_of(model), without_split_copies(&first_shards(files)));
    let endings = stem.rmatch_indices(['-', '.']).map(|(at, _)| &stem[at + 1..]);
    let chooses = |tag: &&str| {
        tag.starts_with(char::is_alphabetic) && with_tag(&models, tag).is_ok_and(|chosen| chosen == model)
    };
    endings.chain([stem]).chain(model.rsplit('/').skip(1)).find(chooses).unwrap_or(stem)
}

fn first_shards(files: &[String]) -> Vec<String> {
    let mut models: Vec<String> =
        files.iter().filter(|file| is_model(file)).filter_map(|file| shards(file).next()).collect();
    models.sort();
    models.dedup();
    models
}

/// The image projector among a repository's files. Its type hardly matters to its size beside a model's, so the most
/// exact one of 16 bits comes first.
pub(crate) fn choose_projector(files: &[String]) -> Option<&String> {
    let rank =
        |file: &&String| ["f16", "bf16", "f32", "q8_0"].iter().take_while(|tag| !has_tag(file, tag)).count();
    files.iter().filter(|file| is_gguf(file) && file.to_lowercase().contains("mmproj")).min_by_key(rank)
}

fn safetensors(has: impl Fn(&str) -> bool) -> Result<Choice, Fault> {
    let weights = [WEIGHTS, INDEX].into_iter().find(|name| has(name));
    let weights = weights.ok_or_else(|| match has(ADAPTER) {
        true => Fault::Lacks(format!("model, only a PEFT adapter ({ADAPTER}), which --lora gives to one")),
        false => Fault::Lacks(format!("GGUF model and no {WEIGHTS}")),
    })?;
    let vocabulary = VOCABULARIES.into_iter().find(|name| has(name)).unwrap_or(TOKENIZER);
    if let Some(missing) = [CONFIG, vocabulary].into_iter().find(|name| !has(name)) {
        return Err(Fault::Lacks(missing.into()));
    }
    let in_its_place = match vocabulary {
        TOKENIZER => vec![],
        PIECES => vec![PIECES, ADDED_PIECES],
        other => vec![other],
    };
    let texts = TEXT_FILES.into_iter().chain(in_its_place).chain(POOLING_FILES);
    let texts = texts.chain([PREPROCESSOR, PROCESSOR, ADAPTER]);
    Ok(Choice::Safetensors(texts.filter(|name| has(name)).chain([weights]).collect()))
}

/// Leaves out each set of shards whose model is also there as one file, in any folder.
fn without_split_copies(models: &[String]) -> Vec<String> {
    let file_name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_lowercase();
    let names: HashSet<String> = models.iter().map(|model| file_name(model)).collect();
    let is_copy = |model: &str| {
        ShardName::parse(model).is_some_and(|shard| names.contains(&(file_name(shard.stem) + ".gguf")))
    };
    models.iter().filter(|model| !is_copy(model)).cloned().collect()
}

fn by_default(models: &[String]) -> Result<&str, Fault> {
    let is_offered = |tag: &&str| models.iter().any(|model| has_tag(model, &tag.to_lowercase()));
    match (DEFAULT_TAGS.into_iter().find(is_offered), models) {
        (Some(tag), _) => with_tag(models, tag),
        (None, [only]) => Ok(only),
        (None, _) => Err(ask(format!("no GGUF file has the tag {}", DEFAULT_TAGS.join(" or ")), models)),
    }
}

/// The one model with a tag. `UD-` counts only where there are models both with and without it.
fn with_tag<'a>(models: &'a [String], tag: &str) -> Result<&'a str, Fault> {
    let lower = tag.to_lowercase();
    let plain = lower.strip_prefix("ud-").unwrap_or(&lower);
    let matches: Vec<&String> = models.iter().filter(|model| has_tag(model, plain)).collect();
    let is_exact = |model: &&String| has_tag(model, &format!("ud-{plain}")) == (plain != lower);
    let exact: Vec<&String> = matches.iter().copied().filter(is_exact).collect();
    match (&*matches, &*exact) {
        ([only], _) | (_, [only]) => Ok(only),
        ([], _) => Err(ask(format!("no GGUF file has the tag {tag}"), models)),
        _ => Err(ask(format!("several GGUF files have the tag {tag}"), &matches)),
    }
}

/// Whether a path holds the whole of a lower-case tag: `q4_k` is not in `Q4_K_M`, nor `f16` in `BF16`.
fn has_tag(path: &str, tag: &str) -> bool {
    let path = path.to_lowercase();
    // An underscore may come before a type's name, as in `model_q4_0`, but also stands inside one.
    let names_a_type = tag.starts_with(char::is_alphabetic) && tag.contains(|c: char| c.is_ascii_digit());
    path.match_indices(tag).any(|(start, _)| {
        let (before, after) = (&path[..start], &path[start + tag.len()..]);
        let starts = before.is_empty()
            || before.ends_with(['-', '.', '/', ' '])
            || names_a_type && before.ends_with('_');
        starts && after.starts_with(['-', '.', '/', ' '])
    })
}

fn is_gguf(path: &str) -> bool {
    path.to_lowercase().ends_with(".gguf")
}

fn is_model(path: &str) -> bool {
    let path = path.to_lowercase();
    let is_companion =
        |part: &str| part.split(['-', '_', '.']).next().is_some_and(|word| COMPANIONS.contains(&word));
    is_gguf(&path) && !path.contains("mmproj") && !path.split('/').any(is_companion)
}

/// The set that a file belongs to, which may be itself alone.
fn shards(path: &str) -> impl Iterator<Item = String> {
    let shard = ShardName::parse(path);
    let alone = shard.is_none().then(|| path.to_owned());
    shard.into_iter().flat_map(ShardName::set).chain(alone)
}

fn ask(problem: String, choices: &[impl AsRef<str>]) -> Fault {
    let choices: Vec<&str> = choices.iter().map(AsRef::as_ref).collect();
    Fault::Choice(match choices.is_empty() {
        true => format!("{problem}, nor are there any GGUF models; give the name alone to use safetensors"),
        false => format!("{problem}; with :TAG or --hf-file, choose one of {}", choices.join(", ")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: &str = "README.md config.json tokenizer.json model.safetensors imatrix.gguf m-BF16.gguf \
        mmproj-F16.gguf m.mmproj-Q4_0.gguf mtp-m-Q4_0.gguf MTP/m-Q4_0.gguf m_q4_0.gguf m-Q4_0_4_4.gguf m.Q4_K_M.gguf \
        m-UD-Q4_K_M.gguf m-UD-Q4_K_XL.gguf m-Q5_K_S.gguf m-IQ4_NL.gguf a-Q6_K.gguf b-Q6_K.gguf \
        Q8_0/m-00002-of-00002.gguf Q8_0/m-00001-of-00002.gguf m-Q2_K-00002-of-00002.gguf";

    fn chosen(files: &str, tag: Option<&str>, file: Option<&str>) -> String {
        let files: Vec<String> = files.split_whitespace().map(String::from).collect();
        match choose(&files, Wish { tag, file }) {
            Ok(Choice::Gguf(shards)) => shards.join(" "),
            Ok(Choice::Safetensors(files)) => files.join(" "),
            Err(fault) => fault.to_string(),
        }
    }

    #[test]
    fn a_tag_matches_whole_in_any_case_and_folder() {
        assert_eq!(chosen(FILES, None, None), "m.Q4_K_M.gguf");
        for (tag, expected) in [
            ("Q4_0", "m_q4_0.gguf"),
            ("bf16", "m-BF16.gguf"),
            ("UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
            ("q4_k_xl", "m-UD-Q4_K_XL.gguf"),
            ("ud-Q5_K_S", "m-Q5_K_S.gguf"),
            ("Q8_0", "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf"),
        ] {
            assert_eq!(chosen(FILES, Some(tag), None), expected);
        }
    }

    #[test]
    fn each_whole_model_has_a_short_tag_that_chooses_it() {
        let files = Vec::from_iter(FILES.split_whitespace().map(String::from));
        let models = gguf_models(&files);
        let tags = Vec::from_iter(models.iter().map(|shards| tag_of(&shards[0], &files)));
        assert_eq!(
            tags.join(" "),
            "Q8_0 a-Q6_K b-Q6_K BF16 IQ4_NL Q4_0_4_4 Q5_K_S UD-Q4_K_M Q4_K_XL Q4_K_M m_q4_0"
        );
        for (shards, tag) in models.iter().zip(tags) {
            assert_eq!(chosen(FILES, Some(tag), None), shards.join(" "));
        }
    }

    #[test]
    fn no_match_or_several_lists_the_choices() {
        for tag in ["Q4_K", "F16", "K_S", "Q4_NL", "UD-"] {
            let message = chosen(FILES, Some(tag), None);
            assert!(
                message.starts_with("no GGUF file has the tag") && message.contains("m-BF16.gguf"),
                "{message}"
            );
            assert!(
                !["mmproj", "imatrix", "00002-of"].iter().any(|name| message.contains(name)),
                "{message}"
            );
        }
        let message = chosen(FILES, Some("Q6_K"), None);
        assert!(
            message.starts_with("several") && message.ends_with("one of a-Q6_K.gguf, b-Q6_K.gguf"),
            "{message}"
        );
    }

    #[test]
    fn the_default_is_q4_k_m_or_else_q8_0_or_else_the_only_model() {
        for (files, expected) in [
            ("m-F16.gguf m-Q8_0.gguf m-q4_k_m.gguf", "m-q4_k_m.gguf"),
            ("m-F16.gguf m-Q8_0.gguf m-Q4_K_S.gguf mmproj-Q4_K_M.gguf", "m-Q8_0.gguf"),
            ("m-mxfp4.gguf mmproj-Q8_0.gguf imatrix.gguf", "m-mxfp4.gguf"),
            ("m-00001-of-00002.gguf m-00002-of-00002.gguf", "m-00001-of-00002.gguf m-00002-of-00002.gguf"),
        ] {
            assert_eq!(chosen(files, None, None), expected);
        }
        assert!(chosen("a-Q4_K_M.gguf b-Q4_K_M.gguf m-Q8_0.gguf", None, None).starts_with("several"));
        assert!(chosen("m-mxfp4.gguf", Some("Q4_K_M"), None).starts_with("no GGUF file has the tag"));
    }

    #[test]
    fn the_projector_is_the_most_exact_of_16_bits() {
        let names = ["mmproj-F16.gguf", "m-mmproj-BF16.gguf", "mmproj-F32.gguf", "mmproj.gguf", "m-F16.gguf"];
        for first in 0..names.len() {
            let files = Vec::from_iter(names[first..].iter().rev().map(ToString::to_string));
            assert_eq!(choose_projector(&files).map(String::as_str), (first < 4).then_some(names[first]));
        }
    }

    #[test]
    fn a_whole_file_wins_over_its_shards() {
        for (folder, tag) in [("", None), ("F16/", None), ("", Some("f16"))] {
            let shards = format!("{folder}m-F16-00001-of-00002.gguf {folder}m-F16-00002-of-00002.gguf");
            let files = format!("{shards} m-F16.gguf");
            assert_eq!(chosen(&files, tag, None), "m-F16.gguf");
            assert_eq!(chosen(&files, None, shards.split(' ').next()), shards);
        }
    }

    #[test]
    fn a_file_brings_its_whole_set() {
        let set = chosen(FILES, Some("Q4_0"), Some("Q8_0/m-00002-of-00002.gguf"));
        assert_eq!(set, "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf");
        assert!(chosen(FILES, None, Some("other.gguf")).starts_with("there is no GGUF file other.gguf"));
        assert_eq!(
            chosen(FILES, Some("Q2_K"), None),
            "the repository has no shard m-Q2_K-00001-of-00002.gguf"
        );
    }

    #[test]
    fn an_adapter_that_cannot_be_chosen_says_what_is_lacking() {
        let peft = "adapter_config.json adapter_model.safetensors";
        let adapter = |files, tag| chosen(files, tag, Some(ADAPTER_WEIGHTS));
        assert_eq!(adapter(peft, None), peft);
        assert!(adapter(peft, Some("F16")).contains("give the name alone"));
        assert!(adapter(ADAPTER, None).ends_with("no adapter_model.safetensors"));
        assert!(adapter(ADAPTER_WEIGHTS, None).ends_with("no adapter_config.json"));
    }

    #[test]
    fn a_repository_without_gguf_models_gives_safetensors() {
        let files =
            "model.safetensors tokenizer.json config.json tokenizer.model pytorch_model.bin mmproj.gguf";
        assert_eq!(chosen(files, None, None), "config.json tokenizer.json model.safetensors");
        assert_eq!(chosen(FILES, None, Some("model.safetensors")), chosen(files, None, None));
        let older = "config.json tokenizer.model added_tokens.json model.safetensors";
        assert_eq!(chosen(older, None, None), older);
        for own in ["tekken.json", "tiktoken.model"] {
            let alone = format!("config.json {own} model.safetensors");
            assert_eq!(chosen(&alone, None, None), alone);
            assert_eq!(chosen(&format!("{alone} tokenizer.json"), None, None), chosen(files, None, None));
        }
        assert!(chosen(files, Some("Q4_0"), None).contains("give the name alone"));
        assert!(chosen("config.json model.safetensors", None, None).ends_with("no tokenizer.json"));
        assert!(chosen("config.json pytorch_model.bin", None, None).ends_with("no model.safetensors"));
    }
}
