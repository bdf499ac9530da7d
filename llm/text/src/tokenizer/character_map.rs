//! SentencePiece's precompiled normaliser, which is usually close to NFKC.
//!
//! Its bytes are the size of a trie, the trie as darts-clone lays it out, and the replacements, each ending
//! in a zero.

use kvern_files::{Array, Metadata, Value};
use unicode_segmentation::UnicodeSegmentation;

use crate::{Result, keys};

/// The most bytes that a replacement may have. NFKC's longest has 33.
const LONGEST_REPLACEMENT: usize = 255;
/// transformers maps a grapheme of more bytes a character at a time.
const LONGEST_GRAPHEME: usize = 5;

pub struct CharacterMap {
    trie: Vec<Unit>,
    replacements: String,
}

/// A node of the trie or, with its top bit set, the place of a replacement.
#[derive(Clone, Copy)]
struct Unit(u32);

impl Unit {
    const LEAF: u32 = 1 << 31;

    fn place(self) -> Option<usize> {
        self.0.checked_sub(Self::LEAF).map(|place| place as usize)
    }

    fn is_reached_by(self, byte: u8) -> bool {
        self.0 & (Self::LEAF | 0xFF) == u32::from(byte)
    }

    fn ends_a_key(self) -> bool {
        self.0 & 1 << 8 != 0
    }

    /// The index of this node's leaf. Those of its children differ from that by their bytes.
    fn base(self, index: usize) -> usize {
        let shift = if self.0 & 1 << 9 != 0 { 8 } else { 0 };
        index ^ (self.0 >> 10 << shift) as usize
    }
}

impl CharacterMap {
    pub fn from_metadata(metadata: &Metadata) -> Result<Option<Self>> {
        let bytes: Vec<u8> = match metadata.value(keys::CHARACTER_MAP) {
            Some(Value::Array(Array::I8(bytes))) => bytes.iter().map(|byte| byte.cast_unsigned()).collect(),
            _ => metadata.get(keys::CHARACTER_MAP)?.unwrap_or_default(),
        };
        let damaged = |rule| metadata.invalid(keys::CHARACTER_MAP, format!("a character map {rule}")).into();
        (!bytes.is_empty()).then(|| Self::parse(&bytes).map_err(damaged)).transpose()
    }

    /// An error is the rule that the bytes break.
    fn parse(bytes: &[u8]) -> std::result::Result<Self, &'static str> {
        let (trie, replacements) = bytes
            .split_first_chunk()
            .and_then(|(size, rest)| rest.split_at_checked(u32::from_le_bytes(*size) as usize))
            .ok_or("as long as its header says")?;
        let (units @ [_, ..], []) = trie.as_chunks() else { return Err("with a trie of whole 4-byte units") };
        let map = Self {
            trie: units.iter().map(|&unit| Unit(u32::from_le_bytes(unit))).collect(),
            replacements: str::from_utf8(replacements).map_err(|_| "with replacements in UTF-8")?.into(),
        };
        for (index, node) in map.trie.iter().enumerate().filter(|(_, unit)| unit.place().is_none()) {
            if node.base(index) >= map.trie.len() {
                return Err("whose links stay within its trie");
            }
            if node.ends_a_key() && map.replacement(node.base(index)).is_none() {
                return Err("in which every key has a replacement of at most 255 bytes");
            }
        }
        Ok(map)
    }

    fn replacement(&self, leaf: usize) -> Option<&str> {
        let rest = self.replacements.get(self.trie.get(leaf)?.place()?..)?;
        Some(&rest[..rest.bytes().take(LONGEST_REPLACEMENT + 1).position(|byte| byte == 0)?])
    }

    /// The replacement for the shortest key that starts `text`.
    fn find(&self, text: &str) -> Option<&str> {
        let mut base = self.trie[0].base(0);
        for byte in text.bytes().take_while(|&byte| byte != 0) {
            let index = base ^ usize::from(byte);
            let node = self.trie.get(index).filter(|node| node.is_reached_by(byte))?;
            base = node.base(index);
            if node.ends_a_key() {
                return self.replacement(base);
            }
        }
        None
    }

    /// Normalises as transformers does, grapheme by grapheme. SentencePiece itself takes the longest key at
    /// each place, which differs only around combining characters.
    pub fn apply(&self, text: &str) -> String {
        let mut mapped = String::with_capacity(text.len());
        for grapheme in text.graphemes(true) {
            match (grapheme.len() <= LONGEST_GRAPHEME).then(|| self.find(grapheme)).flatten() {
                Some(replacement) => mapped += replacement,
                None => {
                    let characters = grapheme.split_inclusive(|_| true);
                    mapped.extend(characters.map(|character| self.find(character).unwrap_or(character)));
                }
            }
        }
        mapped
    }
}
