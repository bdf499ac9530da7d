//! A list of strings that can be searched by content.
//!
//! Tokens and merges both live in one. Building it hashes each string once and allocates for none,
//! which is what keeps a vocabulary of 400,000 entries quick to load.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use kvern_files::Strings;

pub struct Lookup {
    strings: Strings,
    positions: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Lookup {
    pub fn new(strings: &Strings) -> Self {
        let hasher = DefaultHashBuilder::default();
        let mut positions = HashTable::with_capacity(strings.len());
        let string_at = |position: &u32| &strings[*position as usize];
        for (string, position) in strings.iter().zip(0..) {
            let rehash = |other: &u32| hasher.hash_one(string_at(other));
            positions
                .entry(hasher.hash_one(string), |other| string_at(other) == string, rehash)
                .or_insert(position);
        }
        Self { strings: strings.clone(), positions, hasher }
    }

    pub fn get(&self, position: u32) -> Option<&str> {
        self.strings.get(position as usize)
    }

    /// The position of the first string equal to `string`.
    pub fn find(&self, string: &str) -> Option<u32> {
        let matches = |&position: &u32| &self.strings[position as usize] == string;
        self.positions.find(self.hasher.hash_one(string), matches).copied()
    }
}
