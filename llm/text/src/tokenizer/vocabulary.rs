//! The tokens of a model: their spellings, their kinds, and which of them end generation.

use kvern_files::{FromValue, Metadata, Strings};

use super::lookup::Lookup;
use crate::{Result, keys};

/// The most tokens that a vocabulary may have. The largest in use have about 262,000.
pub const MAX_TOKENS: usize = 1 << 22;

/// What a token is for, with the numbers of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Normal = 1,
    Unknown = 2,
    /// Marks structure, such as the end of a turn.
    Control = 3,
    /// Text that is always one token, such as `<think>`.
    UserDefined = 4,
    Unused = 5,
    /// One byte, spelled like `<0x0A>`.
    Byte = 6,
}

impl Kind {
    pub fn from_number(number: i32) -> Option<Self> {
        use Kind::*;
        [Normal, Unknown, Control, UserDefined, Unused, Byte].into_iter().find(|&kind| kind as i32 == number)
    }

    pub fn is_control(self) -> bool {
        matches!(self, Self::Control | Self::Unknown)
    }
}

/// Whether an added token is spelled like `<|user|>`, or like Gemma 4's `<|channel>` and `<channel|>`. Many files
/// do not call such markers special, so a message could forge one.
pub fn looks_like_a_marker(spelling: &str) -> bool {
    let inside = spelling.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    let bars = ['|', '｜'];
    inside.is_some_and(|inside| inside.starts_with(bars) || inside.ends_with(bars))
}

/// Tokens that end a turn or a text, though many files do not say so.
const ENDINGS: &[&str] = &[
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eom|>",
    "<|EOT|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "[e~[",
];

/// GLM ends its turn by opening the next one, in either of these roles.
const NEXT_TURNS: [&str; 2] = ["<|observation|>", "<|user|>"];

/// Where an answer is a row of messages, as in gpt-oss and Muse, these only close one of them.
const MESSAGE_ENDINGS: [&str; 2] = ["<|end|>", "<|eom|>"];

/// DeepSeek has this token inside the tags of its calls, which grammars match as text.
const PART_OF_TAGS: &str = "｜DSML｜";

pub struct Vocabulary {
    spellings: Lookup,
    kinds: Vec<Kind>,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub unknown: Option<u32>,
    /// Sorted.
    pub endings: Vec<u32>,
}

impl Vocabulary {
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let tokens: &Strings = metadata.require(keys::TOKENS)?;
        let len = tokens.len();
        if !(1..=MAX_TOKENS).contains(&len) {
            return Err(metadata.invalid(keys::TOKENS, format!("a list of 1 to {MAX_TOKENS} tokens")).into());
        }
        let kinds = match per_token::<i32>(metadata, keys::TOKEN_TYPES, len)? {
            Some(numbers) => numbers.into_iter().map(Kind::from_number).collect(),
            None => Some(vec![Kind::Normal; len]),
        };
        let mut kinds =
            kinds.ok_or_else(|| metadata.invalid(keys::TOKEN_TYPES, "a list of types from 1 to 6"))?;
        for (id, kind) in kinds.iter_mut().enumerate() {
            if *kind == Kind::UserDefined && looks_like_a_marker(&tokens[id]) {
                *kind = Kind::Control;
            } else if *kind == Kind::Control && &tokens[id] == PART_OF_TAGS {
                *kind = Kind::UserDefined;
            }
        }
        let mut vocabulary = Self {
            spellings: Lookup::new(tokens),
            kinds,
            bos: None,
            eos: None,
            unknown: None,
            endings: vec![],
        };

        // The oldest files leave these three to convention.
        let id = |keys: &[&str], usual| -> Result<_> {
            let usual = vocabulary.find(usual).filter(|&id| vocabulary.kind(id).is_control());
            let named = keys.iter().find_map(|key| token_id(metadata, key, len).transpose());
            Ok(named.transpose()?.or(usual))
        };
        (vocabulary.bos, vocabulary.eos, vocabulary.unknown) = match metadata.require(keys::MODEL)? {
            keys::WORD_PIECE => (
                id(&[keys::CLS, keys::BOS], "[CLS]")?,
                id(&[keys::SEPARATOR, keys::EOS], "[SEP]")?,
                id(&[keys::UNKNOWN], "[UNK]")?,
            ),
            _ => (id(&[keys::BOS], "<s>")?, id(&[keys::EOS], "</s>")?, id(&[keys::UNKNOWN], "<unk>")?),
        };

        let mut endings = token_ids(metadata, keys::EOS_LIST, len)?;
        endings.extend(vocabulary.eos);
        for key in [keys::EOT, keys::EOM] {
            endings.extend(token_id(metadata, key, len)?);
        }
        endings.extend(ENDINGS.iter().filter_map(|name| vocabulary.find(name)));
        if vocabulary.find("[gMASK]").is_some() {
            endings.extend(NEXT_TURNS.iter().filter_map(|name| vocabulary.find(name)));
        }
        // Converters often miss the kind of these. An ordinary word that serves as an ending stays one.
        for &id in endings.iter().chain(&vocabulary.bos) {
            if tokens[id as usize].starts_with('<') || vocabulary.kind(id) == Kind::UserDefined {
                vocabulary.kinds[id as usize] = Kind::Control;
            }
        }
        let has_all = |names: [&str; 2]| names.iter().all(|name| vocabulary.find(name).is_some());
        if has_all(["<|return|>", "<|call|>"]) || has_all(["<|message|>", "<|eot|>"]) {
            endings.retain(|&id| !MESSAGE_ENDINGS.contains(&&tokens[id as usize]));
        }
        endings.sort_unstable();
        Ok(Self { endings, ..vocabulary })
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// Ids past the end, which a padded model can produce, are unused.
    pub fn kind(&self, id: u32) -> Kind {
        self.kinds.get(id as usize).copied().unwrap_or(Kind::Unused)
    }

    /// The ids and spellings of the tokens of some kinds.
    pub fn tokens_where(&self, wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = (u32, &str)> {
        let ids = self.kinds.iter().zip(0..).filter(move |(kind, _)| wanted(**kind));
        ids.filter_map(|(_, id)| Some((id, self.spelling(id)?)))
    }

    pub fn spelling(&self, id: u32) -> Option<&str> {
        self.spellings.get(id)
    }

    pub fn find(&self, spelling: &str) -> Option<u32> {
        self.spellings.find(spelling)
    }

    /// The token with this spelling, if it is one that ordinary text may become.
    pub fn find_text(&self, spelling: &str) -> Option<u32> {
        self.find(spelling).filter(|&id| matches!(self.kind(id), Kind::Normal | Kind::UserDefined))
    }
}

/// A list with one element for each of `len` tokens.
pub fn per_token<T: for<'a> FromValue<'a>>(
    metadata: &Metadata,
    key: &str,
    len: usize,
) -> Result<Option<Vec<T>>> {
    match metadata.get::<Vec<T>>(key)? {
        Some(list) if list.len() != len => {
            Err(metadata.invalid(key, format!("a list as long as the vocabulary of {len} tokens")).into())
        }
        list => Ok(list),
    }
}

pub fn token_id(metadata: &Metadata, key: &str, len: usize) -> Result<Option<u32>> {
    match metadata.get::<i64>(key)? {
        // Some converters write -1 for none, and some of those as an unsigned number.
        None | Some(-1 | 0xFFFF_FFFF) => Ok(None),
        Some(id) if (0..len as i64).contains(&id) => Ok(Some(id as u32)),
        Some(_) => Err(metadata.invalid(key, format!("within the vocabulary of {len} tokens")).into()),
    }
}

/// A list of ids, each less than `len`. An absent key is an empty list.
pub fn token_ids(metadata: &Metadata, key: &str, len: usize) -> Result<Vec<u32>> {
    let ids: Vec<u32> = metadata.get(key)?.unwrap_or_default();
    if ids.iter().any(|&id| id as usize >= len) {
        return Err(metadata
            .invalid(key, format!("a list of ids within the vocabulary of {len} tokens"))
            .into());
    }
    Ok(ids)
}
