//! Lists of strings, such as a vocabulary.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

/// A list of strings, stored end to end. Clones share it, so a tokenizer holds no second copy of its tokens.
///
/// ```
/// let list: kvern_files::Strings = ["a", "", "bc"].into_iter().collect();
/// assert_eq!((list.len(), &list[2]), (3, "bc"));
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Strings(Arc<Joined>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Joined {
    text: String,
    ends: Vec<u32>,
}

impl Joined {
    fn push(&mut self, string: &str) {
        self.text.push_str(string);
        self.ends.push(self.text.len().try_into().expect("a list of strings is under 4 GiB"));
    }
}

impl Strings {
    /// Appends a string, leaving clones as they are.
    ///
    /// # Panics
    /// If the list would hold 4 GiB of text.
    pub fn push(&mut self, string: &str) {
        Arc::make_mut(&mut self.0).push(string);
    }

    /// The number of strings.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.ends.len()
    }

    /// Whether there are no strings.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One string.
    pub fn get(&self, index: usize) -> Option<&str> {
        (index < self.len()).then(|| &self[index])
    }

    /// The strings, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|index| &self[index])
    }
}

impl Index<usize> for Strings {
    type Output = str;

    #[inline]
    fn index(&self, index: usize) -> &str {
        let Joined { text, ends } = &*self.0;
        let start = if index == 0 { 0 } else { ends[index - 1] };
        &text[start as usize..ends[index] as usize]
    }
}

impl<S: AsRef<str>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let mut joined = Joined::default();
        strings.into_iter().for_each(|string| joined.push(string.as_ref()));
        Self(Arc::new(joined))
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
