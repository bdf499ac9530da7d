//! The model's hidden states that a draft head has yet to read. Each goes into the head's row for the next token.

/// Those of a sequence's last computed tokens, oldest first.
pub(crate) struct HiddenStates {
    row_len: usize,
    /// How many rows need no allocation.
    usual_rows: usize,
    rows: Vec<f32>,
}

impl HiddenStates {
    /// Without a head, `row_len` is 0.
    pub fn new(row_len: usize, usual_rows: usize) -> Self {
        Self { row_len, usual_rows, rows: Vec::with_capacity(row_len * usual_rows) }
    }

    pub fn count(&self) -> usize {
        self.rows.len().checked_div(self.row_len).unwrap_or(0)
    }

    /// The oldest `count`.
    pub fn first(&self, count: usize) -> &[f32] {
        &self.rows[..count * self.row_len]
    }

    pub fn extend(&mut self, rows: &[f32]) {
        self.rows.extend_from_slice(rows);
    }

    /// Zeros stand in for the state of a token that came from a cache. One row of the head's cache is then a little
    /// off, which can change a draft but never the text.
    pub fn ensure_one(&mut self) {
        if self.rows.is_empty() {
            self.rows.resize(self.row_len, 0.0);
        }
    }

    /// Forgets those of this many tokens at the end.
    pub fn take_back(&mut self, tokens: usize) {
        self.rows.truncate(self.count().saturating_sub(tokens) * self.row_len);
    }

    pub fn clear(&mut self) {
        self.rows.clear();
    }

    /// Forgets all but the newest, which is read again in case the token after it changes.
    pub fn keep_newest(&mut self) {
        self.rows.drain(..self.rows.len().saturating_sub(self.row_len));
        self.rows.shrink_to(self.row_len * self.usual_rows);
    }
}
